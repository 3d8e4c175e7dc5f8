import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TESTS, assert_same_run, cli, last_state, scalars_of, set_flags, small, without_export
from tables import changed, log_of, orders, saved, with_cell
from toys import Masked, box

import tfq
from tfq.training.launch import reopen
from tfq.training.warm_start.parent import difference


class Aim(gym.Env):
    """It pays for an action on the observation's side, or with `sign=-1` on the other."""

    def __init__(self, continuous=False, sign=1):
        self.observation_space, self.sign = box(99, 101), sign
        self.action_space = box(0, 10) if continuous else spaces.Discrete(2)

    def observe(self):
        self.side = self.np_random.integers(2)
        return np.float32([99.5 + self.side])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        reward = self.sign * (1 - abs((action[0] - 2) / 6 - self.side) if np.ndim(action) else action == self.side)
        return self.observe(), float(reward), self.t == 5, False, {}


def aim(observation):
    return int(observation[0] > 100)


def aim_between(observation):
    return np.float32([2 + 6 * aim(observation)])


def parent_of(run):
    return json.loads(Path(run, "run.json").read_text())["parent"]


def evaluations(run):
    return dict(scalars_of(run)["eval/mean_reward"])


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "ppo", "sac", "td3"])
def test_a_rule_is_cloned_played_from_the_first_step_and_held_while_its_critics_learn(algo):
    """The rule is the worst policy here, so every update pulls away from it."""
    continuous = algo in ("sac", "td3")
    settings = small(algo, steps=400, eval_freq=48, eval_episodes=2, clone_steps=500, catch_up_steps=96, gamma=0.5)
    settings |= {"learning_rate": 0.01} | ({} if algo == "ppo" else {"gradient_steps": 8})
    env, rule = Aim(continuous, sign=-1), aim_between if continuous else aim
    with tfq.start(algo, env, init=rule, out="run", **settings) as training:
        start = next(training)
        assert (start.step, start.scalars["eval/mean_reward"]) == (0, pytest.approx(-5, abs=0.3))
        policy = training._trainer.loop.policy
        before = policy.snapshot()
        held = next(report for report in training if report.step >= 64)
        assert held.scalars["rollout/ep_rew_mean"] < -3.7
        after = policy.snapshot()
        list(training)
    np.testing.assert_equal(after["normalizer"], before["normalizer"])
    moved = {name for name, value in after["weights"].items() if (value != before["weights"][name]).any()}
    if algo != "dqn":
        assert moved == ({"vf_0/kernel", "vf_0/bias", "value/kernel", "value/bias"} if algo == "ppo" else set())
    assert not continuous or (after["critic"]["q1/bias"] != before["critic"]["q1/bias"]).all()
    scores = evaluations("run")
    assert max(score for step, score in scores.items() if step <= 110) < -4.5
    assert scores[max(scores)] > -2.6
    assert parent_of("run").items() >= {"how": "cloned", "mean_return": -5}.items()


@pytest.mark.parametrize("algo", ["dqn", "a2c", "sac"])
def test_a_run_gives_its_best_weights_and_normaliser_and_the_new_one_resumes_exactly(algo, caplog):
    caplog.set_level("INFO", "tfq")
    settings = small(algo, eval_freq=16, eval_episodes=1)
    without_export(tfq.start(algo, Aim(algo == "sac"), out="old", **settings))
    settings |= {"init": "old", "seed": 1, "catch_up_steps": 8}
    env = Aim(algo == "sac", sign=-1)
    without_export(tfq.start(algo, env, out="whole", **settings))
    assert "Starting from the weights and the normaliser of" in caplog.text
    with tfq.start(algo, env, out="parts", **settings) as training:
        first = next(training)
    old, new = last_state("old"), last_state("parts")
    best = old["selection"]["best"]
    for part in ("weights", "critic", "normalizer"):
        np.testing.assert_equal(new["last"][part], best[part])
    assert new["selection"]["best"]["mean_return"] == first.scalars["eval/mean_reward"] <= 0 < best["mean_return"]
    assert parent_of("parts") == {"source": str(Path("old").absolute()), "how": "weights", "step": best["step"]}
    variables = new["loop"]["learner"]
    assert not any(value for path, value in variables.items() if path.endswith("count"))
    if algo == "dqn":
        np.testing.assert_equal(variables["target"], best["weights"])
    if algo == "sac":
        np.testing.assert_equal(variables["critics/target"], best["critic"])
        assert variables["temperature/log"] == old["loop"]["learner"]["temperature/log"]
    shutil.rmtree("old")
    without_export(reopen("parts", None, env))
    assert_same_run("whole", "parts")


