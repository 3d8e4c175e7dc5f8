"""What `record` and `log=` keep of a rule that adds noise, keeps a state, or writes into its observation."""

import itertools
import json
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import Counter

import tfq
from tfq.datasets.read import read_dataset

ENV, STEPS = "Pendulum-v1", 30


def torque(value):
    return np.clip([value], -2, 2)


class Controller:
    """A PI controller."""

    def __init__(self, noise=lambda: 0.0):
        self.integral, self.noise = 0.0, noise

    def __call__(self, observation):
        self.integral += 0.01 * observation[1]
        return torque(-observation[1] - self.integral + self.noise())


class WithReset(Controller):
    def reset(self):
        self.integral = 0.0


def in_a_closure():
    integral = np.zeros(1)

    def rule(observation):
        integral[0] += 0.01 * observation[1]
        return torque(integral[0])

    return rule


def in_a_class():
    class Memory:
        integral = 0.0

    def rule(observation):
        Memory.integral += 0.01
        return torque(Memory.integral)

    return rule


def out_of_sight():
    counter = itertools.count()
    return lambda observation: torque(next(counter) / 100)


def seeded_noise():
    generator = np.random.default_rng(0)
    return lambda observation: torque(generator.normal())


STEADY = [lambda: lambda observation: torque(-observation[1]), Controller, WithReset]
STEADY += [in_a_closure, in_a_class, out_of_sight, lambda: tfq.load(Controller(), env=ENV).act]
NOISY = [
    seeded_noise,
    lambda: lambda observation: torque(np.random.normal()),
    lambda: lambda observation: torque(random.random()),
    lambda: lambda observation: torque(np.random.default_rng().normal()),
    lambda: lambda observation, space=gym.spaces.Box(-2, 2, (1,), seed=0): space.sample(),  # noqa: B008
    lambda: WithReset(np.random.default_rng(0).normal),
    lambda: WithReset(lambda: np.random.normal()),
]


def played(policy):
    env, actions = gym.make(ENV), []
    observation, _ = env.reset(seed=0)
    with policy:
        for _ in range(STEPS):
            actions.append(policy.act(observation).item())
            observation, reward, *_ = env.step(actions[-1:])
            if policy.decision_id:
                policy.outcome(reward)
    return actions


def recorded(rule, out="table.jsonl", **options):
    return tfq.record(rule, ENV, out=out, episodes=2, max_steps=STEPS, **options)


@pytest.mark.parametrize("make", NOISY)
def test_a_noisy_rule_has_no_probability(make, caplog):
    assert "probability" not in recorded(make(), epsilon=0.2).path.read_text()
    assert "the probabilities of its actions are unknown" in caplog.text
    played(tfq.load(make(), env=ENV, log="log"))
    assert json.loads(next(Path("log").glob("*.jsonl")).read_text().splitlines()[-1])["probability"] is None
    log = read_dataset("log", None, None)
    assert (log.probability, "adds noise of its own" in log.remarks[0]) == (None, True)


@pytest.mark.parametrize("make", STEADY)
def test_a_rule_with_a_state_keeps_its_probability_and_its_actions(make):
    assert played(tfq.load(make(), env=ENV, log="log")) == played(tfq.load(make(), env=ENV))
    for log in (read_dataset("log", None, None), read_dataset(recorded(make(), "table.parquet").path, None, None)):
        assert set(log.probability[log.has_action]) == {1}


def test_random_actions_in_a_noisy_rules_place_have_a_probability():
    log = read_dataset(recorded(seeded_noise(), "table.parquet", epsilon=1.0).path, None, None)
    assert set(log.probability[log.has_action]) == {0.25}


def test_a_rule_that_writes_into_its_observation_changes_no_log():
    def rule(observation):
        observation += 100
        return int(observation[0] > 150)

    with tfq.load(rule, env=Counter, log="log") as policy:
        policy.act(np.float32([1]))
        policy.outcome(0, terminated=True)
    log = read_dataset("log", None, None)
    assert (log.observation["observation"].tolist(), log.probability.tolist()) == ([[1]], [1])


class Tank(Counter):
    """It hands out its own state."""

    def reset(self, *, seed=None, options=None):
        self.level = np.zeros(1, np.float32)
        return self.level, {}

    def step(self, action):
        self.level += 1
        return self.level, 0.0, False, bool(self.level[0] >= 3), {}


def test_a_rule_cannot_write_into_the_environment():
    def rule(observation):
        observation += 100
        return 0

    log = read_dataset(tfq.record(rule, Tank, out="table.parquet", episodes=1).path, None, None)
    assert log.observation["observation"].ravel().tolist() == [0, 1, 2, 3]


def test_a_folder_with_a_noisy_rules_table_has_no_probabilities():
    recorded(Controller(), "tables/steady.parquet")
    recorded(seeded_noise(), "tables/noisy.parquet")
    log = read_dataset("tables", None, None)
    assert (log.episodes, log.probability, "noisy.parquet has no probabilities" in log.remarks[0]) == (4, None, True)
