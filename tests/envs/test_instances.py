"""An environment that is made already is copied whole, and passes for its id only if nothing was changed."""

import threading
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from toys import Counter, Shifted

import tfq
from tfq.envs.factory import EnvRecipe
from tfq.envs.instances import named_env


def played(env, steps=20):
    env.action_space.seed(0)
    seen = [env.reset(seed=3)[0]]
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(env.reset(seed=4)[0] if terminated or truncated else observation)
    return np.array(seen)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "LunarLander-v3", "BipedalWalker-v3"])
def test_what_gym_make_gives_is_its_id_even_after_playing(name):
    env = gym.make(name)
    assert named_env(env) == name
    played(env)
    assert named_env(env) == name


def setting(path, value):
    def change(env):
        *owners, name = path.split(".")
        for owner in owners:
            env = getattr(env, owner)
        setattr(env, name, value)

    return change


@pytest.mark.parametrize("is_played", [False, True])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("CartPole-v1", setting("unwrapped.length", 2.0)),
        ("CartPole-v1", setting("_max_episode_steps", 5)),
        ("CartPole-v1", setting("unwrapped.step", lambda action: (np.zeros(4, np.float32), 1.0, False, False, {}))),
        ("LunarLander-v3", setting("unwrapped.gravity", -3.0)),
        ("BipedalWalker-v3", setting("unwrapped.world.gravity", (0, -2))),
    ],
)
def test_a_changed_attribute_is_kept_and_is_not_the_id(name, change, is_played):
    env = gym.make(name)
    if is_played:
        played(env, 2)
    change(env)
    assert named_env(env) == f"<{type(env.unwrapped).__name__} instance>"
    copy = played(EnvRecipe(env).make())
    np.testing.assert_array_equal(copy, played(env))
    assert not np.array_equal(copy, played(gym.make(name)))


def test_an_argument_or_a_wrapper_is_not_the_id():
    made = gym.make("CartPole-v1", sutton_barto_reward=True), gym.make("CartPole-v1", max_episode_steps=9)
    for env in (*made, Shifted(gym.make("CartPole-v1")), gym.make("CartPole-v1").unwrapped):
        assert named_env(env) == "<CartPoleEnv instance>"


@pytest.mark.parametrize("vec_env", ["sync", "subprocess"])
def test_copies_keep_wrappers_and_closures_and_leave_the_original_alone(vec_env):
    class Local(Counter):
        def close(self):
            self.is_closed = True

    inner, method = Local(), Local.close
    inner.length = 2
    env = gym.wrappers.TransformReward(inner, lambda reward: reward * inner.t)
    with closing(tfq.make_envs(env, 2, vec_env=vec_env, wrappers=[{Shifted: {"by": 100}}])) as envs:
        envs.step(np.zeros(2, int), {0: 0, 1: 1})
        assert list(envs.step(np.zeros(2, int), {1: 1})[1]) == [101, 0]
        _, rewards, _, truncated, _ = envs.step(np.zeros(2, int), {})
    assert (list(rewards), list(truncated)) == ([102, 101], [True, False])
    assert not {"t", "is_closed"} & set(vars(inner))
    assert Local.close is method


def test_an_environment_that_has_rendered_is_copied():
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    env.reset(seed=0)
    frame = env.render()
    np.testing.assert_array_equal(EnvRecipe(env, {"render_mode": "rgb_array"}).make().render(), frame)


class Native(Counter, EzPickle):
    def __init__(self):
        Counter.__init__(self)
        EzPickle.__init__(self)
        self.engine = threading.Lock()


def test_a_native_part_that_is_made_anew_is_named(caplog):
    env = Native()
    env.length = 7
    assert EnvRecipe(env).make().length == 7
    assert "gets a new engine from the constructor" in caplog.text
    env.connection = threading.Lock()
    with pytest.raises(tfq.UsageError, match=r"cannot be copied.*connection"):
        EnvRecipe(env).make()


def test_what_cannot_be_used_says_what_to_pass():
    locked = Counter()
    locked.lock = threading.Lock()
    with pytest.raises(tfq.UsageError, match=r"<Counter instance> cannot be copied.*lock.*Pass a function"):
        tfq.make_envs(locked)
    with pytest.raises(tfq.UsageError, match="made already, so it cannot take length=4"):
        tfq.make_envs(Counter(), env_kwargs={"length": 4})
    with pytest.raises(tfq.UsageError, match="batched environment, pass the function"):
        tfq.make_envs(gym.make_vec("CartPole-v1", 2))
    with pytest.raises(tfq.UsageError, match="must list wrappers"):
        tfq.make_envs(Counter(), wrappers=[3])
