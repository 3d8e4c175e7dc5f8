"""The automatic choice on the lost-sales problem (Zipkin 2008), beside its optimum by value iteration.

python tools/lost_sales.py [--time 2m] 2:4 4:39    # each case is a lead time and the cost of a lost sale
"""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import stats

import tfq

DEMAND, ORDERS, MOST_STOCK, STEPS = 5, 16, 40, 200
Policy = Callable[[np.ndarray], np.ndarray]


class LostSales(gym.Env):
    """It sees the stock and the orders that are under way. Holding a unit for a step costs 1."""

    action_space = gym.spaces.Discrete(ORDERS)

    def __init__(self, lead_time: int, penalty: float) -> None:
        self.observation_space = gym.spaces.Box(0, np.inf, (lead_time,))
        self._lead_time, self._penalty = lead_time, penalty

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state, self._demands = [DEMAND] * self._lead_time, self.np_random.poisson(DEMAND, STEPS).tolist()
        return np.array(self._state, np.float32), {}

    def step(self, order: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        stock, arriving, *later = self._state
        left = stock - self._demands.pop()
        self._state = [max(left, 0) + arriving, *later, int(order)]
        return np.array(self._state, np.float32), min(-left, self._penalty * left), False, not self._demands, {}


def optimum(lead_time: int, penalty: float) -> Policy:
    stock, demand = np.arange(MOST_STOCK + 1), np.arange(60)
    chances, left = stats.poisson.pmf(demand, DEMAND), stock[:, None] - demand
    cost = (np.maximum(left, -penalty * left) @ chances).reshape(-1, *[1] * (lead_time - 1))
    leaves = np.array([np.bincount(row.clip(0), chances, len(stock)) for row in left])
    after = np.minimum(stock[:, None] + np.arange(ORDERS), MOST_STOCK)
    values = np.zeros((len(stock), *[ORDERS] * (lead_time - 1)))
    for _ in range(60):
        later = np.tensordot(leaves, values[after], 1)
        values = cost + later.min(-1)
    best = later.argmin(-1)
    return lambda state: best[(state[:, 0].clip(0, MOST_STOCK), *state[:, 1:].T)]


def mean_cost(policy: Policy, lead_time: int, penalty: float) -> float:
    """Every policy meets the same demands, 1,000 steps in each of 1,000 shops."""
    state, total = np.full((1000, lead_time), DEMAND), 0.0
    for demand in np.random.default_rng(2027).poisson(DEMAND, (1000, len(state))):
        left = state[:, 0] - demand
        total += np.maximum(left, -penalty * left).mean() / 1000
        state = np.column_stack([left.clip(0) + state[:, 1], state[:, 2:], policy(state)])
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["2:4", "2:39", "4:4", "4:39"])
    parser.add_argument("--time", default="2m")
    arguments = parser.parse_args()
    for case in arguments.cases:
        lead_time, penalty = map(int, case.split(":"))
        with tempfile.TemporaryDirectory() as out:
            kwargs = {"lead_time": lead_time, "penalty": penalty}
            run = tfq.train(env="lost_sales:LostSales", env_kwargs=kwargs, time=arguments.time, out=out)
            print(run.summary)
            with tfq.load(run) as policy:
                ours = mean_cost(policy.act_batch, lead_time, penalty)
        best = mean_cost(optimum(lead_time, penalty), lead_time, penalty)
        print(f"{case}: a step costs {ours:.3f}, which is {ours / best - 1:.1%} above the optimum's {best:.3f}")


if __name__ == "__main__":
    main()
