"""The episodes in progress: their returns, their seeds, and the actions that would bring them back."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NotRequired, TypedDict

import numpy as np

from tfq.envs.checked_env import OpenEpisode
from tfq.envs.infos import SUCCESS, SUCCESS_KEYS, Infos, has_any, info_numbers, some_infos, successes_in
from tfq.spaces.rollout import Episode
from tfq.utils.seeding import Stream, episode_seed, generator

# Bounds memory in an environment that never ends. A longer episode is cut short on resuming.
LONGEST_REPLAY = 50_000
SUMMARIES = ("last", "sum", "mean", "max")


def key_and_summary(argument: str) -> tuple[str, str]:
    """Splits `KEY` or `KEY:sum`."""
    key, _, summary = argument.rpartition(":")
    return (key, summary) if key and summary in SUMMARIES else (argument, "last")


class OpenEpisodesState(TypedDict):
    streams: list[Mapping[str, Any]]
    recent_actions: np.ndarray
    seeds: list[int]
    shared: NotRequired[list[int]]
    returns: list[float]
    lengths: list[int]


class OpenEpisodes:
    def __init__(self, n_envs: int, seed: int, info_keys: Sequence[str], episodes_for_a_seed: int = 1) -> None:
        self._episodes_for_a_seed = episodes_for_a_seed
        # The seeds that the next episodes share with an earlier one.
        self._shared: list[int] = []
        self._streams = [generator(seed, Stream.TRAINING, index) for index in range(n_envs)]
        self._info_keys = tuple(info_keys)
        self._recent_actions: deque[np.ndarray] = deque(maxlen=LONGEST_REPLAY)
        self.seeds = [0] * n_envs
        self.returns = np.zeros(n_envs)
        # The rows so far, and their number when each episode began.
        self._rows, self._began = 0, np.zeros(n_envs, int)

    @property
    def lengths(self) -> np.ndarray:
        return self._rows - self._began

    def draw_seed(self, index: int) -> int:
        """Draws the seed of an environment's next episode."""
        if not self._shared:
            self._shared = [episode_seed(self._streams[index], Stream.TRAINING)] * self._episodes_for_a_seed
        self.seeds[index] = self._shared.pop()
        return self.seeds[index]

    def record(self, action: np.ndarray, rewards: Sequence[float] | np.ndarray) -> None:
        self._recent_actions.append(action)
        self.returns += rewards
        self._rows += 1

    def begin(self, indices: Sequence[int]) -> None:
        self.returns[indices], self._began[indices] = 0.0, self._rows
        for _ in range(len(self._recent_actions) - (self._rows - self._began.min())):
            self._recent_actions.popleft()

    def finish(self, indices: Sequence[int], step: int, infos: Infos) -> list[Episode]:
        """`infos` are those of all environments."""
        ended = np.array(indices)
        last = some_infos(infos, ended)
        numbers: list[dict[str, float]] = [{} for _ in indices]
        if has_any(last, (*self._info_keys, *SUCCESS_KEYS)):
            columns = {key: info_numbers(last, key) for key in self._info_keys} | {SUCCESS: successes_in(last)}
            for key, column in columns.items():
                for row in np.flatnonzero(np.isfinite(column)).tolist():
                    numbers[row][key] = column.item(row)
        return list(map(Episode, self.returns[ended].tolist(), self.lengths[ended].tolist(), repeat(step), numbers))

    def replayable(self, indices: Sequence[int]) -> dict[int, OpenEpisode]:
        """These environments' open episodes, but for those whose beginning is forgotten."""
        rows, lengths = np.array(self._recent_actions), self.lengths
        return {
            index: (self.seeds[index], rows[len(rows) - lengths[index] :, index] if len(rows) else rows)
            for index in indices
            if lengths[index] <= len(rows)
        }

    def state(self) -> OpenEpisodesState:
        return {
            "streams": [stream.bit_generator.state for stream in self._streams],
            "recent_actions": np.array(self._recent_actions),
            "seeds": self.seeds,
            "shared": list(self._shared),
            "returns": self.returns.tolist(),
            "lengths": self.lengths.tolist(),
        }

    def restore(self, state: OpenEpisodesState) -> None:
        for stream, saved in zip(self._streams, state["streams"], strict=True):
            stream.bit_generator.state = saved
        self._recent_actions = deque(state["recent_actions"], maxlen=LONGEST_REPLAY)
        self.seeds = list(state["seeds"])
        self._shared = list(state.get("shared", ()))
        self.returns = np.array(state["returns"], float)
        self._rows, self._began = 0, -np.array(state["lengths"])
