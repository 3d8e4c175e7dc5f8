import json
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CHILD_ENV, TFQ, cli, last_weights, wait_for, without_export
from traits import Echo, refuse_long_rollouts

import tfq
from tfq.evaluation.ope.importance_sampling import PointEstimate
from tfq.experiments.automatic.env_candidates import env_candidates
from tfq.experiments.automatic.log_candidates import log_candidates, log_of
from tfq.experiments.automatic.log_jury import safest_of_the_best, strays_from
from tfq.runs.folder import RunFolder
from tfq.runs.resolve import resolve
from tfq.training.fit_to_task import profile_of
from tfq.training.request import OpenRequest

# The steps end these runs, so the load of the machine does not matter. With more time, a third candidate would join.
BRIEF = {"time": 39, "steps": 6000}


def record(run):
    return json.loads(Path(run, "run.json").read_text())


def lanes(env, cores=2, seconds=110, **values):
    found = env_candidates(OpenRequest({"env": env, **values}, {}), seconds, cores)
    return [(each.name, each.lane) for each in found]


def test_the_candidates_follow_the_task_the_cores_and_the_users_settings(monkeypatch):
    def on_a_steady_clock(settings, steps, seconds):
        return replace(profile_of(settings, 100_000, None), step_seconds=1e-5)

    monkeypatch.setattr("tfq.experiments.automatic.env_candidates.profile_of", on_a_steady_clock)
    assert lanes("traits:Echo") == [("ppo", 0), ("dqn", 1), ("es", 1)]
    assert lanes("traits:Echo", seconds=10) == [("ppo", 0), ("dqn", 1)]
    assert lanes("traits:Hidden")[0] == ("ppo-memory", 0)
    assert lanes("traits:Echo", action_delay=[0, 2])[0] == ("ppo-memory", 0)
    assert len(lanes("Pendulum-v1", cores=4)) >= 4
    assert [name for name, _ in lanes("traits:Echo", n_epochs=3)] == ["ppo", "ppo-curious"]
    with pytest.raises(tfq.UsageError, match="n_epocs is not a setting"):
        lanes("traits:Echo", n_epocs=3)


def test_an_environment_alone_gives_a_leaderboard_an_export_and_a_command_that_repeats_the_winner(forked_workers):
    result = cli("train", "--env=traits:Echo", "--time=39s", "--steps=6000", "--against=random", "--out=run")
    assert result.exit_code == 0, result.stderr
    status = record("run")
    names = [each["name"] for each in status["candidates"]]
    assert (sorted(names[:2]), sorted(names[2:])) == (["dqn", "ppo"], ["constant (always 1)", "random"])
    assert (status["status"], status["findings"], status["fresh_return"]) == ("finished", [], 5)
    assert "tfq train --config run/config.yaml" in result.stdout
    assert tfq.evaluate("run/export/1", env=Echo).mean_return == 5
    without_export(tfq.start(config="run/config.yaml", out="again"))
    np.testing.assert_array_equal(last_weights("again"), last_weights("run"))
    assert tfq.resume("run").was_finished


@pytest.mark.slow
def test_a_rival_that_beats_every_candidate_is_taken_over(forked_workers):
    run = tfq.train(
        env="traits:Echo",
        **BRIEF,
        against="traits:echo",
        learning_rate=1e-12,
        normalize=False,
        seed=1,
        action_history=1,
    )
    assert [each["code"] for each in record(run.path)["findings"]] == ["only_a_clone"]
    assert RunFolder(run.path).settings().action_history == 1
    assert {each["name"]: each["mean_return"] for each in record(run.path)["candidates"]}["clone"] == 5
    assert tfq.evaluate(run).mean_return == 5


@pytest.mark.slow
def test_a_candidate_that_fails_costs_only_itself(forked_workers):
    run = tfq.train(env="traits:Echo", **BRIEF, transforms=[refuse_long_rollouts])
    failures = {each["name"]: each.get("failure", "") for each in record(run.path)["candidates"]}
    assert ("too long" in failures["ppo"], failures["dqn"]) == (True, "")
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


