"""An invented shop that makes each customer two offers, and the client that asks a server which.

python offers.py http://127.0.0.1:8501/v1/models/policy    # serves 10,000 customers, and writes outcomes.csv
"""

import csv
import sys
from typing import Any

import gymnasium as gym
import numpy as np
import requests

COSTS = 0.0, 2.0, 4.0


class Offers(gym.Env):
    """It sees the balance and the visit. An offer pays if it suits the balance, and what suits has changed."""

    observation_space = gym.spaces.Box(np.zeros(2, np.float32), np.array([100, 2], np.float32))
    action_space = gym.spaces.Discrete(len(COSTS))

    def __init__(self, year: int = 2026) -> None:
        self.suits_the_rich = 1 if year < 2026 else 2

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.balance, self.visit = self.np_random.uniform(0, 100), 0
        return np.array([self.balance, self.visit], np.float32), {}

    def step(self, offer: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        is_taken = offer == (self.suits_the_rich if self.balance > 50 else 0)
        margin = 10 * is_taken - COSTS[offer] + self.np_random.normal()
        self.balance, self.visit = self.np_random.uniform(0, 100), self.visit + 1
        return np.array([self.balance, self.visit], np.float32), margin, self.visit == 2, False, {"cost": COSTS[offer]}


def serve_customers(url: str, days: int = 20, each_day: int = 500) -> None:
    with open("outcomes.csv", "w", newline="") as file:
        outcomes = csv.writer(file)
        outcomes.writerow(["id", "reward", "episode", "terminated"])
        for day in range(days):
            shops = {day * each_day + number: Offers() for number in range(each_day)}
            seen = [shop.reset(seed=customer)[0] for customer, shop in shops.items()]
            for _ in range(2):
                body = {"signature_name": "sample", "instances": np.array(seen).tolist()}
                reply = requests.post(f"{url}:predict", json=body, timeout=10)
                for row, (customer, answer) in enumerate(zip(shops, reply.json()["predictions"], strict=True)):
                    seen[row], reward, is_over, _, _ = shops[customer].step(answer["action"])
                    outcomes.writerow([f"{reply.headers['X-Request-Id']}/{row}", reward, customer, is_over])


if __name__ == "__main__":
    serve_customers(sys.argv[1])
