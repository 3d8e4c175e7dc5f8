"""The returns of mirrored pairs of episodes, kept until there are enough for an update."""

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np

from tfq.replay.memory import Score, Segment
from tfq.replay.reward_scale import RewardScale
from tfq.spaces.rollout import Rollout

MEMBER = "member"
"""Among a rollout's extras: the number of each row's episode, and the place of its perturbation in the noise table."""

_ROWS = 32


class Pairs(NamedTuple):
    place: np.ndarray  # [pairs], in the noise table
    gain: np.ndarray  # [pairs], the return with the perturbation less that with its mirror image


class PairState(TypedDict):
    open: np.ndarray
    waiting: list[list[float]]
    complete: list[list[float]]


class PairMemory:
    draws_ahead = True

    def __init__(self, n_envs: int, pairs: int) -> None:
        self.reward_scale = RewardScale(False, 0.0, n_envs)
        self._pairs = pairs
        self._open = np.zeros(n_envs)
        self._waiting: dict[int, float] = {}  # the signed return of each pair's first episode to end
        self._complete: list[list[float]] = []

    def segment(self, step: int) -> Segment:
        return Segment(_ROWS)

    def add(self, rollout: Rollout, step: int, score: Score) -> Iterator[int]:
        totals = self._open + np.cumsum(np.where(rollout.real, rollout.reward, 0), 0, dtype=float)
        counted = np.zeros_like(self._open)
        # An episode is over on the row before its final observation, which may lie in the next rollout.
        for row, column in np.argwhere(~rollout.real).tolist():
            number, place = rollout.extras[MEMBER][row, column].tolist()
            self._finish(number, place, totals[row, column] - counted[column])
            counted[column] = totals[row, column]
        self._open = totals[-1] - counted
        while len(self._complete) >= self._pairs:
            self._drawn, self._complete = self._complete[: self._pairs], self._complete[self._pairs :]
            yield step

    def _finish(self, number: int, place: int, total: float) -> None:
        pair, is_mirrored = divmod(number, 2)
        signed = -total if is_mirrored else total
        if pair in self._waiting:
            self._complete.append([place, signed + self._waiting.pop(pair)])
        else:
            self._waiting[pair] = signed

    def draw(self) -> Pairs:
        place, gain = np.transpose(self._drawn)
        # Scaled here, in float64, so that returns of any size arrive near 1.
        return Pairs(place.astype(np.int32), (gain / (np.sqrt(np.mean(gain**2)) or 1)).astype(np.float32))

    def feed_back(self, errors: np.ndarray) -> None:
        """A pair is used once."""

    def summaries(self) -> dict[str, float]:
        return {}

    def state(self) -> PairState:
        waiting = [[pair, total] for pair, total in self._waiting.items()]
        return PairState(open=self._open, waiting=waiting, complete=list(self._complete))

    def restore(self, state: PairState) -> None:
        self._open = state["open"]
        self._waiting = {int(pair): total for pair, total in state["waiting"]}
        self._complete = list(state["complete"])
