"""What earlier releases stored. The files under `stored/` are never made again."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TESTS, assert_ends_as, cli, episodes_of, last_state, set_flags

import tfq
from tfq.nn.runtime.backend import keras
from tfq.policies.policy import policy_behind
from tfq.training.launch import reopen

STORED = TESTS / "stored"


@pytest.mark.parametrize("name", sorted(os.listdir(STORED / "format_1")))
def test_a_finished_run_evaluates_exports_and_extends(name):
    shutil.copytree(STORED / "format_1" / name, "run")
    steps, episodes = tfq.resume("run").steps, episodes_of("run")
    assert cli("export", "run", "--to", "base").exit_code == 0
    observations = last_state("run")["observations"]
    with tfq.load("run") as old, tfq.load("base") as new:
        size = policy_behind(old).backend.state_size
        state = (
            {"recurrent_state": np.zeros((len(next(iter(observations.values()))), size), np.float32)} if size else {}
        )
        before, after = (policy_behind(policy).backend.run("inspect", observations | state) for policy in (old, new))
        for output in before:
            np.testing.assert_allclose(after[output], before[output], rtol=1e-4, atol=1e-6)
        stored = tfq.evaluate(old, episodes=3)
        played = tfq.evaluate(new, stored.env, env_kwargs=stored.env_kwargs, episodes=3)
        assert played.returns == pytest.approx(stored.returns, rel=1e-3)
    assert tfq.resume("run", steps=2 * steps).steps >= 2 * steps
    assert episodes_of("run")[: len(episodes)] == episodes
    assert sorted(os.listdir("run/export")) == ["1", "2"]


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_a_stopped_run_ends_as_it_did_under_its_own_release(name):
    """Its JSON holds that ending. The first sitting stores the run anew, and the second reads that."""
    ending = json.loads((STORED / f"format_1_stopped/{name}.json").read_text())
    shutil.copytree(STORED / "format_1_stopped" / name, "run")
    with reopen("run", None) as training:
        next(report for report in training if report.step > 110)
    tfq.resume("run")
    assert_ends_as("run", ending)
    with tfq.load("run") as policy:
        for output, values in policy_behind(policy).backend.run("inspect", ending["inputs"]).items():
            np.testing.assert_allclose(values, ending["inspect"][output], atol=1e-3)
        assert tfq.evaluate(policy, episodes=1).lengths in ([7], [25])


def test_a_run_that_may_have_followed_keras_to_channels_first_is_not_misread():
    shutil.copytree(STORED / "format_1/convolutional", "run")
    keras.config.set_image_data_format("channels_first")
    try:
        results = cli("export", "run", "--to=base"), cli("resume", "run", "--steps=99")
    finally:
        keras.config.set_image_data_format("channels_last")
    assert [(result.exit_code, "image_data_format" in result.stderr) for result in results] == [(2, True)] * 2


def test_a_group_is_compared_plotted_and_extended(forked_workers):
    shutil.copytree(STORED / "format_1_experiments/group", "group")
    assert json.loads(cli("compare", "group", "--episodes=2", "--json").stdout)["groups"][0]["scores"] == [3, 3]
    assert cli("plot", "group", "--out=seeds.png").exit_code == 0
    assert cli("resume", "group", "--steps=64", "--jobs=1").exit_code == 0
    assert len(list(Path("group").glob("seed_*/export/2"))) == 2


def test_a_study_goes_on(forked_workers):
    shutil.copytree(STORED / "format_1_experiments/study", "study")
    # As if these had been the defaults then.
    record = json.loads(Path("study/study.json").read_text())
    record["settings"] |= {"learning_rate": "0.5", "vec_env": "'sync'"}
    Path("study/study.json").write_text(json.dumps(record))
    before = Path("study/trials.csv").read_text().splitlines()
    Path("space.yaml").write_text("gamma: [0.5, 0.9]")
    settings = {"n_envs": 2, "net_arch": [4], "xla": False, "eval_freq": 16, "eval_episodes": 1, "checkpoint_freq": 0}
    flags = ["--algo=a2c", "--env=toys:Pays", "--steps=32", "--space=space.yaml", "--jobs=1", *set_flags(settings)]
    # A pipe can be read only once.
    reading, writing = os.pipe()
    os.write(writing, b"learning_rate: 0.25")
    os.close(writing)
    edited = cli("tune", *flags, f"--config=/dev/fd/{reading}", "--trials=3", "--out=study")
    os.close(reading)
    assert "another learning_rate" in edited.stderr
    result = cli("tune", *flags, "--trials=3", "--finalists=1", "--final-seeds=1", "--out=study")
    assert result.exit_code == 0, result.stderr
    assert Path("study/trials.csv").read_text().splitlines()[:-1] == before
    assert re.search(r"its own .*learning_rate=0\.5", result.stderr)
    best = Path("study/best.yaml").read_text().splitlines()
    assert {"learning_rate: 0.5", "vec_env: sync", "overlap: false"} <= set(best)
