"""What both ways of choosing the best policy share: when they look, and what they keep."""

from abc import ABC, abstractmethod
from typing import Any

from tfq.config.settings import Settings
from tfq.training.callbacks.base import Listener
from tfq.training.loop import Loop
from tfq.training.results import Report


class Chooser(Listener, ABC):
    def __init__(self, settings: Settings, loop: Loop, state: dict[str, Any] | None) -> None:
        self._settings, self._loop = settings, loop
        # The policy that a run starts from competes too.
        state = state or {"step": -1 if settings.init else 0, "latest": None, "best": None, "history": []}
        self._step: int = state["step"]
        self.latest: float | None = state["latest"]  # the return of the last evaluation
        self.best: dict[str, Any] | None = state["best"]
        self._history: list[list[float]] = state["history"]

    def between_segments(self) -> Report | None:
        every = self._settings.eval_freq
        is_due = every and self._loop.step // every > self._step // every
        return self._report() if is_due and self._can_afford() else None

    def at_end(self) -> Report | None:
        return self._report() if self._settings.eval_freq and self._loop.step > self._step else None

    def _can_afford(self) -> bool:
        return True

    @abstractmethod
    def _report(self) -> Report: ...

    def _note(self, *scores: float) -> None:
        self._step = self._loop.step
        self._history.append([self._step, *scores])

    def state(self) -> dict[str, Any]:
        return {"selection": {"step": self._step, "latest": self.latest, "best": self.best, "history": self._history}}
