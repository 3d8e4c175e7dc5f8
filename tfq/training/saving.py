"""When a checkpoint is written, and what goes into it."""

import time
from collections.abc import Sequence
from typing import Any

from tfq.config.settings import Settings
from tfq.storage.checkpoints import save_checkpoint, settings_fingerprint
from tfq.storage.folder import RunFolder
from tfq.training.listener import Listener
from tfq.training.loop import Loop

# A slow environment can take hours to reach `checkpoint_freq`.
_SECONDS_BETWEEN_SAVES = 300


class Saver(Listener):
    def __init__(self, settings: Settings, folder: RunFolder, loop: Loop, others: Sequence[Listener]) -> None:
        self._settings, self._folder, self._loop, self._others = settings, folder, loop, others
        self._saved_at, self._save_by = loop.step, time.monotonic() + _SECONDS_BETWEEN_SAVES
        if settings.init and folder.status()["checkpoint_step"] is None:
            # At once, so that the run no longer depends on what it started from.
            self._saved_at = -1

    def before_round(self) -> None:
        every, step = self._settings.checkpoint_freq, self._loop.step
        if not every or step == self._saved_at:
            return
        if step // every > self._saved_at // every or time.monotonic() > self._save_by:
            self.save()

    def save(self) -> dict[str, Any]:
        loop, started = self._loop, time.monotonic()
        state = {
            "step": loop.step,
            "settings": settings_fingerprint(self._settings),
            "spec": loop.policy.spec.to_json(),
            "last": loop.snapshot(),
            **{key: value for listener in self._others for key, value in listener.state().items()},
            "loop": loop.state(),
        }
        save_checkpoint(self._folder, loop.step, state)
        # The clock never asks for saves that would take over a fiftieth of the time.
        pause = max(_SECONDS_BETWEEN_SAVES, 50 * (time.monotonic() - started))
        self._saved_at, self._save_by = loop.step, started + pause
        return state
