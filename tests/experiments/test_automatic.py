import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import CHILD_ENV, TFQ, cli, last_weights, wait_for, without_export
from traits import Echo

import tfq
from tfq.experiments.automatic.env_candidates import env_candidates
from tfq.training.request import OpenRequest


def record(run):
    return json.loads(Path(run, "run.json").read_text())


def lanes(env, cores=2, seconds=110, **values):
    found = env_candidates(OpenRequest({"env": env, **values}, {}), seconds, cores)
    return [(each.name, each.lane) for each in found]


def test_the_candidates_follow_the_task_the_cores_and_the_users_settings():
    assert lanes("traits:Echo") == [("ppo", 0), ("dqn", 1), ("es", 1)]
    assert lanes("traits:Echo", seconds=10) == [("ppo", 0), ("dqn", 1)]
    assert lanes("traits:Hidden")[0] == ("ppo-memory", 0)
    assert len(lanes("Pendulum-v1", cores=4)) >= 4
    assert [name for name, _ in lanes("traits:Echo", n_epochs=3)] == ["ppo", "ppo-curious"]
    with pytest.raises(tfq.UsageError, match="n_epocs is not a setting"):
        lanes("traits:Echo", n_epocs=3)


def test_an_environment_alone_gives_a_leaderboard_an_export_and_a_command_that_repeats_the_winner(forked_workers):
    result = cli("train", "--env=traits:Echo", "--time=15s", "--against=random", "--out=run")
    assert result.exit_code == 0, result.stderr
    status = record("run")
    names = [each["name"] for each in status["candidates"]]
    assert (sorted(names[:2]), names[2:]) == (["dqn", "ppo"], ["constant (always 1)", "random"])
    assert (status["status"], status["findings"], status["fresh_return"]) == ("finished", [], 5)
    assert "tfq train --config run/config.yaml" in result.stdout
    assert tfq.evaluate("run/export/1", env=Echo).mean_return == 5
    without_export(tfq.start(config="run/config.yaml", out="again"))
    np.testing.assert_array_equal(last_weights("again"), last_weights("run"))
    assert tfq.resume("run").was_finished


@pytest.mark.slow
def test_a_rival_that_beats_every_candidate_is_taken_over(forked_workers):
    run = tfq.train(env="traits:Echo", time=10, against="traits:echo", learning_rate=1e-12, normalize=False, seed=1)
    assert {each["name"]: each["mean_return"] for each in record(run.path)["candidates"]}["clone"] == 5
    assert tfq.evaluate(run).mean_return == 5


@pytest.mark.slow
def test_a_candidate_that_fails_costs_only_itself(forked_workers):
    # Only DQN has no clipping to save it from this rate.
    run = tfq.train(env="traits:Echo", time=12, learning_rate=1e30, activation="tanh")
    standings = record(run.path)["candidates"]
    assert ["diverged" in each.get("failure", "") for each in standings].count(True) == 1
    assert (run.export_dir / "1").is_dir()


@pytest.mark.slow
def test_ctrl_c_leaves_the_best_so_far_and_resume_finishes():
    command = [*TFQ, "train", "--env=traits:Echo", "--time=30s", "--out=run"]
    with subprocess.Popen(command, env=CHILD_ENV, stderr=subprocess.PIPE, text=True) as process:
        config = Path("run/candidates/ppo/config.yaml")
        wait_for(lambda: config.exists() and "stages: []" not in config.read_text())
        process.send_signal(signal.SIGINT)
        assert "Continue with: tfq resume run" in process.communicate()[1]
    assert (process.returncode, record("run")["status"]) == (130, "stopped")
    assert tfq.load("run").act([1.0]) in (0, 1)
    run = tfq.resume("run")
    assert (tfq.evaluate(run).mean_return, sorted(each.name for each in run.export_dir.iterdir())) == (5, ["1", "2"])


def test_what_needs_an_algorithm_says_so():
    with pytest.raises(tfq.UsageError, match="--seeds needs an algorithm"):
        tfq.train(env=Echo, seeds=[0, 1])
    with pytest.raises(tfq.UsageError, match="Give --env or --data"):
        tfq.train()
