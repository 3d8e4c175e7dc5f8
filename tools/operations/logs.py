"""Mediocre rules for the suite's problems, and the tables that they leave when they explore a little."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from operations.task import Rule, State, Task

# What somebody might write down in a minute, from the columns of the observation.
RULES: dict[str, Callable[[np.ndarray], Any]] = {
    "Reorder": lambda x: np.maximum(7 - x[0], 0),
    "LostSales": lambda x: np.clip(22 - x[0] - x[1], 0, 15),
    "Seats": lambda x: x[1] > 130,
    "Markdown": lambda x: 30 + x[1],
    "Battery": lambda x: 0.4 * (x[1] < -1) - 0.4 * (x[1] > 1),
    "Maintenance": lambda x: 2 * (x[0] > 14),
    "Dosing": lambda x: 120 + 200 * x[0],
    "Boiler": lambda x: 0.45 - 0.04 * x[0],
    "Staffing": lambda x: np.clip(np.clip(3 + x[0], x[1] - 2, x[1] + 2), 0, 8),
    "HouseSale": lambda x: x[0] > 325_000,
    "BloodBank": lambda x: x[1] + 3,
    "Dispatch": lambda x: np.where(x[:3].min(0) < 6, x[:3].argmin(0), 3),
    "Bidding": lambda x: 70 + 0 * x[0],
    "TwoTanks": lambda x: np.stack([-(x[0] - 5000) / 100, 0 * x[0]], 1),
    "Fishery": lambda x: 0.06 * x[0],
    "Project": lambda x: np.where(x[1] > 0.8, 0, 2),
    "Irrigation": lambda x: 12.0 * (x[0] < 35),
}


def rule_of(task: Task) -> Rule:
    def rule(time: int, state: State, observation: np.ndarray) -> np.ndarray:
        action, space = np.asarray(RULES[type(task).__name__](observation.T), float), task.action_space
        return action.clip(space.low, space.high) if isinstance(space, gym.spaces.Box) else action.astype(int)

    return rule


def inputs_of(observation: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{index}": column for index, column in enumerate(observation.T)}


def table_of(task: Task, rows: int, epsilon: float, seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns whole episodes of about `rows` rows, and their columns file. `epsilon` of the actions are random."""
    random, rule, space = np.random.default_rng(seed), rule_of(task), task.action_space
    parts: list[pd.DataFrame] = []
    while sum(map(len, parts)) < rows:
        parts.append(_episodes(task, rule, 1 + rows // task.horizon, epsilon, random).assign(part=len(parts)))
    table = pd.concat(parts).sort_values(["part", "episode", "time"], ignore_index=True)
    table["episode"] = (table.time == 0).cumsum()
    table = table[table.episode <= table.episode[rows - 1]]
    if isinstance(space, gym.spaces.Box):
        action: Any = {f"a{k}": [float(space.low[k]), float(space.high[k])] for k in range(space.shape[0])}
    else:
        action = {"a0": "category"}
    observed = dict.fromkeys(table.filter(regex=r"^x\d").columns, "number")
    columns = {"episode": "episode", "order": "time", "observation": observed, "action": action, "reward": "reward"}
    columns |= {"terminated": "done", "probability": "probability"}
    return table, columns | ({"mask": [f"legal{k}" for k in np.unique(table.a0)]} if task.legal else {})


def _episodes(task: Task, rule: Rule, count: int, epsilon: float, random: np.random.Generator) -> pd.DataFrame:
    state, is_open, frames = tuple(np.transpose([task.start(random) for _ in range(count)])), np.ones(count, bool), []
    space = task.action_space
    for time in range(task.horizon):
        useless = random.standard_normal((task.useless_inputs, count))
        seen = np.stack(np.broadcast_arrays(*task.observe(time, state), *useless, is_open)[:-1], 1).astype(np.float32)
        own, explores, columns = rule(time, state, seen), random.random(count) < epsilon, inputs_of(seen)
        if isinstance(space, gym.spaces.Box):
            drawn = random.uniform(space.low, space.high, (count, *space.shape))
            action = np.where(explores[:, None], drawn, own.reshape(drawn.shape))
            # As `tfq record` writes it: a density for a random action.
            probability = np.where(explores, epsilon / np.prod(space.high - space.low), 1 - epsilon)
        else:
            legal = task.legal(state) if task.legal else np.ones((count, len(task.options)), bool)
            action = np.where(explores, (random.random(legal.shape) * legal).argmax(1), own)[:, None]
            probability = (1 - epsilon) * (action[:, 0] == own) + epsilon / legal.sum(1)
            columns |= {f"legal{k}": each for k, each in enumerate(legal.T)} if task.legal else {}
        luck = [random.choice(values, count, p=chances) for values, chances in task.luck]
        after, reward, has_ended = task.move(time, state, action.T if action.shape[1] > 1 else action[:, 0], *luck)
        done = np.broadcast_to(has_ended | (task.ends_for_good and time == task.horizon - 1), count)
        columns |= {f"a{k}": each for k, each in enumerate(action.T)} | {"probability": probability}
        frames.append(
            pd.DataFrame(columns | {"episode": range(count), "time": time, "reward": reward, "done": done})[is_open]
        )
        is_open = is_open & ~done
        state = tuple(np.where(is_open, new, old) for new, old in zip(after, state, strict=True))
    return pd.concat(frames)
