"""What happened since the last report, and the running figures that go to TensorBoard and `monitor.csv`."""

import logging
import time
from collections import deque

import numpy as np

from tfq.config.settings import Settings
from tfq.envs.episodes import SUCCESS
from tfq.evaluation.score import Score
from tfq.runs.folder import RunFolder
from tfq.runs.monitor import Monitor
from tfq.runs.state import LoggerState
from tfq.spaces.rollout import Episode
from tfq.training.callbacks.base import Callback
from tfq.training.callbacks.tensorboard import TensorBoardWriter
from tfq.training.callbacks.timing import Profiler
from tfq.training.loop import Loop, Round
from tfq.training.results import Report
from tfq.training.updater import BlockResult

log = logging.getLogger(__name__)

WINDOW = 100
_SECONDS_BETWEEN_REPORTS = 0.5
_FEWEST_REPORTS = 100


class MetricsLogger(Callback):
    def __init__(
        self, folder: RunFolder, settings: Settings, loop: Loop, profiler: Profiler, state: LoggerState | None
    ) -> None:
        state = state or {"monitor": 0, "events": {}, "recent": [], "episodes": 0, "seconds": 0.0, "reported": 0}
        self._settings = settings
        self._loop = loop
        self._profiler = profiler
        self._monitor = Monitor(folder.monitor, settings.env, state["episodes"], state["seconds"])
        self.tensorboard = TensorBoardWriter(folder.tensorboard, state["events"], settings, loop.step)
        self.recent = deque((Episode(*fields) for fields in state["recent"]), maxlen=WINDOW)
        self.episodes: int = state["episodes"]
        self._started = time.monotonic() - state["seconds"]
        self._reported_step, self._reported_at = state["reported"], time.monotonic()
        self._speed_from = loop.step
        self.evaluation_seconds = 0.0
        self._learned: list[BlockResult] = []
        self.mean_value: float | None = None  # the critic's, at the last report
        self._scalars: dict[str, float] = {}
        self._unseen_keys = set(settings.last_info_keys)
        self._interval = max(1, settings.steps // _FEWEST_REPORTS)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def mean_return(self) -> float:
        return sum(episode.total_reward for episode in self.recent) / len(self.recent)

    @property
    def mean_length(self) -> float:
        return sum(episode.length for episode in self.recent) / len(self.recent)

    def after_round(self, round_: Round) -> None:
        self._learned += round_.learned
        if round_.rollout:
            self._scalars |= round_.rollout.summaries
        if round_.episodes:
            self._monitor.add(round_.episodes, self.seconds)
            self.recent.extend(round_.episodes)
            self.episodes += len(round_.episodes)
            for key in sorted(self._unseen_keys.difference(*(episode.info for episode in round_.episodes))):
                log.warning(f"info_keys names {key!r}, but the first episode's last info had no such number.")
            self._unseen_keys.clear()

    def before_round(self) -> Report | None:
        return self.report({}) if self.is_due else None

    def at_end(self) -> Report | None:
        self._loop.settle()
        self._learned += self._loop.pop_learned()
        return self.report({}) if self.has_news or self._learned else None

    @property
    def has_news(self) -> bool:
        return self._loop.step > self._reported_step

    @property
    def is_due(self) -> bool:
        if self._loop.step // self._interval > self._reported_step // self._interval:
            return True
        return self.has_news and time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS

    def report(self, evaluation: dict[str, float], score: Score | None = None) -> Report:
        step, now, scalars = self._loop.step, time.monotonic(), dict(evaluation)
        self._learned += self._loop.pop_learned()
        timings = self._time_scalars(now)
        if self.has_news or self._learned:
            scalars |= self._scalars | self._episode_scalars() | self._training_scalars()
            scalars |= self._loop.source.summaries() | self._loop.memory.summaries() | timings
            self._reported_step, self._learned, self._scalars = step, [], {}
        self.tensorboard.add(step, scalars)
        self.mean_value = scalars.get("train/q_mean", self.mean_value)
        return Report(step, self._settings.expected_steps(step), self.episodes, self.seconds, scalars, score)

    def _time_scalars(self, now: float) -> dict[str, float]:
        """Returns the times since the last report. The microseconds for each step add up to the whole."""
        seconds, steps = now - self._reported_at, self._loop.step - self._speed_from
        parts = self._loop.pop_seconds() | {"evaluation": self.evaluation_seconds}
        parts["bookkeeping"] = max(0.0, seconds - sum(parts.values()))
        self._reported_at, self._speed_from, self.evaluation_seconds = now, self._loop.step, 0.0
        self._profiler.add(parts, steps, has_learned=bool(self._learned))
        if not steps:
            return {}
        return {"time/fps": steps / seconds} | {f"time/{name}_us": 1e6 * spent / steps for name, spent in parts.items()}

    def _episode_scalars(self) -> dict[str, float]:
        if not self.recent:
            return {}
        scalars = {
            "rollout/ep_rew_mean": self.mean_return,
            "rollout/ep_len_mean": self.mean_length,
        }
        for key, tag in {
            SUCCESS: "rollout/success_rate",
            **{key: f"info/{key}" for key in self._settings.info_keys},
        }.items():
            if values := [episode.info[key] for episode in self.recent if key in episode.info]:
                scalars[tag] = sum(values) / len(values)
        return scalars

    def _training_scalars(self) -> dict[str, float]:
        if not self._learned:
            return {}
        metrics = np.concatenate([each.metrics for each in self._learned])
        means = np.average(metrics, 0, np.concatenate([each.taken for each in self._learned]))
        scalars = {f"train/{name}": float(mean) for name, mean in zip(self._learned[0].names, means, strict=True)}
        scalars["train/learning_rate"] = self._learned[-1].learning_rate
        if self._settings.normalize_reward:
            scalars["train/reward_scale"] = self._loop.memory.reward_scale.value
        return scalars

    def state(self) -> LoggerState:
        return {
            "monitor": self._monitor.sync(),
            "events": self.tensorboard.sync(),
            "recent": list(self.recent),
            "episodes": self.episodes,
            "seconds": self.seconds,
            "reported": self._reported_step,
        }

    def close(self) -> None:
        self._monitor.close()
        self.tensorboard.close()
