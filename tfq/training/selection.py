"""Evaluation during training, on its own environment and seeds, which keeps the best policy."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfq.config.settings import Settings
from tfq.core.observations import STATE
from tfq.core.seeding import Stream
from tfq.evaluation.playing import Evaluation, episode_seeds, play, require_same_spaces, warn_of_cap
from tfq.nn.policy import Policy
from tfq.serving.description import Description
from tfq.serving.loaded import LoadedPolicy
from tfq.storage.recipes import played_on
from tfq.training.environments import Environments
from tfq.training.loop import Loop

log = logging.getLogger(__name__)


class _LiveModel:
    """The policy in training, behind the greedy signature of its future export."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self._policy, self.description = policy, Description.of(settings, policy, {})
        self._not_first = np.zeros(1, bool)

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        decision = self._policy.decide(dict(inputs), inputs.get(STATE), self._not_first)
        return {"action": self._policy.to_env(decision.distribution.greedy()), STATE: decision.state}

    def close(self) -> None:
        """The loop owns the policy."""


class Selection:
    def __init__(
        self, settings: Settings, environments: Environments, loop: Loop, state: dict[str, Any] | None
    ) -> None:
        self._settings, self._player, self._loop = settings, environments.judge, loop
        self._played_on = played_on(environments.judged_on.env, environments.judged_on.kwargs)
        if self._player:
            require_same_spaces(loop.policy.spec, self._player.spec)
        self._policy = LoadedPolicy(_LiveModel(loop.policy, settings))
        # The same episodes each time, so that two policies' scores differ by the policies alone.
        self._seeds = episode_seeds(settings.seed, Stream.SELECTION, settings.eval_episodes)
        state = state or {"step": 0, "latest": None, "best": None}
        self._step: int = state["step"]
        self.latest: float | None = state["latest"]
        self.best: dict[str, Any] | None = state["best"]
        self._is_best_confirmed = self._has_warned = False

    def is_due(self, at_end: bool) -> bool:
        every, step = self._settings.eval_freq, self._loop.step
        return bool(every) and (step > self._step if at_end else step // every > self._step // every)

    def evaluate(self, each_step: Callable[[], None]) -> dict[str, float]:
        result = self._play(each_step)
        if result.capped and not self._has_warned:
            self._has_warned = True
            warn_of_cap(result, "eval_max_steps")
        if self.best and result.mean_return < self.best["mean_return"] and not self._is_best_confirmed:
            self._score_again(self.best, each_step)
        self._step, self.latest, self._is_best_confirmed = self._loop.step, result.mean_return, True
        # A tie goes to the later policy, which has learned from more.
        if self.best is None or self.latest >= self.best["mean_return"]:
            self.best = self._loop.snapshot() | {"mean_return": self.latest, "episodes": len(self._seeds)}
        self.best["played_on"] = self._played_on
        scalars = {"eval/mean_reward": result.mean_return, "eval/mean_ep_length": result.mean_length}
        return scalars if result.success_rate is None else scalars | {"eval/success_rate": result.success_rate}

    def _play(self, each_step: Callable[[], None]) -> Evaluation:
        assert self._player
        return play(self._policy, self._player, self._seeds, self._settings.eval_max_steps, each_step=each_step)

    def _score_again(self, best: dict[str, Any], each_step: Callable[[], None]) -> None:
        """The environment's code or data may have changed since an earlier sitting, under the same name."""
        policy, current = self._loop.policy, self._loop.snapshot()
        try:
            policy.load(best)
            score = self._play(each_step).mean_return
        finally:
            policy.load(current)
        if not math.isclose(score, best["mean_return"], rel_tol=1e-3):
            log.warning(
                f"The best policy so far, of step {best['step']:,}, scored {best['mean_return']:.6g} and now scores "
                f"{score:.6g}, so the environment has changed or ignores its seed. The new score counts."
            )
        best["mean_return"] = score

    def state(self) -> dict[str, Any]:
        return {"step": self._step, "latest": self.latest, "best": self.best}
