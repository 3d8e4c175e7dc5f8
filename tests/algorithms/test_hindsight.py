"""Hindsight replay."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_loop, run_loop, scalars_of, small, without_export
from problems import Bits, Corridor, Reach
from toys import Spaces, box

import tfq
from tfq.envs.goals import Goals
from tfq.replay.hindsight_outcomes import GoalOutcomes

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


def turn_hindsight_on(loop):
    settings, goals = loop.learner.settings, Goals(loop.source.collector._envs.copies[0])
    outcomes = GoalOutcomes(goals, settings.her_follows_step, settings.clip_rewards)
    loop.memory.relabel_goals(outcomes, settings.her, settings.n_sampled_goal)


def drawn(**changes):
    """From a ring that has wrapped, with open episodes at its cursor."""
    settings = {"n_envs": 3, "buffer_size": 60, "learning_starts": 10**6, "batch_size": 2000, "gamma": 0.5}
    loop = make_loop("dqn", Trail, steps=400, gradient_steps=1, normalize=False, **settings | changes)
    turn_hindsight_on(loop)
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


@pytest.mark.slow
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


class Unreduced(Bits):
    def compute_reward(self, achieved, desired, info):
        return (achieved == desired) - 1.0


class NoEnding(Bits):
    def step(self, action):
        return None, -1.0, True, False, {}


class NeedsInfo(Bits):
    def compute_reward(self, achieved, desired, info):
        return info["cost"]


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("CartPole-v1", {}, "achieved_goal and desired_goal"),
        (Spaces(Bits().observation_space), {}, "compute_reward"),
        (Unreduced, {}, "compute_reward must give one finite value for each row"),
        (NoEnding, {}, "her needs the goal that a terminated step"),
        (Bits, {"transforms": [lambda rollout: rollout]}, "her cannot be combined with transforms"),
    ],
)
def test_what_does_not_fit_is_refused(env, settings, cause):
    with pytest.raises(tfq.TfqError, match=cause):
        tfq.train("dqn", env, **small("dqn", her="future", **settings))


def test_a_method_that_needs_a_key_of_info_is_told_what_it_gets():
    with pytest.raises(KeyError, match=r"info.get\(key, 0\)"):
        tfq.train("dqn", NeedsInfo, **small("dqn", her="future"))


class OneRow(Corridor):
    """As Gymnasium-Robotics' mazes are, whose `compute_terminated` reduces over all that it gets."""

    def compute_terminated(self, achieved, desired, info):
        return self.ends and bool(np.linalg.norm(achieved - desired) <= 0.45)


class OnlyOneRow(OneRow):
    def compute_reward(self, achieved, desired, info):
        return 1.0 if achieved[0] == desired[0] and not info.get("penalty") else 0.0


class Dense(Corridor):
    """It ends near the goal, and never on it."""

    def observe(self):
        return super().observe() | {"desired_goal": np.float32([self.goal + 0.25])}

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -abs(self.place - self.goal - 0.25), *rest

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)


class NextGoal(Corridor):
    """It shows the goal that it has paid for, and draws a new one afterwards."""

    def step(self, action):
        result = super().step(action)
        if self.place == self.goal:
            self.goal = (self.goal + 2) % 5
        return result


def relabelled(env, **changes):
    """A block, and how far each step has come from its goal."""
    settings = {"her": "future", "learning_starts": 10**6, "batch_size": 1000, "gradient_steps": 1, "steps": 400}
    loop = make_loop("dqn", lambda: env, normalize=False, n_steps=1, **settings | changes)
    turn_hindsight_on(loop)
    run_loop(loop, 400)
    batch = loop.memory.draw()
    return batch, np.abs(batch.next_observation["achieved_goal"] - batch.observation["desired_goal"])[..., 0]


@pytest.mark.parametrize("kind", [Corridor, OneRow, OnlyOneRow])
@pytest.mark.parametrize(
    ("penalty", "factor", "ends"), [(0, 1, True), (0, 1, False), (0.5, 1, True), (0, 0.1, True), (0, 11, False)]
)
def test_a_relabelled_step_pays_and_ends_as_step_would_have(kind, penalty, factor, ends):
    batch, distance = relabelled(kind(penalty, factor, ends))
    np.testing.assert_allclose(
        batch.reward, factor * (distance == 0) - penalty * (batch.action[..., 0] == 2), atol=1e-5
    )
    np.testing.assert_equal(batch.discount == 0, ends & (distance == 0))
    assert 0.2 < (distance == 0).mean() < 0.8


def test_a_dense_reward_shows_how_near_is_near_enough_to_end():
    batch, distance = relabelled(Dense())
    np.testing.assert_allclose(batch.reward, -distance)
    np.testing.assert_equal(batch.discount == 0, distance < 0.5)


def test_a_goal_that_changes_within_an_episode_is_not_taken_for_a_penalty():
    batch, _ = relabelled(NextGoal(ends=False))
    assert set(batch.reward.ravel().tolist()) == {0, 1}


def test_without_following_step_only_the_two_methods_count():
    batch, distance = relabelled(Corridor(penalty=0.5), her_follows_step=False, n_sampled_goal=10**5)
    np.testing.assert_equal(batch.reward, distance == 0)
    assert batch.discount[distance == 0].any()


@pytest.mark.slow
def test_a_goal_that_ends_the_episode_is_worth_its_reward_and_a_penalty_is_avoided():
    settings = small("dqn", her="future", steps=1600, gradient_steps=8, **LEARNING | {"normalize_reward": False})
    with tfq.start("dqn", Corridor(penalty=0.5), **settings) as training:
        list(training)
        values = training.policy.inspect({"achieved_goal": [2], "desired_goal": [3]})["q_values"]
    assert values[1:] == pytest.approx([1, 0.5], abs=0.1)
