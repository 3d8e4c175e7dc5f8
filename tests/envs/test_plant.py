"""Randomised arguments, sensor noise and delayed actions, as parts of an environment's recipe."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from reactor import Reactor
from shapes import Queue, Relay

import tfq
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.envs.plant import Plant
from tfq.envs.vector.sync import vectorise
from tfq.runs.environments import given_recipe, selection_recipe, training_recipe
from tfq.runs.resolve import resolve
from tfq.spaces.sequence_spaces import ListOptions


class Echo(gym.Env):
    """It shows the action that has reached it, in an array that it keeps."""

    observation_space = gym.spaces.Dict(
        {"got": gym.spaces.Box(-99, 99, (2,), np.float32), "mode": gym.spaces.Discrete(2)}
    )

    def __init__(self, gain=1.0, count=1, reach=50):
        self.twice, self.count = 2 * gain, count
        self.action_space = gym.spaces.Box(-reach, reach, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        self.seen = {"got": np.zeros(2, np.float32), "mode": 0}
        return self.seen, {}

    def step(self, action):
        self.seen["got"][:] = action
        action[:] = -1
        return self.seen, 0.0, False, False, {}


class Masked(Echo):
    def action_masks(self):
        return [1, 1]


def made(env=Echo, **plant):
    return EnvRecipe(env, plant=Plant(**plant)).make()


def arrivals(env, seed, steps=5):
    env.reset(seed=seed)
    return [env.step(np.float32([step, step]))[0]["got"][0] for step in range(1, steps + 1)]


def test_each_episode_gets_arguments_from_its_seed_through_the_constructor():
    env = made(randomize={"gain": [1, 2], "count": [3, 5]})

    def drawn(seed):
        env.reset(seed=seed)
        return env.unwrapped.twice, env.unwrapped.count

    twice, counts = zip(*map(drawn, range(200)), strict=True)
    assert 2 <= min(twice) < 2.1 and 3.9 < max(twice) <= 4 and len(set(twice)) == 200
    assert set(counts) == {3, 4, 5}
    assert drawn(7) == (twice[7], counts[7])


def test_a_registered_id_keeps_its_time_limit_and_its_floats():
    env = made("Pendulum-v1", randomize={"g": [8, 12]})
    env.reset(seed=1)
    assert 8 < env.unwrapped.g < 12 and env.unwrapped.g % 1
    assert [env.step(np.zeros(1))[3] for _ in range(200)] == [False] * 199 + [True]


def test_noise_has_its_deviations_and_leaves_the_simulator_alone():
    env = made(observation_noise={"got": [0.5, 0]})
    env.reset(seed=0)
    seen = np.array([env.step(np.float32([3, 4]))[0]["got"] for _ in range(2000)])
    np.testing.assert_allclose([seen.mean(0), seen.std(0)], [[3, 4], [0.5, 0]], atol=0.03)
    assert env.unwrapped.seen["got"].tolist() == [3, 4]
    assert arrivals(env, 1) == arrivals(env, 1) != arrivals(env, 2)


def test_an_action_comes_late_and_the_first_holds_until_then():
    assert arrivals(made(action_delay=2), 0) == [1, 1, 1, 2, 3]
    env = made(action_delay=[0, 2])
    assert {5 - arrivals(env, seed)[-1] for seed in range(30)} == {0, 1, 2}


def test_an_open_episode_can_be_played_again():
    plant = Plant({"heat_transfer": [0.8, 1.2]}, [0.002, 0.2, 0], [1, 3])
    actions = np.float32([[295], [297], [294], [296], [298]])
    with closing(CheckedEnv(EnvRecipe(Reactor, plant=plant))) as env:
        first, other, again = (env.replay(seed, actions) for seed in (3, 4, 3))
    np.testing.assert_equal(first, again)
    assert first[1] != other[1]


@pytest.mark.parametrize(
    ("env", "plant", "message"),
    [
        (Echo, {"randomize": {"gian": [0, 1]}}, "does not take the argument 'gian'"),
        (Echo, {"randomize": {"reach": [1.0, 2.0]}}, "changes the action space"),
        (Echo, {"observation_noise": 0.1}, "has to name those"),
        (Echo, {"observation_noise": {"gott": 0.1}}, "'gott', which is not observed.*got"),
        (Echo, {"observation_noise": {"mode": 0.1}}, "needs a Box of floats"),
        (Reactor, {"observation_noise": [0.1, 0.1]}, r"shape \[2\], and 'observation' has \[3\]"),
        (Masked, {"action_delay": 1}, "action_delay cannot be combined with an action mask"),
        (Relay, {"action_delay": 1}, "action_delay cannot be combined with a team"),
    ],
)
def test_what_does_not_fit_is_named(env, plant, message):
    with pytest.raises(tfq.UsageError, match=message):
        made(env, **plant).reset(seed=1)


def test_a_list_to_choose_from_and_a_native_vector_class_are_refused():
    with pytest.raises(tfq.UsageError, match="action_delay cannot be combined with choose_from"):
        EnvRecipe(Queue, lists=ListOptions(None, "jobs"), plant=Plant(action_delay=1)).make()
    with pytest.raises(tfq.UsageError, match="action_delay"):
        vectorise(EnvRecipe("CartPole-v1", plant=Plant(action_delay=1)), 2, "native")


def test_the_settings_hold_in_training_and_selection_and_not_in_evaluate():
    given = {"randomize": {"gain": [1, 2], "count": [3, 5]}, "observation_noise": {"got": 1}, "action_delay": [1, 1]}
    settings = resolve({"algo": "ppo", "env": "test_plant:Echo", "eval_env_kwargs": {"count": 9}, **given})
    training = training_recipe(settings)
    assert training.plant == Plant(given["randomize"], {"got": 1.0}, 1)
    assert selection_recipe(settings, training).plant == Plant({"gain": [1, 2]}, {"got": 1.0}, 1)
    assert not given_recipe(settings, None, {}).plant


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("randomize", {"g": 10}, "lowest and highest value"),
        ("randomize", {"g": [12, 8]}, "lowest value of g first"),
        ("observation_noise", [0.1, -0.1], "must not be negative"),
        ("observation_noise", [0.1, [0.1, 0.2]], "one for each element"),
        ("action_delay", [2, 0], "a range of them"),
        ("action_delay", 0.5, "whole number"),
    ],
)
def test_a_value_that_makes_no_sense_is_refused(key, value, message):
    with pytest.raises(tfq.UsageError, match=f"{key}.*{message}"):
        resolve({"algo": "ppo", "env": "Pendulum-v1", key: value})
