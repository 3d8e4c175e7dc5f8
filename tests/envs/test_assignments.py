"""What a script changes in an environment's module reaches the processes that play it, or is refused."""

import importlib
import sys
import threading
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import episodes_of, small

import tfq

SHOP = """
import os
import gymnasium as gym
import numpy as np

PRICE = 1
COSTS = {"rent": 0}
BONUS = None
TAX = 0
DATABASE = None
PROCESS = os.getpid()
started_in = None


def set_tax(tax):
    global TAX
    TAX = tax


set_tax(0)


def tip():
    return 0


class Shop(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)
    fee = 0

    def __init__(self, costs=COSTS):
        global started_in, BONUS
        if BONUS is None:
            BONUS = np.zeros(2)
        started_in = started_in or os.getpid()
        assert started_in == PROCESS == os.getpid()
        self.costs = costs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        import season

        reward = PRICE + self.costs["rent"] + BONUS.sum() + TAX + self.fee + tip() + season.SUN
        return np.zeros(1, np.float32), reward, True, False, {}
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    Path("corner_shop.py").write_text(SHOP)
    Path("season.py").write_text("SUN = 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("season")
    yield importlib.import_module("corner_shop")
    del sys.modules["corner_shop"], sys.modules["season"]


def reward_in_a_worker(env):
    with closing(tfq.make_envs(env, 1, vec_env="subprocess")) as envs:
        envs.step(np.zeros(1, int), {0: 0})
        return envs.step(np.zeros(1, int), {})[1][0]


def test_every_kind_of_change_arrives_and_what_belongs_to_a_process_stays(shop):
    shop.Shop()
    shop.PRICE = 2
    shop.COSTS["rent"] = 10
    shop.BONUS[0] = 100
    shop.set_tax(1_000)
    shop.Shop.fee = 10_000
    shop.tip = lambda: 100_000
    sys.modules["season"].SUN = 1_000_000
    assert reward_in_a_worker("corner_shop:Shop") == 1_111_112


def test_it_arrives_however_the_environment_is_given(shop, monkeypatch):
    class Branch(shop.Shop):
        pass

    monkeypatch.setitem(gym.registry, "Corner-v0", gym.envs.registration.EnvSpec("Corner-v0", "corner_shop:Shop"))
    shop.PRICE = 5
    ways = ["Corner-v0", shop.Shop(), Branch]
    assert list(map(reward_in_a_worker, ways)) == [5] * len(ways)


def test_a_change_to_an_installed_environment_arrives(monkeypatch):
    monkeypatch.setattr("gymnasium.envs.classic_control.cartpole.CartPoleEnv.step", lambda *_: ([0] * 4, 7, 0, 0, {}))
    assert reward_in_a_worker("CartPole-v1") == 7


def test_seeds_and_their_own_workers_train_on_the_changed_environment(shop, forked_workers):
    shop.PRICE = 5
    group = tfq.train("a2c", shop.Shop, seeds=[0], **small("a2c", n_envs=1, vec_env="subprocess"))
    assert {float(reward) for reward, _ in episodes_of(group.runs[0].path)} == {5}


def test_trials_train_on_the_changed_environment(shop, forked_workers):
    shop.PRICE = 5
    plan = {"trials": 1, "finalists": 1, "final_seeds": 1, "out": "study"}
    tfq.tune("a2c", "corner_shop:Shop", **plan, **small("a2c", eval_freq=32, eval_episodes=1))
    assert Path("study/trials.csv").read_text().splitlines()[1].startswith("0,complete,5.0,")


def test_a_value_that_cannot_be_sent_is_refused_by_name(shop):
    shop.DATABASE = threading.Lock()
    with pytest.raises(tfq.UsageError, match=r"corner_shop\.DATABASE was changed after its import"):
        tfq.train("a2c", "corner_shop:Shop", seeds=[0], out="group", **small("a2c"))
    assert not Path("group").exists()


def test_a_file_that_was_edited_after_its_import_is_refused_until_it_is_reloaded(shop):
    Path("corner_shop.py").write_text(SHOP.replace("return 0", "return 20"))
    with pytest.raises(tfq.UsageError, match=r"corner_shop\.tip is not what .* holds"):
        reward_in_a_worker("corner_shop:Shop")
    importlib.reload(shop)
    assert reward_in_a_worker("corner_shop:Shop") == 21
