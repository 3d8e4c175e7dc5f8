"""The one training loop: collect a segment, remember it, learn from a block, hand the priorities back.

With `overlap`, a block runs while the next segment is played, by the weights from before that block.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np

from tfq.algorithms.build import make_learner, require_parts
from tfq.algorithms.common.lagrangian import Multiplier
from tfq.algorithms.registry import find
from tfq.config.settings import Settings
from tfq.datasets.dataset import Dataset
from tfq.envs.transforms import Transform, transformed
from tfq.replay.input_ranges import InputRanges
from tfq.runs.state import FirstChange, LoopState, Snapshot
from tfq.spaces.actions import ActionSpec
from tfq.spaces.observations import is_finite
from tfq.spaces.rollout import CHOICE, Episode, Rollout
from tfq.spaces.spec import EnvSpec
from tfq.training.lineage import Lineage
from tfq.training.sources import Source
from tfq.training.updater import BlockResult, RunningBlock, Scorer, Updater
from tfq.utils.errors import RunError, UsageError

# A slow environment must not hold up the logs, the progress bar or a signal until its rollout is full.
_SECONDS_BETWEEN_ROUNDS = 0.25


def as_learned(played: Rollout, transforms: Sequence[Transform], actions: ActionSpec) -> Rollout:
    """`played` stays as it is, whatever a transform does in place."""
    if not transforms:
        return played
    result = transformed(copy.deepcopy(played), transforms)
    before, after = _shapes(played), _shapes(result)
    for name in before | after:
        if before.get(name) != after.get(name):
            raise UsageError(f"A transform must keep the shape of {name}, {before.get(name)}, not {after.get(name)}.")
    if (result.truncated & ~played.truncated & ~result.terminated).any():
        raise UsageError("A transform cannot cut an episode off with truncated. Set terminated, or add a time limit.")
    if (result.real & ~played.real).any():
        raise UsageError("A transform cannot make the row of a final observation real: no step was taken from it.")
    # Only the changed ones, since a choice also holds what was clipped or rounded on its way to the environment.
    extras = played.extras | result.extras
    is_changed = (result.action != played.action).reshape(extras[CHOICE].shape) & result.real[..., None]
    if is_changed.any():
        if not actions.contains(result.action[is_changed.any(-1)]):
            raise UsageError("A transform has returned an action outside the action space.")
        choice = actions.to_choice(result.action).reshape(is_changed.shape)
        extras[CHOICE] = np.where(is_changed, choice, extras[CHOICE]).astype(extras[CHOICE].dtype)
    return replace(result, extras=extras)


def _shapes(rollout: Rollout) -> dict[str, tuple[int, ...]]:
    columns = {name: getattr(rollout, name) for name in ("action", "reward", "terminated", "truncated", "real")}
    columns |= {f"observation[{name!r}]": rows for name, rows in rollout.observation.items()}
    return {name: np.shape(rows) for name, rows in columns.items()}


class Round(NamedTuple):
    episodes: list[Episode]
    rollout: Rollout | None  # None while a segment is still being collected
    learned: list[BlockResult]  # one for each block that has ended


class Loop:
    def __init__(
        self,
        settings: Settings,
        spec: EnvSpec,
        make_source: Callable[["Loop"], Source],
        transforms: Sequence[Transform] = (),
        log: Dataset | None = None,
    ) -> None:
        settings = settings.by_seat(spec.agents)
        self._transforms, algorithm = transforms, find(settings.algo)
        self.learner = make_learner(settings, spec)
        require_parts(settings, self.learner)
        self.policy = self.learner.policy
        self.memory = algorithm.memory_with(settings, spec, log) if log else algorithm.memory(settings, spec)
        self._held_until = settings.held_until if self.learner.is_held else -1
        self._forgetting = settings.enforced_forgetting
        self._fingerprint = log.fingerprint if log else None
        self.lineage = Lineage(log, settings.held_out_share)
        self.ranges = InputRanges(spec.observations)
        self.updater, self._score = Updater(settings, self.learner, self.memory), Scorer(self.learner)
        self.multiplier = Multiplier(settings, budget) if (budget := settings.enforced_budget) else None
        self._overlaps = settings.is_overlapping
        self.acting = self.policy.acting_copy() if self._overlaps else self.policy
        self._running: RunningBlock | None = None
        self._learned: list[BlockResult] = []
        self._first_change: FirstChange | None = None
        self.source = make_source(self)
        self._hand_over(self.policy.weights)

    @property
    def step(self) -> int:
        return self.source.step

    @contextmanager
    def from_first_round(self) -> Iterator[None]:
        """What is done to the weights and the normaliser inside only takes effect when the first round begins."""
        before = self._learned_values()
        yield
        self._first_change = self._learned_values()
        self._take_on(before)

    def _learned_values(self) -> FirstChange:
        variables = self.updater.variables
        return {"learner": variables.named(variables.values(optimizers=False)), "policy": self.policy.snapshot()}

    def _take_on(self, values: FirstChange) -> None:
        variables = self.updater.variables
        variables.assign(variables.joined(values["learner"]))
        self.policy.load(values["policy"])
        self._hand_over(self.policy.weights)

    def __iter__(self) -> Iterator[Round]:
        return self.rounds(nullcontext)

    def rounds(self, collecting: Callable[[], AbstractContextManager[Any]]) -> Iterator[Round]:
        """Never ends. The state can be saved between any two rounds. Environments step inside `collecting()`."""
        if self._first_change:
            self._take_on(self._first_change)
            self._first_change = None
        while True:
            with collecting():
                played = self.source.collect(self.memory.segment(self.step), _SECONDS_BETWEEN_ROUNDS)
            if played is None:
                yield Round(self.source.pop_episodes(), None, [])
                continue
            rollout = as_learned(played, self._transforms, self.policy.spec.actions)
            if self.multiplier:
                rollout = self.multiplier.observe(rollout, played, self.step)
            self.learn_from(rollout, played)
            yield Round(self.source.pop_episodes(), rollout, self.pop_learned())

    def learn_from(self, rollout: Rollout, played: Rollout) -> None:
        # The learner should see observations as the actor did, so the statistics move afterwards.
        # Only the first segment goes ahead, since there are no statistics yet.
        normalizer, seconds, started = self.policy.normalizer, self.updater.seconds, perf_counter()
        counted = sum(seconds.values())
        self.ranges.observe(played)
        if was_blank := normalizer.is_blank:
            normalizer.observe(played)
        self._feed_back_in_time()
        for step in self.memory.add(rollout, self.step, self._score):
            self._feed_back_in_time()
            self._begin_block(step)
        # New statistics would move a policy that is being held.
        if not was_blank and self.step > self._held_until:
            normalizer.observe(played, self._forgetting)
        seconds["memory"] += perf_counter() - started - (sum(seconds.values()) - counted)

    def _feed_back_in_time(self) -> None:
        """Waits, if the memory needs a block's errors, or its weights, before it goes on."""
        # A user's own memory may not say.
        if not getattr(self.memory, "draws_ahead", False):
            self.settle()

    def _begin_block(self, step: int) -> None:
        if self.multiplier:
            self.updater.schedules |= self.multiplier.scheduled(self.memory.reward_scale.value)
        begun = self.updater.begin(step)
        self.settle()
        self._hand_over(self.policy.weights)
        self._running = begun
        if not self._overlaps:
            self.settle()

    def _hand_over(self, weights: np.ndarray) -> None:
        if self._overlaps:
            self.acting.forward.follow(weights)

    def settle(self) -> None:
        """Waits for the block that is running, so that `policy` is the newest. This never changes a run's result."""
        if self._running:
            learned = self.updater.finish(self._running)
            # A block that has diverged stays, and fails every attempt to save what it left.
            self._require_finite(learned)
            self.memory.feed_back(learned.errors)
            self._running = None
            self._learned.append(learned)

    def pop_learned(self) -> list[BlockResult]:
        learned, self._learned = self._learned, []
        return learned

    def close(self) -> None:
        self.updater.close()
        self.source.close()

    def _require_finite(self, learned: BlockResult) -> None:
        if is_finite(learned.metrics) and is_finite(self.policy.weights):
            return
        broken = [
            name for name, values in zip(learned.names, learned.metrics.T, strict=True) if not np.isfinite(values).all()
        ]
        raise RunError(
            f"Training diverged at step {self.step}: NaN or infinity in {', '.join(broken) or 'the weights'}. "
            "Try a lower learning_rate, or normalize=true."
        )

    def pop_seconds(self) -> dict[str, float]:
        """Returns the time that each part has taken since the last call."""
        learning, self.updater.seconds = self.updater.seconds, dict.fromkeys(self.updater.seconds, 0.0)
        return self.source.pop_seconds() | learning

    def snapshot(self) -> Snapshot:
        """Returns what an export needs of the policy as it is now."""
        self.settle()
        scale, offset = self.memory.reward_scale.units
        return cast(
            Snapshot, {**self.policy.snapshot(), "reward_scale": scale, "value_offset": offset, "step": self.step}
        )

    def state(self) -> LoopState:
        self.settle()
        state: LoopState = {
            "learner": self.updater.variables.state(),
            "updates": self.updater.updates,
            "memory": self.memory.state(),
            "reward_scale": self.memory.reward_scale.state(),
            "data": self._fingerprint,
            **self.lineage.state(),
            "ranges": self.ranges.state(),
            "input_sample": self.ranges.sample.state(),
            **self.source.state(),
        }
        if self.multiplier:
            state["multiplier"] = self.multiplier.state()
        if self._overlaps:
            state["acting"] = self.policy.network.named(self.acting.weights)
        if self._first_change:
            state["first_change"] = self._first_change
        return state

    def restore(self, state: LoopState, snapshot: Snapshot) -> None:
        self.policy.load(snapshot)
        self._hand_over(self.policy.network.joined(state.get("acting", snapshot["weights"])))
        self.updater.variables.restore(state["learner"])
        self.updater.updates = state["updates"]
        self.memory.restore(state["memory"])
        self.memory.reward_scale.restore(state["reward_scale"])
        self.lineage.restore(state)
        self.ranges.restore(state["ranges"])
        self.ranges.sample.restore(state.get("input_sample"))
        if self.multiplier:
            self.multiplier.restore(state["multiplier"])
        self._first_change = state.get("first_change")
        self.source.restore(state)
