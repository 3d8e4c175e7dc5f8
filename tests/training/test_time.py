"""Evaluation's share of a run, what a run says of its time, and what it imports."""

import logging
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHILD_ENV, TESTS, assert_same_run, cli, last_state, scalars_of, set_flags, small, without_export

import tfq
from tfq.runs.resolve import resolve, to_yaml
from tfq.training import inputs as head_start
from tfq.training.callbacks import timing as stopwatch
from tfq.training.callbacks.timing import Profiler
from tfq.training.launch import reopen


class TenSteps(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 10, (1,)), gym.spaces.Discrete(2)

    def __init__(self, seconds=0.0):
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(self.seconds)
        self.t += 1
        return np.full(1, self.t, np.float32), float(action), self.t == 10, False, {}


def evaluated_at(run):
    return [step for step, _ in scalars_of(run)["eval/mean_reward"]]


def unscheduled(**changes):
    return {key: value for key, value in small("dqn", steps=4000, **changes).items() if key != "eval_freq"}


def test_evaluation_plays_a_tenth_of_the_steps():
    without_export(tfq.start("dqn", TenSteps, out="run", **unscheduled()))
    # Each takes 100 steps, and leaves room for the last.
    assert evaluated_at("run") == [2000, 3000, 4000]


def test_the_count_goes_on_after_a_resume():
    without_export(tfq.start("dqn", "CartPole-v1", out="whole", **unscheduled(eval_episodes=2)))
    with tfq.start("dqn", "CartPole-v1", out="cut", **unscheduled(eval_episodes=2)) as training:
        next(report for report in training if "eval/mean_reward" in report.scalars)
    assert 0 < last_state("cut")["step"] < 4000
    without_export(reopen("cut", None))
    assert_same_run("whole", "cut")


@pytest.mark.parametrize(
    "given, share",
    [
        ({}, 0.1),
        ({"eval_freq": 100}, None),
        ({"target_return": 5}, None),
        ({"cost_limit": 1}, None),
        ({"eval_freq": 100, "eval_share": 0.5}, 0.5),
        ({"env": "HalfCheetah-v5", "eval_share": 0.5}, 0.5),
        ({"env": "HalfCheetah-v5"}, None),
    ],
)
def test_evaluations_that_are_needed_are_not_left_out(given, share):
    assert resolve({"algo": "ppo", "env": "unnamed", **given}).enforced_eval_share == share


def test_a_stored_file_keeps_its_share_until_a_schedule_is_given():
    (file := Path("config.yaml")).write_text(to_yaml(resolve({"algo": "ppo", "env": "unnamed"})))
    assert [resolve(given, file).eval_share for given in ({}, {"eval_freq": 5})] == [0.1, None]


def test_the_file_of_an_older_run_repeats_that_run():
    settings = resolve({}, TESTS / "stored/format_1/sac/config.yaml")
    assert (settings.overlap, settings.eval_share, settings.policy_delay) == (False, None, 1)
    assert not settings.spare_rare_features


@pytest.mark.parametrize(("learning_starts", "is_told"), [(500, True), (100, False)])
def test_a_run_that_stops_before_its_first_update_says_so(caplog, learning_starts, is_told):
    tfq.train("sac", "Pendulum-v1", **small("sac", steps=1000, max_episodes=1, learning_starts=learning_starts))
    assert ("before its first update" in caplog.text) == is_told


def test_a_run_says_when_it_had_no_choice():
    result = cli("train", "--algo=dqn", "--env=CartPole-v1", *set_flags(unscheduled() | {"steps": 64}))
    assert "Exported the last policy, the only one evaluated" in result.stdout


def test_tune_refuses_a_share():
    result = cli("tune", "--algo=dqn", "--env=CartPole-v1", "--set=eval_share=0.2", "--trials=2", "--out=study")
    assert result.exit_code == 2 and "eval_share" in result.stderr


def watch(monkeypatch, seconds, steps, cores=4, **settings):
    monkeypatch.setattr(stopwatch, "usable_cores", lambda: cores)
    watching = Profiler(resolve({"algo": "dqn", "env": "unnamed", **settings}), steps_in_turn=True)
    watching.add({"update": 100.0}, 1, has_learned=True)
    for _ in range(2):
        watching.add(seconds, steps, has_learned=True)
    return watching


@pytest.mark.parametrize(
    "steps, cores, n_envs, said",
    [
        # 1 + 9 / 4 + 0.2 seconds, for 10.
        (1000, 4, 8, "With vec_env=subprocess, training would be about 2.9 times as fast."),
        (1000, 2, 1, "With n_envs=2 and vec_env=subprocess, training would be about 1.8 times as fast."),
        (1000, 1, 8, None),
        (100_000, 4, 8, None),
    ],
)
def test_subprocesses_are_suggested_once_and_only_where_they_pay(steps, cores, n_envs, said, monkeypatch, caplog):
    with caplog.at_level(logging.INFO, "tfq"):
        watch(monkeypatch, {"environment": 9.0, "update": 1.0}, steps, cores, n_envs=n_envs)
    assert [message.partition(". ")[2] for message in caplog.messages] == [said] * bool(said)


@pytest.mark.parametrize(
    "seconds, settings, said",
    [
        ({"evaluation": 30, "update": 10}, {}, "Evaluation took 60 s of 80. A higher eval_freq"),
        ({"evaluation": 3, "update": 1}, {}, None),
        ({"evaluation": 30, "update": 100}, {}, None),
        ({"pipeline": 30, "update": 10}, {}, None),
        ({"pipeline": 30, "update": 10}, {"train_freq": 4, "gradient_steps": 1}, "train_freq=16 with gradient_steps=4"),
    ],
)
def test_advice_needs_a_large_saving(seconds, settings, said, monkeypatch):
    advice = watch(monkeypatch, seconds, 1000, **settings).advice()
    assert said in advice if said else advice is None


@pytest.mark.slow
def test_the_command_tells_of_a_slow_environment_and_of_evaluation(monkeypatch):
    monkeypatch.setattr(stopwatch, "usable_cores", lambda: 4)
    monkeypatch.setattr(stopwatch, "_SECONDS_TO_JUDGE", 0.3)
    monkeypatch.setattr(stopwatch, "_SECONDS_WORTH_SAVING", 0.3)
    flags = set_flags(small("dqn", steps=120, eval_freq=60))
    result = cli("train", "--algo=dqn", f"--env={__name__}:TenSteps", "--env-kwarg=seconds=0.01", *flags)
    assert result.stderr.count("vec_env=subprocess") == 1
    assert "Evaluation took" in result.stdout


def test_the_first_update_imports_nothing_of_the_export():
    program = (
        "import sys, tfq\n"
        f"with tfq.start('dqn', 'CartPole-v1', **{small('dqn')}) as training:\n"
        "    list(training)\n"
        "    print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], env=CHILD_ENV, text=True).split()
    assert "tfq.training.loop" in loaded
    assert not {"tfq.exporting.publish", "tfq.evaluation.curves", "ray", "optuna", "tf2onnx"} & set(loaded)


def test_only_a_long_reading_starts_the_import(monkeypatch):
    asked = []
    monkeypatch.setattr(head_start, "importlib", type("Importer", (), {"import_module": asked.append}))
    with head_start.importing_tensorflow():
        pass
    assert not asked
    monkeypatch.setattr(head_start, "_SECONDS_BEFORE_IMPORTING", 0.01)
    with head_start.importing_tensorflow():
        time.sleep(0.5)
        assert asked == ["tfq.nn.runtime.backend"]
