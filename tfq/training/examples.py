"""A few real observations from along the run, on which exports are verified."""

from collections import deque
from typing import Any

import numpy as np

from tfq.core.observations import Observation
from tfq.training.listener import Listener
from tfq.training.logbook import Logbook
from tfq.training.source import Source

_KEPT = 16


class Examples(Listener):
    """Takes one for each report."""

    def __init__(self, source: Source, logbook: Logbook, saved: Observation | None) -> None:
        self._source, self._logbook = source, logbook
        self._kept: deque[Observation] = deque(maxlen=_KEPT)
        self._take()
        if saved:
            self._kept.extend(dict(zip(saved, row, strict=True)) for row in zip(*saved.values(), strict=True))

    def before_round(self) -> None:
        if self._logbook.is_due:
            self._take()

    def _take(self) -> None:
        if observation := self._source.playing_observation():
            self._kept.append(observation)

    def state(self) -> dict[str, Any]:
        return {"observations": {name: np.array([each[name] for each in self._kept]) for name in self._kept[0]}}
