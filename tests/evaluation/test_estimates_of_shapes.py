"""Estimates from logs with mixed actions and with lists, against true returns."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import small
from shapes import Queue, largest_job
from toys import box

import tfq


class Offer(gym.Env):
    """The right channel pays 1, and a price costs its squared distance from the customer's. Channel 2 is illegal."""

    observation_space = box(-1, 1, (1,))
    action_space = spaces.Dict(channel=spaces.Discrete(3), price=box(-2, 2, ()))

    def __init__(self, steps=1):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.steps
        return self.observe(), {}

    def observe(self):
        self.customer = self.np_random.uniform(-1, 1)
        return np.float32([self.customer])

    def action_masks(self):
        return {"channel": np.int8([1, 1, 0])}

    def step(self, action):
        assert action["channel"] != 2
        reward = (action["channel"] == (self.customer > 0)) - (action["price"] - self.customer) ** 2 / 4
        self.left -= 1
        return self.observe(), float(reward), not self.left, False, {}


def half_price(observation):
    return {"channel": int(observation[0] > 0), "price": observation[0] / 2}


def holds(found, truth, width):
    low, high = found.ci95
    return found.trusted and low <= truth <= high and high - low < width


def test_a_mixed_action_is_estimated_from_a_random_log():
    log = tfq.record("random", Offer, out="log.parquet", episodes=6000)
    found = tfq.evaluate(half_price, data=log, against="random")
    assert holds(found, 1 - 1 / 48, 0.1), found
    # One logged action in 20 has the rule's channel and a price near its own.
    assert found.effective_episodes == pytest.approx(6000 / 20, rel=0.15)
    assert found.against["estimate"] == pytest.approx(1 / 2 - (4 / 3 + 1 / 3) / 4, abs=0.03)
    assert found.constant["estimate"] == pytest.approx(1 / 2 - 1 / 12, abs=0.1)
    assert abs(found.constant["action"]["price"]) < 1


def test_a_mixed_action_that_was_never_logged_is_not_trusted():
    log = tfq.record(lambda _: {"channel": 0, "price": 0.0}, Offer, out="log.parquet", episodes=200)
    found = tfq.evaluate(half_price, data=log)
    assert not found.trusted
    assert "an action that was never logged" in found.warnings[0]


@pytest.fixture(scope="module")
def offers(tmp_path_factory):
    return tfq.train("a2c", Offer, out=tmp_path_factory.mktemp("offers"), **small("a2c"))


@pytest.mark.parametrize("format", ["savedmodel", "onnx"])
def test_a_mixed_export_explores_and_logs_true_densities(offers, format):
    version, mask = tfq.export(offers, "base", explore=0.4, format=format), {"channel": [1, 1, 0]}
    with tfq.load(version, log="decisions") as policy:
        greedy = policy.act(np.float32([0.5]), action_mask=mask)
        drawn = [policy.act(np.float32([0.5]), action_mask=mask, stochastic=True) for _ in range(300)]
    lines = [json.loads(line) for line in next(Path("decisions").glob("*.jsonl")).read_text().splitlines()]
    assert {each["channel"] for each in drawn} == {0, 1}
    gaps = np.array([abs(each["price"] - greedy["price"]) + (each["channel"] != greedy["channel"]) for each in drawn])
    expected, is_clear = 0.4 / (2 * 4) + 0.6 / 0.4 * (gaps < 0.2), abs(gaps - 0.2) > 1e-3
    np.testing.assert_allclose(
        np.array([each["probability"] for each in lines[1:]])[is_clear], expected[is_clear], 1e-4
    )
    assert 0.45 < (gaps < 0.2).mean() < 0.8


def test_the_log_of_an_exploring_mixed_export_judges_it_over_several_steps(offers):
    with tfq.load(tfq.export(offers, "base", explore=0.3)) as policy:
        log = tfq.record(policy, Offer(steps=2), out="log.parquet", episodes=1000, stochastic=True)
        itself, greedy = (tfq.evaluate(policy, data=log, stochastic=each) for each in (True, False))
        customers = np.linspace(-1, 1, 1000, dtype=np.float32)
        taken = policy.act_batch(customers[:, None], action_mask={"channel": np.tile([1, 1, 0], (1000, 1))})
    truth = 2 * ((taken["channel"] == (customers > 0)) - (taken["price"] - customers) ** 2 / 4).mean()
    assert itself.effective_episodes == pytest.approx(1000, rel=0.01)
    # The export's draws follow no seed, so these allow for five standard errors.
    assert greedy.estimate == pytest.approx(truth, abs=0.15)
    assert greedy.effective_episodes == pytest.approx(1000 * 0.715**2, rel=0.2)


def largest_of_the_first_two(observation):
    return largest_job({"jobs": observation["jobs"][:2]})


def test_a_choice_from_a_list_is_estimated():
    queue = {"env": Queue(most=4), "choose_from": "jobs"}
    log = tfq.record(largest_job, **queue, out="log.parquet", episodes=1200, epsilon=0.4)
    found = tfq.evaluate(largest_of_the_first_two, data=log, against=largest_job)
    # A list has 0 to 4 jobs, and an episode has 5 steps.
    assert holds(found, 5 * np.mean([1, 1, 1, 2 / 3, 2 / 4]), 0.6), found
    assert found.against["estimate"] == pytest.approx(5, abs=0.05)
    assert found.estimators["fqe"]["estimate"] == pytest.approx(5 * np.mean([1, 1, 1, 2 / 3, 2 / 4]), abs=0.15)
    assert found.constant["estimate"] == pytest.approx(5 * np.mean([1, 1, 1 / 2, 1 / 3, 1 / 4]), abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [{"masked": True}, {"padded": True}, {"stack": True}])
def test_a_model_that_chooses_from_a_list_is_estimated(kind):
    queue = {"env": Queue(most=3, **kind), "choose_from": "jobs"}
    with tfq.load(tfq.train("dqn", **queue, **small("dqn"))) as policy:
        log = tfq.record(policy, Queue(most=3, **kind), out="log.parquet", episodes=500, epsilon=0.3)
        found, played = tfq.evaluate(policy, data=log), tfq.evaluate(policy, Queue(most=3, **kind), episodes=300)
    assert found.trusted, found
    assert found.estimate == pytest.approx(played.mean_return, abs=0.25)


class Basket(gym.Env):
    """Accepting a basket pays the largest price in it, less 0.5. An empty one pays nothing."""

    observation_space = spaces.Sequence(box(0, 1, ()), stack=True)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices = self.np_random.random(self.np_random.integers(4), np.float32)
        return self.prices, {}

    def step(self, action):
        return self.prices, float(action * (self.prices.max() - 0.5)) if len(self.prices) else 0.0, True, False, {}


def test_an_observed_list_is_estimated_even_by_the_fit_alone():
    log = tfq.record("random", Basket, out="log.parquet", episodes=3000, max_items=5)
    found = tfq.evaluate(lambda prices: int(len(prices) > 1), data=log)
    # The largest of n prices is n / (n + 1) on average.
    truth = (2 / 3 - 0.5 + 3 / 4 - 0.5) / 4
    assert holds(found, truth, 0.03), found
    assert found.estimators["fqe"]["estimate"] == pytest.approx(truth, abs=0.01)
