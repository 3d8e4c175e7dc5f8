from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from helpers import small
from quirks import Cue, Door, Exclusive
from toys import Counter, Masked, Pays

import tfq
from tfq.config.settings import Budget
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import open_turn_based
from tfq.evaluation.episodes import play
from tfq.evaluation.info_metrics import InfoMetrics
from tfq.policies.backends.baseline import ConstantBackend
from tfq.policies.policy import InferencePolicy, policy_behind


class Measured(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        terminated |= self.np_random.random() < 0.1
        info = {"cost": abs(observation[0]), "is_success": observation[2] > 0}
        return (
            observation,
            reward,
            terminated,
            truncated,
            info | ({"left": observation[0]} if observation[0] < 0 else {}),
        )


class Rota(Pays):
    """It ignores its seed, and pays more with each episode."""

    def reset(self, *, seed=None, options=None):
        self.amount += 1
        return super().reset(seed=seed)


def always_first(env):
    backend = ConstantBackend()
    backend.settle_on(np.zeros(1, int), env.spec.actions)
    return InferencePolicy(backend).bind(env.spec)


def played(recipe, bind, episodes, **options):
    """Returns the result, and the most episodes that were played at once."""
    widths, metrics = [], InfoMetrics(["left", "left:sum", "left:mean", "left:max"])
    with closing(open_turn_based(recipe)) as env:
        result = play(bind(env), env, range(episodes), 8, widths.append, metrics, **options)
    return result, max(widths)


@pytest.mark.parametrize("memory", [{"frame_stack": 3}, {"recurrent": "lstm"}])
def test_each_seed_gives_the_same_episode_as_alone(memory):
    with tfq.start("a2c", Measured, **small("a2c", **memory)) as training:
        policy, recipe = policy_behind(training.policy), EnvRecipe(Measured, frame_stack=memory.get("frame_stack", 1))

        def result(**options):
            return played(recipe, lambda env: policy.bind(env.spec), 40, budget=Budget("cost", 1), **options)

        together, width = result()
        assert (together, 1) == result(each_step=lambda _: None)
    assert width == 32
    assert set(together.endings) == {"terminated", "stopped"}
    assert 0 < together.success_rate < 1
    assert together.info["left:sum"] < together.info["left"] < together.info["left:max"] < 0


@pytest.mark.parametrize(
    ("env", "kwargs", "width"),
    [
        (Masked, {"place": "method"}, 19),
        (Cue, {"state": "global"}, 1),
        (Cue, {"draws": "numpy"}, 1),
        (Door, {}, 1),
        (Exclusive, {}, 1),
        (Rota, {}, 1),
        (Counter, {"delay": 0.001, "length": 1}, 1),
    ],
)
def test_copies_play_side_by_side_only_where_that_is_safe(env, kwargs, width):
    recipe = EnvRecipe(env, kwargs)
    alone, _ = played(recipe, always_first, 20, each_step=lambda _: None)
    assert played(recipe, always_first, 20) == (alone, width)


def test_further_copies_close_with_the_first():
    open_copies = set()

    class Tracked(Counter):
        def __init__(self):
            super().__init__()
            open_copies.add(self)

        def close(self):
            open_copies.remove(self)

    assert played(EnvRecipe(Tracked), always_first, 20)[1] == 19
    assert not open_copies
