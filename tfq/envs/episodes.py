"""The episodes in progress: their returns, their seeds, and the actions that would bring them back."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any, TypedDict

import numpy as np

from tfq.envs.checked_env import OpenEpisode
from tfq.spaces.rollout import Episode
from tfq.utils.seeding import Stream, episode_seed, generator

SUCCESS = "is_success"
SUCCESS_KEYS = (SUCCESS, "success")
# Bounds memory in an environment that never ends. A longer episode is cut short on resuming.
LONGEST_REPLAY = 50_000
SUMMARIES: dict[str, Callable[[list[float]], Any]] = {"last": itemgetter(-1), "sum": sum, "mean": fmean, "max": max}


def key_and_summary(argument: str) -> tuple[str, str]:
    """Splits `KEY` or `KEY:sum`."""
    key, _, summary = argument.rpartition(":")
    return (key, summary) if key and summary in SUMMARIES else (argument, "last")


def info_number(info: Mapping[str, Any], key: str) -> float:
    try:
        return float(np.asarray(info.get(key, math.nan)).item())
    except (TypeError, ValueError):
        return math.nan


def success_in(info: Mapping[str, Any]) -> float:
    """Returns NaN if the info does not say."""
    return next((info_number(info, key) for key in SUCCESS_KEYS if key in info), math.nan)


class OpenEpisodesState(TypedDict):
    streams: list[Mapping[str, Any]]
    recent_actions: np.ndarray
    seeds: list[int]
    returns: list[float]
    lengths: list[int]


class OpenEpisodes:
    def __init__(self, n_envs: int, seed: int, info_keys: Sequence[str]) -> None:
        self._streams = [generator(seed, Stream.TRAINING, index) for index in range(n_envs)]
        self._info_keys = tuple(info_keys)
        self._recent_actions: deque[np.ndarray] = deque(maxlen=LONGEST_REPLAY)
        self.seeds = [0] * n_envs
        self.returns = [0.0] * n_envs
        self.lengths = [0] * n_envs

    def begin(self, index: int) -> int:
        """Draws the seed of an environment's next episode."""
        self.seeds[index] = episode_seed(self._streams[index], Stream.TRAINING)
        self.returns[index], self.lengths[index] = 0.0, 0
        return self.seeds[index]

    def record(self, action: np.ndarray, rewards: Sequence[float], resetting: Sequence[int]) -> None:
        self._recent_actions.append(action)
        returns, lengths = self.returns, self.lengths
        for index, reward in enumerate(rewards):
            returns[index] += reward
            lengths[index] += 1
        if resetting:
            for index in resetting:
                returns[index], lengths[index] = 0.0, 0
            for _ in range(len(self._recent_actions) - max(lengths)):
                self._recent_actions.popleft()

    def finish(self, index: int, step: int, info: Mapping[str, Any]) -> Episode:
        numbers = {key: info_number(info, key) for key in self._info_keys if key in info}
        numbers[SUCCESS] = success_in(info)
        finite = {key: number for key, number in numbers.items() if math.isfinite(number)}
        return Episode(self.returns[index], self.lengths[index], step, finite)

    def replayable(self, indices: Sequence[int]) -> dict[int, OpenEpisode]:
        """These environments' open episodes, but for those whose beginning is forgotten."""
        rows = np.array(self._recent_actions)
        return {
            index: (self.seeds[index], rows[len(rows) - self.lengths[index] :, index] if len(rows) else rows)
            for index in indices
            if self.lengths[index] <= len(rows)
        }

    def state(self) -> OpenEpisodesState:
        return {
            "streams": [stream.bit_generator.state for stream in self._streams],
            "recent_actions": np.array(self._recent_actions),
            "seeds": self.seeds,
            "returns": self.returns,
            "lengths": self.lengths,
        }

    def restore(self, state: OpenEpisodesState) -> None:
        for stream, saved in zip(self._streams, state["streams"], strict=True):
            stream.bit_generator.state = saved
        self._recent_actions = deque(state["recent_actions"], maxlen=LONGEST_REPLAY)
        self.seeds = list(state["seeds"])
        self.returns = list(state["returns"])
        self.lengths = list(state["lengths"])
