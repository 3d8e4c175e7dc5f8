"""Collecting from copies that begin their next episode in the step that ends the last.

A rollout has a row for each final observation, on which its copy makes no step. Such a batch cannot make one copy wait.
So that copy's column gets an extra row, and its later steps queue up until the other columns have as many.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tfq.envs.batched.observer import overlaid
from tfq.envs.collector import CollectorState, PendingRow, QueueState, RolloutCollector
from tfq.spaces.observations import Observation

# It bounds memory, and how old a step can be when it is learned from.
LONGEST_QUEUE = 32
_CAPACITY = LONGEST_QUEUE + 2


class RowQueue:
    """A queue of rows for each column. All are read together."""

    def __init__(self, ring: PendingRow, lengths: np.ndarray) -> None:
        self._ring, self._head, self.lengths = ring, 0, lengths

    @classmethod
    def for_rows_like(cls, row: PendingRow) -> Self:
        ring = _mapped(lambda values: np.zeros((_CAPACITY, *values.shape), values.dtype), row)
        return cls(ring, np.zeros(len(row.real), int))

    def put(self, row: PendingRow, columns: np.ndarray) -> None:
        places = (self._head + self.lengths[columns]) % _CAPACITY

        def write(values: np.ndarray, ring: np.ndarray) -> None:
            ring[places, columns] = values[columns]

        _mapped(write, row, self._ring)
        self.lengths[columns] += 1

    def first(self) -> PendingRow:
        return _mapped(lambda ring: ring[self._head].copy(), self._ring)

    def pop(self) -> PendingRow:
        row = self.first()
        self._head, self.lengths = (self._head + 1) % _CAPACITY, self.lengths - 1
        return row

    def state(self) -> QueueState:
        from_head = _mapped(lambda ring: np.roll(ring, -self._head, 0), self._ring)
        return {"rows": from_head._asdict(), "lengths": self.lengths.copy()}

    @classmethod
    def restored(cls, state: QueueState) -> Self:
        return cls(_mapped(np.array, PendingRow(**state["rows"])), np.array(state["lengths"]))


def _mapped(function: Callable[..., Any], *rows: PendingRow) -> PendingRow:
    """Applies a function to each array of the first row, together with the same array of the others."""

    def of_field(first: Any, *others: Any) -> Any:
        if isinstance(first, dict):
            return {name: function(values, *(each[name] for each in others)) for name, values in first.items()}
        return function(first, *others)

    return PendingRow._make(map(of_field, *rows))


class RestartingCollector(RolloutCollector):
    def reset(self) -> None:
        self._queue: RowQueue | None = None
        super().reset()

    def _add_row(self) -> None:
        while not (self._queue and (self._queue.lengths.all() or self._queue.lengths.max() >= LONGEST_QUEUE)):
            self._play()
        # The learner sees a truncation in a column that is this far behind.
        if not self._queue.lengths.all():
            self._queue.put(self._idle_row(), np.flatnonzero(self._queue.lengths == 0))
        self._rows.append(row := self._queue.pop())
        self.step += int(row.real.sum())

    def _play(self) -> None:
        observation, info = self._observation, self._info
        outputs, (_, reward, terminated, truncated, infos) = self._act_and_step()
        row = PendingRow(observation, info, outputs, reward, terminated, truncated, self._everybody)
        self._queue = self._queue or RowQueue.for_rows_like(row)
        self._queue.put(row, np.arange(self._envs.n_envs))
        self._open.record(outputs["action"], reward)
        if self._final:
            self._finished += self._open.finish(self._final, self.step, infos)
            self._restart()

    def _restart(self) -> None:
        if queue := self._queue:
            columns, row, usual = np.array(self._final), self._idle_row(), queue.lengths.mean()
            # Between two episodes, a column catches up with the others at no cost to either.
            while len(columns):
                queue.put(row, columns)
                columns = columns[queue.lengths[columns] < usual]
        self._open.begin(self._final)
        self._step_envs(np.zeros(self._action_shape))

    def _idle_row(self) -> PendingRow:
        """It holds the present observations. The policy's outputs mean nothing there, so the queue keeps old ones."""
        nobody = self._nobody
        return PendingRow(self._observation, self._info, {}, np.zeros(len(nobody)), nobody, nobody, nobody)

    def _latest(self) -> tuple[Observation, dict[str, np.ndarray]]:
        assert self._queue
        row, is_queued = self._queue.first(), self._queue.lengths > 0
        return overlaid(self._observation, row.observation, is_queued), overlaid(self._info, row.info, is_queued)

    def state(self) -> CollectorState:
        state = super().state()
        if self._queue:
            state["queue"] = self._queue.state()
        return state

    def restore(self, state: CollectorState) -> None:
        self._queue = RowQueue.restored(state["queue"]) if "queue" in state else None
        super().restore(state)

    def replay(self) -> None:
        super().replay()
        if self._final:
            self._restart()
