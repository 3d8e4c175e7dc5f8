"""The logged rows that a run's policy has learned from: those of its own log, and those that its parent had."""

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.leakage.learned_rows import LearnedRows, from_bytes, to_bytes
from tfq.datasets.leakage.marks import LogMarks
from tfq.runs.state import LineageState


def stored_rows(state: LineageState) -> bytes | None:
    return None if (stored := state["learned_rows"]) is None else stored.tobytes()


class Lineage:
    def __init__(self, log: Dataset | None, held_out: float) -> None:
        self._log, self._held_out = log, held_out
        self._content: bytes | None = None
        self._inherited: list[LearnedRows] = []
        self._marks: LogMarks | None = None

    def inherit(self, learned_rows: bytes | None, marks: LogMarks | None) -> None:
        """`marks` are all that a parent from tfq 0.1 knows."""
        self._inherited = from_bytes(learned_rows, "The parent's list of learned rows") if learned_rows else []
        self._content, self._marks = None, marks

    def to_bytes(self) -> bytes | None:
        """The log is hashed at the first call, which a resumed run is spared."""
        if self._content is None and (self._log or self._inherited):
            own = [LearnedRows.of(self._log, self._held_out)] if self._log else []
            self._content = to_bytes(self._inherited + own)
        return self._content

    def state(self) -> LineageState:
        content = self.to_bytes()
        return {"learned_rows": np.frombuffer(content, np.uint8) if content else None, "learned_from": self._marks}

    def restore(self, state: LineageState) -> None:
        self._content = stored_rows(state)
        # Without learned rows, the marks are of this run's own log, which is at hand.
        self._marks = None if self._content is None and self._log else state["learned_from"]
