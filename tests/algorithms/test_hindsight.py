"""Hindsight replay."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_loop, run_loop, scalars_of, small, without_export
from problems import Bits, Reach
from toys import Spaces, box

import tfq
from tfq.data.hindsight import Hindsight
from tfq.envs.goals import Goals

KEYS = ("achieved_goal", "desired_goal")
LEARNING = {"learning_rate": 0.003, "gamma": 0.9, "n_steps": 1, "batch_size": 128, "net_arch": [64, 64], "xla": True}


class Trail(Spaces):
    """What it has achieved is its episode's number and the step. Reaching a goal pays 1, and ends the episode."""

    def __init__(self):
        super().__init__(spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], box(-1, 1e6, (2,)))))

    def reset(self, *, seed=None, options=None):
        self.number, self.steps = seed % 100_000, 0
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": np.float32([self.number, self.steps]), "desired_goal": np.float32([-1, -1])}

    def step(self, action):
        self.steps += 1
        # An odd episode crashes, and an even one runs out of time.
        is_over = self.steps == 3 + self.number % 6
        return self.observe(), 0.0, is_over and self.number % 2, is_over, {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1)

    compute_terminated = compute_reward


def drawn(**changes):
    """From a ring that has wrapped, with open episodes at its cursor."""
    settings = {"n_envs": 3, "buffer_size": 60, "learning_starts": 10**6, "batch_size": 2000, "gamma": 0.5}
    loop = make_loop("dqn", Trail, steps=400, gradient_steps=1, normalize=False, **settings | changes)
    player = loop.source.collector._envs.copies[0]
    loop.memory.hindsight = Hindsight(loop.learner.settings, loop.memory.buffer, Goals(player))
    for steps in range(24, 400, 48):
        run_loop(loop, steps)
        yield loop.memory.draw()


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("her", ["future", "final", "episode"])
def test_a_goal_comes_from_the_same_episode_and_sets_reward_and_ending(her, n_steps):
    gaps = set()
    for batch in drawn(her=her, n_steps=n_steps):
        (number, step), (goal_number, goal_step) = (batch.observation[key][0].T for key in KEYS)
        is_new, reached = goal_number >= 0, batch.next_observation["achieved_goal"][0, :, 1]
        assert is_new.mean() == pytest.approx(0.8, abs=0.04)
        assert (goal_number == number)[is_new].all()
        assert (batch.next_observation["desired_goal"] == batch.observation["desired_goal"]).all()
        arrives = is_new & (goal_step > step) & (goal_step <= step + n_steps)
        np.testing.assert_allclose(batch.reward[0], arrives * 0.5 ** (goal_step - step - 1))
        assert (reached == goal_step)[arrives].all()
        crashes = (number % 2 == 1) & (reached == 3 + number % 6)
        np.testing.assert_allclose(batch.discount[0], ~(arrives | crashes) * 0.5 ** (reached - step))
        gaps |= set((goal_step - step)[is_new].tolist())
        if her == "final":
            assert len({*zip(number[is_new], goal_step[is_new], strict=True)}) == len({*number[is_new]})
    assert (min(gaps) < 1, max(gaps) > 5) == (her == "episode", True)


def test_a_stack_and_a_sequence_have_one_goal_in_each_episode():
    for batch in drawn(her="future", frame_stack=2, recurrent="gru", sequence_length=4, burn_in=2, n_steps=1):
        window = batch.next_observation
        achieved, desired = (window[key][0].reshape(7, -1, 2, 2) for key in KEYS)
        assert (desired[:, :, 0] == desired[:, :, 1]).all()
        assert ((desired[..., 0] == achieved[..., 0]) | (desired[..., 0] < 0)).all()
        assert (desired[1:] == desired[:-1])[~window["window first"][0, 1:]].all()
        arrives = (achieved == desired).all(-1)[..., 1].ravel()[window["window picks"][0]]
        assert (batch.reward[0] == arrives).all()
        assert arrives.any()


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("dqn", Bits(12, any_goal=True), {"steps": 6000, "gradient_steps": 4, "per_alpha": 0.3}),
        ("sac", Reach, {"steps": 4000, "gradient_steps": 8, "tau": 0.05, "ent_coef": "auto_0.1"}),
    ],
)
def test_it_learns_what_plain_replay_does_not(algo, env, settings):
    rates = {}
    for her in ("future", "none"):
        changes = LEARNING | settings | {"her": her, "eval_freq": settings["steps"], "eval_episodes": 30}
        without_export(tfq.start(algo, env, out=her, **small(algo, **changes)))
        rates[her] = scalars_of(her)["eval/success_rate"][-1][1]
    assert rates["future"] > 0.8 > 0.4 > rates["none"], rates
    assert "rollout/success_rate" in scalars_of("future")


def test_a_constant_goal_is_normalised_so_that_others_can_be_told_from_it():
    loop = make_loop("dqn", Bits, her="future", learning_starts=100)
    run_loop(loop, 64)
    assert loop.policy.normalizer.statistics["desired_goal"][1].min() > 1


class OneAnswer(Bits):
    def compute_reward(self, achieved, desired, info):
        return float((achieved == desired).all()) - 1


class NoEnding(Bits):
    def step(self, action):
        return None, -1.0, True, False, {}


class OneEnding(Bits):
    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all()

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("CartPole-v1", {}, "achieved_goal and desired_goal"),
        (Spaces(Bits().observation_space), {}, "compute_reward"),
        (OneAnswer, {}, "compute_reward must give one finite value for each row"),
        (NoEnding, {}, "her needs the goal that a terminated step"),
        (OneEnding, {}, "compute_terminated must give one"),
        (Bits, {"transforms": [lambda rollout: rollout]}, "her cannot be combined with transforms"),
        (Bits, {"data": "log.csv"}, "her cannot be combined with data"),
    ],
)
def test_what_does_not_fit_is_refused(env, settings, cause):
    with pytest.raises(tfq.TfqError, match=cause):
        tfq.train("dqn", env, **small("dqn", her="future", **settings))


def test_a_reward_that_compute_reward_lacks_is_pointed_out(caplog):

    class Doubled(Bits):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 2 * reward, *rest

    without_export(tfq.start("dqn", Doubled, **small("dqn", her="final")))
    assert "compute_reward differs from the reward of step()" in caplog.text
