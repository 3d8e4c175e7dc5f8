"""Evaluation during training, on its own environment and seeds, which keeps the best policy."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from tfq.config.settings import Settings
from tfq.core.seeding import Stream
from tfq.evaluation.playing import Evaluation, episode_seeds, play, warn_of_cap
from tfq.serving.loaded import LoadedPolicy
from tfq.storage.recipes import played_on
from tfq.training.environments import Environments
from tfq.training.listener import Listener
from tfq.training.live import LiveModel
from tfq.training.logbook import Logbook
from tfq.training.loop import Loop
from tfq.training.report import Report
from tfq.training.signals import HeldSignals, SignalReceived
from tfq.training.source import LocalSource

log = logging.getLogger(__name__)


class Selection(Listener):
    def __init__(
        self,
        settings: Settings,
        environments: Environments,
        loop: Loop,
        logbook: Logbook,
        signals: HeldSignals,
        save: Callable[[], Any],
        state: dict[str, Any] | None,
    ) -> None:
        self._settings, self._player, self._loop = settings, environments.judge, loop
        self._logbook, self._signals, self._save = logbook, signals, save
        self._disturbs = environments.is_disturbed_by_judge
        self._played_on = played_on(environments.judged_on.env, environments.judged_on.kwargs)
        self._policy = LoadedPolicy(LiveModel(settings, loop))
        # The same episodes each time, so that two policies' scores differ by the policies alone.
        self._seeds = episode_seeds(settings.seed, Stream.SELECTION, settings.eval_episodes)
        state = state or {"step": 0, "latest": None, "best": None}
        self._step: int = state["step"]
        self.latest: float | None = state["latest"]
        self.best: dict[str, Any] | None = state["best"]
        self._is_best_confirmed = self._has_warned = False

    def between_segments(self) -> Report | None:
        every = self._settings.eval_freq
        return self._report() if every and self._loop.step // every > self._step // every else None

    def at_end(self) -> Report | None:
        return self._report() if self._settings.eval_freq and self._loop.step > self._step else None

    def _report(self) -> Report:
        try:
            started = time.monotonic()
            with self._signals.in_environment():
                scores = self._evaluate()
                if self._disturbs and isinstance(self._loop.source, LocalSource):
                    self._loop.source.replay()
            self._logbook.evaluation_seconds += time.monotonic() - started
            return self._logbook.report(scores)
        except SignalReceived:
            raise
        except Exception:
            # Evaluation changes nothing in the training state, so its failure need not cost any.
            self._save()
            raise

    def _evaluate(self) -> dict[str, float]:
        result = self._play()
        if result.capped and not self._has_warned:
            self._has_warned = True
            warn_of_cap(result, "eval_max_steps")
        if self.best and result.mean_return < self.best["mean_return"] and not self._is_best_confirmed:
            self._score_again(self.best)
        self._step, self.latest, self._is_best_confirmed = self._loop.step, result.mean_return, True
        # A tie goes to the later policy, which has learned from more.
        if self.best is None or self.latest >= self.best["mean_return"]:
            self.best = self._loop.snapshot() | {"mean_return": self.latest, "episodes": len(self._seeds)}
        self.best["played_on"] = self._played_on
        scalars = {"eval/mean_reward": result.mean_return, "eval/mean_ep_length": result.mean_length}
        return scalars if result.success_rate is None else scalars | {"eval/success_rate": result.success_rate}

    def _play(self) -> Evaluation:
        assert self._player
        return play(
            self._policy, self._player, self._seeds, self._settings.eval_max_steps, each_step=self._signals.heed
        )

    def _score_again(self, best: dict[str, Any]) -> None:
        """The environment's code or data may have changed since an earlier sitting, under the same name."""
        policy, current = self._loop.policy, self._loop.snapshot()
        try:
            policy.load(best)
            score = self._play().mean_return
        finally:
            policy.load(current)
        if not math.isclose(score, best["mean_return"], rel_tol=1e-3):
            log.warning(
                f"The best policy so far, of step {best['step']:,}, scored {best['mean_return']:.6g} and now scores "
                f"{score:.6g}, so the environment has changed or ignores its seed. The new score counts."
            )
        best["mean_return"] = score

    def state(self) -> dict[str, Any]:
        return {"selection": {"step": self._step, "latest": self.latest, "best": self.best}}
