import json

import numpy as np
import pandas as pd
import pytest
from gate_logs import columns_of, noise
from gymnasium import spaces
from helpers import cli
from toys import Masked, Spaces, box

import tfq

MIXED = spaces.Dict({"gear": spaces.Discrete(3, start=1), "speed": box(0, 10)})


@pytest.mark.parametrize(
    ("space", "reward", "best"),
    [
        (spaces.Discrete(5, start=-2), lambda action: -abs(action - 1), 0),
        (spaces.Discrete(1000), lambda action: -abs(action - 700), -8),
        (spaces.MultiBinary(3), lambda action: action @ [1, -1, 1] - 2, 0),
        (box(0, 10), lambda action: -abs(action[0] - 3.3), -0.1),
        (MIXED, lambda action: -abs(action["speed"][0] - 7) - abs(action["gear"] - 2), -0.2),
    ],
)
def test_playing_finds_the_best_action(space, reward, best):
    found = tfq.evaluate("constant", Spaces(box(), space, reward), episodes=2)
    assert found.mean_return / found.mean_length >= best
    assert found.name.startswith("constant (always ")


def test_it_is_a_source_like_any_other():
    assert tfq.evaluate("constant", Masked("info"), against="random", episodes=50).difference_ci95[0] > 0
    recorded = tfq.record("constant", Masked("info"), out="log.parquet", episodes=3)
    assert set(pd.read_parquet(recorded.path).probability.dropna()) == {1}
    with tfq.load("constant", env=Masked("info"), log="decisions") as policy:
        observation = Masked("info").reset(seed=0)[0]
        assert [policy.act(observation, action_mask=mask) for mask in ([1, 0, 0, 1], [1, 1, 0, 0])] == [3, 1]
    assert tfq.compare("random", "constant", env=Masked("info")).pairs[0].verdict == "worse"
    with pytest.raises(tfq.UsageError, match="env="):
        tfq.load("constant").act([0])


def test_every_estimate_shows_the_best_constant_action():
    table = noise("numbers", 0, gain=1.0)
    table.to_csv("log.csv", index=False)
    with open("columns.yaml", "w") as file:
        json.dump(columns_of(table), file)
    flags = "--data=log.csv", "--columns=columns.yaml"
    constant = json.loads(cli("evaluate", "random", *flags, "--json").stdout)["constant"]
    assert (constant["action"], constant["trusted"]) == ("b", True)
    assert (constant["estimate"], constant["difference"]) == pytest.approx((2 / 3, -1 / 3), abs=0.08)
    assert json.loads(cli("evaluate", "constant", *flags, "--json").stdout)["estimate"] == constant["estimate"]
    assert "constant      always 'b'" in cli("evaluate", "random", *flags).stdout


def test_a_log_shows_the_best_price():
    price = np.random.default_rng(0).uniform(10, 50, 4000)
    table = pd.DataFrame({"x": 1, "price": price, "p": 1 / 40, "r": -abs(price - 22)})
    columns = {"observation": {"x": "number"}, "action": {"price": [10, 50]}, "reward": "r", "probability": "p"}
    assert tfq.evaluate("random", data=table, columns=columns).constant["action"] == pytest.approx(22)


def test_the_luckiest_of_many_equal_actions_is_not_clearly_better():
    columns = {"observation": {"x": "number"}, "action": {"a": "category"}, "reward": "r", "probability": "p"}
    uppers = []
    for random in map(np.random.default_rng, range(20)):
        table = pd.DataFrame({"x": 1, "a": random.integers(30, size=3000), "p": 1 / 30, "r": random.normal(size=3000)})
        uppers.append(tfq.evaluate("random", data=table, columns=columns).constant["difference_ci95"][1])
    assert sum(each < 0 for each in uppers) <= 1
