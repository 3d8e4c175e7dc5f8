"""The one training loop: collect a segment, remember it, learn from a block, hand the priorities back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tfq.algorithms.building import make_learner, require_parts
from tfq.algorithms.registry import find
from tfq.config.settings import Settings
from tfq.core.errors import RunError
from tfq.core.observations import is_finite
from tfq.core.rollout import Episode, Rollout
from tfq.core.spec import EnvSpec
from tfq.data.logs.log import Log
from tfq.data.logs.marks import marks_of
from tfq.data.multiplier import Multiplier
from tfq.data.ranges import Ranges
from tfq.envs.transforms import Transform
from tfq.training.priorities import Scorer
from tfq.training.source import Source
from tfq.training.transforming import as_learned
from tfq.training.updater import Learned, Updater

# A slow environment must not hold up the logs, the progress bar or a signal until its rollout is full.
_SECONDS_BETWEEN_ROUNDS = 0.25


class Round(NamedTuple):
    episodes: list[Episode]
    rollout: Rollout | None  # None while a segment is still being collected
    learned: list[Learned]  # one for each block


class Loop:
    def __init__(
        self,
        settings: Settings,
        spec: EnvSpec,
        make_source: Callable[["Loop"], Source],
        transforms: Sequence[Transform] = (),
        log: Log | None = None,
    ) -> None:
        settings = settings.by_seat(spec.agents)
        self._transforms, algorithm = transforms, find(settings.algo)
        self.learner = make_learner(settings, spec)
        require_parts(settings, self.learner)
        self.policy = self.learner.policy
        self.memory = algorithm.memory_with(settings, spec, log) if log else algorithm.memory(settings, spec)
        self._held_until = settings.held_until if self.learner.is_held else -1
        self._fingerprint = log and log.fingerprint
        self._marks = marks_of(log, settings.held_out_share) if log and settings.uses_rewards else None
        self.ranges = Ranges(spec.observations)
        self.updater, self._score = Updater(settings, self.learner, self.memory), Scorer(self.learner)
        self.multiplier = Multiplier(settings, budget) if (budget := settings._budget) else None
        self.source = make_source(self)

    @property
    def step(self) -> int:
        return self.source.step

    def __iter__(self) -> Iterator[Round]:
        return self.rounds(nullcontext)

    def rounds(self, collecting: Callable[[], AbstractContextManager[Any]]) -> Iterator[Round]:
        """Never ends. The state can be saved between any two rounds. Environments step inside `collecting()`."""
        while True:
            with collecting():
                played = self.source.collect(self.memory.segment(self.step), _SECONDS_BETWEEN_ROUNDS)
            if played is None:
                yield Round(self.source.pop_episodes(), None, [])
                continue
            rollout = as_learned(played, self._transforms, self.policy.spec.actions)
            if self.multiplier:
                rollout = self.multiplier.observe(rollout, played)
            yield Round(self.source.pop_episodes(), rollout, self._learn_from(rollout, played))

    def _learn_from(self, rollout: Rollout, played: Rollout) -> list[Learned]:
        # The learner should see observations as the actor did, so the statistics move afterwards.
        # Only the first segment goes ahead, since there are no statistics yet.
        normalizer, blocks, resumed = self.policy.normalizer, [], perf_counter()
        self.ranges.observe(played)
        if was_blank := normalizer.is_blank:
            normalizer.observe(played)
        for step in self.memory.add(rollout, self.step, self._score):
            self.updater.seconds["memory"] += perf_counter() - resumed
            if self.multiplier:
                self.updater.schedules |= self.multiplier.scheduled(self.memory.reward_scale.value)
            blocks.append(learned := self.updater.learn(step))
            self._require_finite(learned)
            resumed = perf_counter()
            self.memory.feed_back(learned.errors)
        # New statistics would move a policy that is being held.
        if not was_blank and self.step > self._held_until:
            normalizer.observe(played)
        self.updater.seconds["memory"] += perf_counter() - resumed
        return blocks

    def _require_finite(self, learned: Learned) -> None:
        if np.isfinite(learned.metrics).all() and is_finite(self.policy.weights):
            return
        broken = [
            name for name, values in zip(learned.names, learned.metrics.T, strict=True) if not np.isfinite(values).all()
        ]
        raise RunError(
            f"Training diverged at step {self.step}: NaN or infinity in {', '.join(broken) or 'the weights'}. "
            "Try a lower learning_rate, or normalize=true."
        )

    def pop_seconds(self) -> dict[str, float]:
        """The time that each part has taken since the last call."""
        learning, self.updater.seconds = self.updater.seconds, dict.fromkeys(self.updater.seconds, 0.0)
        return self.source.pop_seconds() | learning

    def snapshot(self) -> dict[str, Any]:
        """What an export needs of the policy as it is now."""
        return {**self.policy.snapshot(), "reward_scale": self.memory.reward_scale.value, "step": self.step}

    def state(self) -> dict[str, Any]:
        return {
            "learner": self.updater.variables.state(),
            "updates": self.updater.updates,
            "memory": self.memory.state(),
            "reward_scale": self.memory.reward_scale.state(),
            "data": self._fingerprint,
            "learned_from": self._marks,
            "ranges": self.ranges.state(),
            **({"multiplier": self.multiplier.state()} if self.multiplier else {}),
            **self.source.state(),
        }

    def restore(self, state: dict[str, Any], snapshot: dict[str, Any]) -> None:
        self.policy.load(snapshot)
        self.updater.variables.restore(state["learner"])
        self.updater.updates = state["updates"]
        self.memory.restore(state["memory"])
        self.memory.reward_scale.restore(state["reward_scale"])
        self.ranges.restore(state.get("ranges"))
        if self.multiplier:
            self.multiplier.restore(state["multiplier"])
        self.source.restore(state)
