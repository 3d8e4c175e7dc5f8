"""When a checkpoint is written, and what goes into it."""

import time
from collections import deque

import numpy as np

from tfq.config.settings import Settings
from tfq.runs.checkpoints import save_checkpoint, settings_fingerprint
from tfq.runs.folder import RunFolder
from tfq.runs.state import (
    Checkpoint,
)
from tfq.spaces.observations import Observation
from tfq.training.callbacks.base import Callback
from tfq.training.callbacks.best_policy import BestPolicyCallback
from tfq.training.callbacks.logger import MetricsLogger
from tfq.training.loop import Loop
from tfq.training.sources import Source

# A slow environment can take hours to reach `checkpoint_freq`.
_SECONDS_BETWEEN_SAVES = 300

_KEPT = 16


class CheckpointCallback(Callback):
    """Saves the loop and the other callbacks, every `checkpoint_freq` steps or every few minutes."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        loop: Loop,
        selection: BestPolicyCallback,
        examples: "ExampleObservations",
        logger: MetricsLogger,
    ) -> None:
        self._every = settings.checkpoint_freq
        self._fingerprint = settings_fingerprint(settings)
        self._folder = folder
        self._loop = loop
        self._selection = selection
        self._examples = examples
        self._logger = logger
        self._saved_at = loop.step
        self._save_by = time.monotonic() + _SECONDS_BETWEEN_SAVES
        if settings.init and folder.status()["checkpoint_step"] is None:
            # At once, so that the run no longer depends on what it started from.
            self._saved_at = -1

    def before_round(self) -> None:
        every, step = self._every, self._loop.step
        if not every or step == self._saved_at:
            return
        if step // every > self._saved_at // every or time.monotonic() > self._save_by:
            self.save()

    def save(self) -> Checkpoint:
        loop = self._loop
        started = time.monotonic()
        state: Checkpoint = {
            "step": loop.step,
            "settings": self._fingerprint,
            "spec": loop.policy.spec.to_json(),
            "last": loop.snapshot(),
            "selection": self._selection.state(),
            "observations": self._examples.state(),
            "logbook": self._logger.state(),
            "loop": loop.state(),
        }
        save_checkpoint(self._folder, loop.step, state)
        # The clock never asks for saves that would take over a fiftieth of the time.
        pause = max(_SECONDS_BETWEEN_SAVES, 50 * (time.monotonic() - started))
        self._saved_at, self._save_by = loop.step, started + pause
        return state


class ExampleObservations(Callback):
    """Keeps a few real observations, one from each report, with which an export is verified."""

    def __init__(self, source: Source, logger: MetricsLogger, saved: Observation | None) -> None:
        self._source = source
        self._logger = logger
        self._kept: deque[Observation] = deque(maxlen=_KEPT)
        self._take()
        if saved:
            self._kept.extend(dict(zip(saved, row, strict=True)) for row in zip(*saved.values(), strict=True))

    def before_round(self) -> None:
        if self._logger.is_due:
            self._take()

    def _take(self) -> None:
        if observation := self._source.playing_observation():
            self._kept.append(observation)

    def state(self) -> Observation:
        return {name: np.array([each[name] for each in self._kept]) for name in self._kept[0]}
