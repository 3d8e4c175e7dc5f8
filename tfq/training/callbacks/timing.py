"""Where a run's time has gone, and which one setting would save much of it. Nothing here changes the run."""

import logging
from collections import Counter
from collections.abc import Mapping

from tfq.config.groups import ReplaySettings
from tfq.config.settings import Settings
from tfq.utils.machine import usable_cores

log = logging.getLogger(__name__)

# A shorter stretch says little, and a shorter run is not worth tuning.
_SECONDS_TO_JUDGE = 3.0
_SECONDS_WORTH_SAVING = 10.0
_SHARE_WORTH_SAVING = 0.25
# Sending an action to a worker process, and its outcome back.
_SECONDS_FOR_A_ROUND_TRIP = 2e-4
_STEPS_IN_A_LONG_BLOCK = 16


class Profiler:
    """`steps_in_turn` is whether this process steps the environments itself, one after another."""

    def __init__(self, settings: Settings, steps_in_turn: bool) -> None:
        self._settings, self._watches_environment = settings, steps_in_turn
        self._seconds: Counter[str] = Counter()
        self._steps, self._has_begun = 0, False

    def add(self, seconds: Mapping[str, float], steps: int, has_learned: bool) -> None:
        """The warm-up and the compiling are not like the rest, so all up to the first update is left out."""
        if not self._has_begun:
            self._has_begun = has_learned
            return
        self._seconds.update(seconds)
        self._steps += steps
        if self._watches_environment and self._steps and self._training >= _SECONDS_TO_JUDGE:
            self._watches_environment = False
            self._tell_of_subprocesses()

    @property
    def _training(self) -> float:
        return self._seconds.total() - self._seconds["evaluation"]

    def _tell_of_subprocesses(self) -> None:
        cores, n_envs, stepping = usable_cores(), self._settings.n_envs, self._seconds["environment"]
        copies = n_envs if n_envs > 1 else cores
        then = self._training - stepping + stepping / min(copies, cores) + self._steps * _SECONDS_FOR_A_ROUND_TRIP
        if then <= (1 - _SHARE_WORTH_SAVING) * self._training:
            log.info(
                f"The environment takes {stepping / self._training:.0%} of the time, at "
                f"{1e3 * stepping / self._steps:.2g} ms for a step. With {f'n_envs={copies} and ' * (n_envs == 1)}"
                f"vec_env=subprocess, training would be about {self._training / then:.1f} times as fast."
            )

    def advice(self) -> str | None:
        """Returns a remark for the last message, if one setting would save much time."""
        savings = {"Evaluation": self._seconds["evaluation"]}
        remedies = {"Evaluation": "A higher eval_freq would save most of that."}
        if isinstance(self._settings, ReplaySettings) and not self._settings.actors:
            steps, updates = self._settings.train_freq, self._settings.gradient_steps
            if (longer := _STEPS_IN_A_LONG_BLOCK // self._settings.steps_per_block) >= 4:
                part = "Preparing each block of updates"
                savings[part] = self._seconds["memory"] + self._seconds["pipeline"]
                same_ratio = "" if updates < 0 else f" with gradient_steps={updates * longer}"
                remedies[part] = f"train_freq={steps * longer}{same_ratio} would save most of that."
        part = max(savings, key=savings.__getitem__)
        if savings[part] < max(_SECONDS_WORTH_SAVING, _SHARE_WORTH_SAVING * self._seconds.total()):
            return None
        return f"{part} took {savings[part]:,.0f} s of {self._seconds.total():,.0f}. {remedies[part]}"
