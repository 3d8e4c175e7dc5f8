"""Ending a run on time, in a way that counts can repeat.

Its schedules move in stages. The clock only decides at which step each stage ends, and that goes into the settings.
"""

import time
from collections.abc import Callable

from tfq.config.settings import STAGES
from tfq.training.allowance import Allowance
from tfq.training.callbacks.base import Callback
from tfq.training.loop import Loop, Round

# Exporting and drawing take about as long as loading TensorFlow and compiling did, on any machine and under any load.
_SHARE_OF_THE_START, _LEAST_SECONDS_TO_EXPORT, _MOST_SHARE_TO_EXPORT = 0.6, 1.5, 0.15
# An early forecast of the last evaluations can be far too high.
_MOST_SHARE_TO_JUDGE = 0.3


class TimeLimit(Callback):
    """Adds to `stages`, which the run's settings share.

    `seconds_to_judge` forecasts what the run still has to play after its last step.
    """

    def __init__(
        self,
        loop: Loop,
        stages: list[int],
        most_steps: int,
        allowance: Allowance,
        seconds_to_judge: Callable[[], float],
        save_stages: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._stages = stages
        self._most_steps = most_steps
        self._began = allowance.began
        self._deadline = allowance.began + (allowance.seconds or 0)
        self._seconds_to_judge = seconds_to_judge
        self._save_stages = save_stages
        self._seconds_to_export: float | None = None
        self._stage_began = self._segment_began = time.monotonic()
        self._first_step = loop.step

    @property
    def has_run_out(self) -> bool:
        """Whether the last stage has ended short of the steps that the run was allowed."""
        return len(self._stages) == STAGES and self._stages[-1] < self._most_steps

    def after_round(self, round_: Round) -> None:
        if self._seconds_to_export is None and round_.learned:
            # The schedules begin now that the update is compiled.
            self._stage_began = self._segment_began = time.monotonic()
            like_the_start = _SHARE_OF_THE_START * (time.monotonic() - self._began)
            most = _MOST_SHARE_TO_EXPORT * (self._deadline - self._began)
            self._seconds_to_export = max(_LEAST_SECONDS_TO_EXPORT, min(like_the_start, most))

    def between_segments(self) -> None:
        stages, step, now = self._stages, self._loop.step, time.monotonic()
        # The nearest end of a segment ends a stage, even if it is a little early.
        nearest = now + (now - self._segment_began) / 2
        self._segment_began = now
        # After a kill, the stages that were noted since the last checkpoint are played by their counts.
        if step == self._first_step or (stages and stages[-1] >= step):
            self._stage_began = now
            return
        judging = min(self._seconds_to_judge(), _MOST_SHARE_TO_JUDGE * (self._deadline - self._began))
        end = self._deadline - (self._seconds_to_export or _LEAST_SECONDS_TO_EXPORT) - judging
        known = len(stages)
        while len(stages) < STAGES:
            due = (
                self._stage_began + (end - self._stage_began) / (STAGES - len(stages))
                if self._seconds_to_export
                else end
            )
            if nearest < due and step * STAGES < (len(stages) + 1) * self._most_steps:
                break
            stages.append(step)
            self._stage_began = min(now, due)
        if len(stages) > known:
            self._save_stages()