@pytest.mark.slow
def test_fine_tuning_that_goes_wrong_exports_the_start_and_each_kind_of_source_is_cloned(caplog):
    """The wrapper teaches the opposite of what evaluation pays for."""
    flags = ["--env", "test_warm_start:Aim", "--set=clone_steps=400", "--set=eval_episodes=2"]
    ruin = ["--env-kwarg=sign=-1", "--set=eval_env_kwargs={sign: 1}", "--set=catch_up_steps=0"]
    settings = set_flags(small("a2c", steps=600, eval_freq=600, learning_rate=0.02))
    result = cli("train", "--algo=a2c", "--init=test_warm_start:aim", "--out=old", *flags, *ruin, *settings)
    assert "Cloning test_warm_start:aim in 400 steps of play, since it is no run folder." in result.stderr
    assert "Exported the policy that it started from" in result.stdout
    assert list(evaluations("old").values()) == [5, 0]
    assert tfq.evaluate("old", env_kwargs={"sign": 1}).mean_return == 5

    for algo, source, changes, cause in (
        ("dqn", "old", {"frame_stack": 2}, "it was trained by a2c"),
        ("a2c", "old", {"activation": "relu"}, "it has activation=tanh"),
        ("a2c", "old/export", {}, "it is no run folder"),
    ):
        settings = small(algo, eval_freq=8, eval_episodes=2, clone_steps=400, **changes)
        with tfq.start(algo, Aim, init=source, **settings) as training:
            assert next(training).scalars["eval/mean_reward"] == 5
            assert (
                tfq.training.warm_start.parent.Parent(
                    training._trainer.settings, training._trainer.loop.policy.spec
                ).obstacle
                == cause
            )
    assert "wrappers" not in caplog.text
    wrapped = small("a2c", wrappers=["gymnasium.wrappers:PassiveEnvChecker"])
    with tfq.start("a2c", Aim, init="old", **wrapped):
        assert "was trained with the wrappers [], and this run has" in caplog.text
    with pytest.raises(tfq.UsageError, match="this environment gives"):
        tfq.train("a2c", "CartPole-v1", init="old", out="run")
    for source, cause in (("nothing", "does not exist"), ("toys:nothing", "nothing")):
        with pytest.raises(tfq.UsageError, match=cause):
            tfq.train("a2c", "CartPole-v1", init=source, out="run")
    assert not Path("run").exists()


def test_a_clone_keeps_to_masks_and_a_weak_one_is_owned_up_to(caplog):
    def highest(observation, action_mask):
        return int(np.flatnonzero(action_mask)[-1])

    with tfq.start("dqn", Masked("info"), init=highest, **small("dqn", eval_freq=64, clone_steps=400)) as training:
        assert next(training).scalars["eval/mean_reward"] == parent_of(training._trainer.folder.path)["mean_return"]
    tfq.train("a2c", Aim, init=aim, **small("a2c", steps=16, eval_freq=16, clone_steps=1, learning_rate=1e-9))
    assert "is below that of test_warm_start:aim, 5." in caplog.text


@pytest.mark.slow
def test_a_recurrent_network_clones_a_rule_that_remembers():
    class First:
        def reset(self):
            self.action = None

        def __call__(self, observation):
            self.action = aim(observation) if self.action is None else self.action
            return self.action

    settings = small("ppo", recurrent="gru", recurrent_size=8, clone_steps=600, xla=True)
    with tfq.start("ppo", Aim, init=First(), **settings) as training:
        for first in (0, 1):
            training.policy.reset()
            assert [training.policy.act([99.5 + side]) for side in (first, 0, 1, 0)] == [first] * 4


def test_a_run_of_format_1_gives_its_weights():
    (old, *_) = sorted(path.parent for path in (TESTS / "stored/format_1").glob("dqn*/run.json"))
    shutil.copytree(old, "old")
    with tfq.start(config="old/config.yaml", init="old", out="new") as training, tfq.load("old") as exported:
        assert parent_of("new")["how"] == "weights"
        assert tfq.evaluate(training.policy, episodes=2).returns == tfq.evaluate(exported, episodes=2).returns


def test_other_categories_are_no_obstacle_and_another_kind_of_column_is():
    rows = orders()
    old = log_of(saved(rows)).spec
    more, fewer = with_cell(rows, 2, Plan="gold"), changed(rows, "Offer", lambda offer: offer.replace("year", "none"))
    assert [difference(old, log_of(saved(each)).spec) for each in (more, fewer)] == [None, None]
    numbered = log_of(saved(changed(rows, "Plan", len))).spec
    assert (
        difference(old, numbered) == "it observes 'Plan' as categories of string, and this run as categories of int64"
    )