@pytest.mark.slow
def test_where_no_candidate_keeps_the_cost_limit_the_best_constant_that_does_is_exported(forked_workers):
    run = tfq.train(env="traits:Costly", **BRIEF, cost_limit=0, learning_rate=1e-12)
    assert "constant (always 0)" in record(run.path)["rivals"]
    assert tfq.evaluate(run).mean_cost == 0


def test_what_needs_an_algorithm_says_so():
    with pytest.raises(tfq.UsageError, match="--seeds needs an algorithm"):
        tfq.train(env=Echo, seeds=[0, 1])
    with pytest.raises(tfq.UsageError, match="Give --env or --data"):
        tfq.train()


def table_of(episodes, length, epsilon=0.5):
    """The logger mostly takes 0, and the action that equals the cue pays."""
    random, rows = np.random.default_rng(0), episodes * length
    cue, action = random.integers(2, size=rows), 1 * (random.random(rows) < epsilon / 2)
    table = {"cue": cue, "action": action, "reward": 1.0 * (cue == action), "episode": np.arange(rows) // length}
    table |= {"done": np.arange(rows) % length == length - 1, "chance": np.where(action, epsilon / 2, 1 - epsilon / 2)}
    columns = {"observation": {"cue": "number"}, "action": {"action": "category"}, "reward": "reward"}
    return pd.DataFrame(table), columns | {"episode": "episode", "terminated": "done", "probability": "chance"}


def for_log(length, without=(), **values):
    data, columns = table_of(100, length)
    columns = {key: value for key, value in columns.items() if key not in without}
    return log_candidates(OpenRequest({"data": data, "columns": columns, **values}, {}), 110, 2)


def test_the_candidates_follow_the_log():
    assert [each.name for each in for_log(1)] == ["bandit"]
    assert [each.name for each in for_log(3, without=["reward"])] == ["bc"]
    assert [each.name for each in for_log(3, pessimism=2.0)] == ["clone", "fqi"]
    for_episodes = for_log(3)
    assert [each.name for each in for_episodes] == ["clone", "fqi-cautious", "fqi", "iql-cautious", "iql", "cql"]
    assert {each.settings.competing_runs for each in for_episodes} == {6}


def test_the_safest_wins_unless_another_is_clearly_better():
    def gains(*estimates):
        # Each difference has the standard error 1.
        shares = np.eye(len(estimates)) / 2**0.5
        return {name: PointEstimate(*each, 100) for name, *each in zip("abc", estimates, shares, strict=True)}

    assert [safest_of_the_best(gains(*each)) for each in [(0, 0.9, 0.5), (0, 2, 2.5), (0, 2, 3.5)]] == ["a", "b", "c"]


@pytest.mark.parametrize(("epsilon", "strays"), [(0.3, False), (0.01, True)])
def test_a_policy_strays_if_it_departs_far_more_than_the_log_does(epsilon, strays):
    data, columns = table_of(500, 10, epsilon)
    log = log_of(resolve({"algo": "bc", "data": data, "columns": columns}))
    assert strays_from(log, np.zeros_like(log.choice), log.observation["cue"].reshape(-1, 1).astype(int)) == strays


@pytest.mark.slow
def test_a_table_alone_gives_a_leaderboard_and_a_gain_over_each_rival(forked_workers):
    data, columns = table_of(3000, 2)
    data.to_csv("log.csv", index=False)
    run = tfq.train(data="log.csv", columns=columns, steps=300, against=lambda row: 0)
    assert [tfq.load(run).act({"cue": cue}) for cue in (0, 1)] == [0, 1]
    assert record(run.path)["candidates"][-1]["name"] == "clone"
    gains = re.findall(r"(?m)^  over .*: (\S+) \(95%", run.summary)
    assert list(map(float, gains)) == pytest.approx([1, 1, 1], abs=0.15)
