"""What release 690fe1b stored. Nothing under `stored/` is ever made again.

That release names a run's table by its absolute path. For these runs it was made to keep `orders.csv` as given, and
pictures and older checkpoints are left out. The JSON files hold the release's own endings and answers.
"""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import TESTS, assert_ends_as, cli, last_weights, set_flags

import tfq
from tfq.policies.policy import policy_behind
from tfq.training.launch import reopen

STORED = TESTS / "stored/690fe1b"
ANSWERS = json.loads((STORED / "answers.json").read_text())
WRAPPERS = [{"toys:Shifted": {"by": 2}}]


@pytest.fixture(autouse=True)
def copied(in_scratch_folder):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["overlap_dqn", "overlap_ppo", "table", "cost_limit", "hindsight"])
def test_a_stopped_run_ends_as_it_did_under_its_own_release(name):
    """The first sitting stores the run anew, and the second reads that."""
    run = f"stopped/{name}"
    ending = json.loads(Path(f"{run}.json").read_text())
    with reopen(run, None) as training:
        next(report for report in training if report.step > 110)
    tfq.resume(run)
    if name == "table":
        np.testing.assert_allclose(last_weights(run), ending["weights"], atol=1e-4)
        # That release chose the last checkpoint by its TD error, and this one goes by the estimated return.
        run = tfq.export(run, "last", checkpoint="last")
    else:
        assert_ends_as(run, ending)
    with tfq.load(run) as policy:
        for output, values in policy_behind(policy).backend.run("inspect", ending["inputs"]).items():
            np.testing.assert_allclose(values, ending["inspect"][output], rtol=1e-4, atol=1e-3)


def assert_acts_as(source, observations, answers):
    with tfq.load(source) as policy:
        assert [policy.act(each) for each in observations] == answers["actions"]
        probabilities = [policy.inspect(each)["probabilities"] for each in observations]
    np.testing.assert_allclose(probabilities, answers["probabilities"], atol=1e-5)


def test_a_finished_run_from_a_table_acts_exports_and_extends():
    answers = ANSWERS["finished"]
    assert_acts_as("finished", answers["rows"], answers)
    assert_acts_as(tfq.export("finished", "base"), answers["rows"], answers)
    assert tfq.resume("finished", steps=96).steps == 96
    assert sorted(os.listdir("finished/export")) == ["1", "2"]


@pytest.mark.parametrize("source", ["finished/export/1", "finished"])
def test_the_rows_that_an_export_learned_from_are_known_again(source):
    result = cli("evaluate", source, "--data=orders.csv", "--columns=columns.yaml")
    assert "learned from" in result.output


def test_its_own_table_tells_which_rows_of_another_an_older_run_has_learned():
    header, *rows = Path("orders.csv").read_text().splitlines()
    Path("part.csv").write_text("\n".join([header, *rows[: len(rows) * 3 // 4], ""]))
    exported = tfq.export("finished", "base")
    for source in ("finished", exported):
        assert "which do not count" in str(tfq.evaluate(source, data="part.csv", columns="columns.yaml"))
    os.remove("orders.csv")
    assert "which do not count" in str(tfq.evaluate(exported, data="part.csv", columns="columns.yaml"))
    assert "learned from" in str(tfq.evaluate("finished", data="part.csv", columns="columns.yaml"))


@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_an_export_acts_as_it_did(format):
    observations = [toys.Masked().reset(seed=seed)[0] for seed in range(6)]
    assert_acts_as(f"exports/{format}", observations, ANSWERS[format])
    for file in Path(f"exports/{format}/1").glob("policy.*"):
        assert_acts_as(shutil.copy(file, "."), observations, ANSWERS[format])
    played = tfq.evaluate(f"exports/{format}", "toys:Masked", wrappers=WRAPPERS, episodes=3)
    assert played.returns == pytest.approx(ANSWERS[format]["returns"])
    assert played.env_kwargs == {"place": "observation"}


@pytest.mark.parametrize(
    ("data", "answers"),
    [("recorded.parquet", "recorded"), ("recorded.csv", "recorded"), ("client_decisions", "client_decisions")],
)
def test_recorded_episodes_are_read(data, answers):
    result = tfq.check("toys:Masked", data=data)
    assert result.ok, result.problems
    assert f"{np.mean(ANSWERS[answers]['returns']):.6g}" in str(result)


def test_a_servers_decisions_join_their_outcomes():
    with open("outcomes.csv") as file:
        rewards = [float(row["reward"]) for row in csv.DictReader(file)]
    result = tfq.check(data="decisions", outcomes="outcomes.csv")
    assert result.ok, result.problems
    assert f"{len(rewards)} decisions" in str(result)
    assert f"{np.mean(rewards):.6g}" in str(result)


def test_a_study_goes_on(forked_workers):
    before = Path("study/trials.csv").read_text().splitlines()
    Path("space.yaml").write_text("gamma: [0.5, 0.9]")
    settings = {"n_envs": 2, "net_arch": [4], "xla": False, "eval_freq": 16, "eval_episodes": 1, "checkpoint_freq": 0}
    flags = ["--algo=a2c", "--env=toys:Pays", "--steps=32", "--space=space.yaml", "--jobs=1", *set_flags(settings)]
    result = cli("tune", *flags, "--trials=3", "--finalists=1", "--final-seeds=1", "--out=study")
    assert result.exit_code == 0, result.stderr
    assert Path("study/trials.csv").read_text().splitlines()[:-1] == before
