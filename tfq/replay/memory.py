"""What the loop asks of a memory, which decides when to learn and from what."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfq.replay.batches import Batch
from tfq.replay.reward_scale import RewardScale
from tfq.spaces.rollout import Rollout

Score = Callable[[Batch], np.ndarray]
"""The TD errors of a batch, under the learner's present weights."""

# Gathered, joined, packed and unpacked.
COPIES_OF_A_BLOCK = 4


class Segment(NamedTuple):
    """The next stretch of play. It ends after `rows` rows, or at the step `until_step`."""

    rows: int | None = None
    until_step: int | None = None
    lag: int = 0  # how many segments the weights that play it may be behind the learner's
    is_scored: bool = False  # whether a remote actor should add TD errors


class Memory(Protocol):
    reward_scale: RewardScale
    draws_ahead: bool
    """Whether it can add and draw while a block still runs, without that block's errors or weights."""

    def segment(self, step: int) -> Segment: ...

    def add(self, rollout: Rollout, step: int, score: Score) -> Iterator[int]:
        """Stores a segment that ends at `step`. For each block that is then due, it yields the step of its clock."""

    def draw(self) -> Any:
        """The experience for a block, which is all the updates of one compiled call. Its shapes never change."""

    def feed_back(self, errors: np.ndarray) -> None:
        """Takes the errors of the last block, `[updates, batch]`."""

    def summaries(self) -> dict[str, float]: ...

    def state(self) -> Mapping[str, Any]:
        """Returns what a checkpoint keeps of it, under keys of its own. `restore` gets that back."""

    def restore(self, state: Any) -> None: ...


class RowSizes(NamedTuple):
    """Bytes for one row."""

    observation: int
    frame: int  # of the observation without its stack
    rest: int  # the choice, the reward and the flags
    columns: int  # the numbers that it passes through in the network, which take 4 bytes each

    def batch(self, size: int | None, rows: int) -> "Need":
        # Forward and backward, online and target.
        return Need(f"batch_size={size}, with {self.columns:,} columns in the network,", rows * 4 * self.columns * 4)


class Need(NamedTuple):
    what: str
    size: float
    # Given the bytes that are left for it, a sentence of advice.
    remedy: Callable[[float], str] = lambda room: ""
