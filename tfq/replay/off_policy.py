"""Replay as a memory: when a block of updates is due, what it holds, and what comes back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from tfq.config.groups import ReplaySettings, replays_sequences
from tfq.datasets.storage import RowStorage
from tfq.replay.batches import Batch, Horizon, for_learner, gather
from tfq.replay.hindsight import Hindsight, HindsightState
from tfq.replay.hindsight_outcomes import GoalOutcomes
from tfq.replay.memory import COPIES_OF_A_BLOCK, Need, RowSizes, Score, Segment
from tfq.replay.reward_scale import CenteredRewardScale, RewardScale, ValueUnits
from tfq.replay.ring import RingBuffer, RingState
from tfq.replay.sequences import Window, as_rows, gather_sequences, sequence_errors
from tfq.spaces.observations import STATE
from tfq.spaces.rollout import CHOICE, COST, TD_ERROR, Rollout
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError


class OpenDraw(TypedDict):
    """A block whose errors have not become priorities yet."""

    slots: np.ndarray
    cursor: int
    errors: NotRequired[np.ndarray]


class ReplayState(TypedDict):
    step: int
    open_draws: list[OpenDraw]
    buffer: NotRequired[RingState]  # a run may be saved without it
    hindsight: NotRequired[HindsightState]


class ReplayMemory:
    """A sample is a transition, or for a recurrent policy a sequence."""

    def __init__(self, settings: ReplaySettings, spec: EnvSpec) -> None:
        self._settings = settings
        self._horizon = Horizon(settings.gamma, settings.n_steps)
        self._window: Window | None = None
        self._samples = settings.batch_size
        if replays_sequences(settings):
            state_size = settings.recurrent_size * (2 if settings.recurrent == "lstm" else 1)
            self._window = Window(settings.burn_in, settings.sequence_length, state_size)
            self._samples = settings.sequences
        # Those of a batch's samples that come from the buffer.
        self._replayed = self._samples
        self.buffer = RingBuffer(
            settings.buffer_size,
            settings.all_envs,
            alpha=settings.per_alpha,
            epsilon=settings.per_epsilon,
            frames={leaf.name: leaf.frames for leaf in spec.observations.stacked},
            extras=[STATE] * bool(self._window) + [COST] * bool(settings.enforced_budget),
            # Each step may be followed by the row of a final observation. The system backs only what is written.
            expected_rows=2 * (settings.steps + settings.all_envs),
            seed=settings.seed,
        )
        # Single rewards near 1 are the range that the usual learning rates and the Huber loss are made for.
        self.reward_scale = RewardScale(settings.normalize_reward, 0.0, settings.all_envs)
        if settings.center_rewards and settings.normalize_reward:
            self.reward_scale = CenteredRewardScale(settings.gamma, settings.all_envs, settings.enforced_forgetting)
        self._period = settings.steps_per_block
        self._step = 0
        self._hindsight: Hindsight | None = None
        self.draws_ahead = not settings.scores_new_steps
        # With overlap, the next block is drawn while this one runs, so its errors count from the block after that.
        self._feeds_back_late = settings.is_overlapping and bool(settings.per_alpha) and self.draws_ahead
        self._open_draws: list[OpenDraw] = []

    def relabel_goals(self, outcomes: GoalOutcomes, strategy: str, n_sampled_goal: int) -> None:
        """Turns hindsight replay on. It takes an environment, which is not there yet when a memory is made."""
        self._hindsight = Hindsight(self.buffer, self.buffer.random, outcomes, strategy, n_sampled_goal)

    def segment(self, step: int) -> Segment:
        settings = self._settings
        if settings.actors:
            # They play the next segment while the learner works on the last.
            return Segment(settings.actor_rows, lag=1, is_scored=settings.scores_new_steps)
        # Counted in real steps, so that reset rows never change the update ratio.
        return Segment(until_step=min((step // self._period + 1) * self._period, settings.steps))

    def add(self, rollout: Rollout, step: int, score: Score) -> Iterator[int]:
        settings, period = self._settings, self._period
        self.reward_scale.observe(rollout)
        slots = self.buffer.add(replace(rollout, action=rollout.extras[CHOICE]))
        if settings.scores_new_steps and len(slots):
            self._set_priorities(slots, self._first_errors(rollout, slots, step, score))
        for block in range(self._step // period + 1, step // period + 1):
            self._step = step if block == step // period else block * period
            if self._step > settings.learning_starts:
                yield self._step
        self._step = step

    def draw(self) -> Batch:
        """Its arrays are `[updates, batch_size, ...]`."""
        block = self._draw_samples(self._settings.updates_per_block)
        return as_rows(block) if self._window else block

    def _draw_samples(self, updates: int) -> Batch:
        self._drawn, self._weight = self.buffer.draw(updates * self._replayed, self._beta)
        if self._feeds_back_late:
            self._open_draws.append(OpenDraw(slots=self._drawn, cursor=self.buffer.span[1]))
            self._set_late_priorities()
        return self._samples_at(self.buffer, self._hindsight, self._drawn, self._weight, updates)

    def _samples_at(
        self, storage: RowStorage, hindsight: Hindsight | None, slots: np.ndarray, weight: np.ndarray, updates: int
    ) -> Batch:
        """Returns `[updates, samples, ...]` arrays."""
        if self._window:
            starts = slots.reshape(updates, -1)
            batch = gather_sequences(storage, starts, weight, self._horizon, self._window, hindsight)
            return batch._replace(reward=self.reward_scale.units.for_learner(batch.reward, batch.discount))
        if hindsight:
            batch = hindsight.gather(slots, weight, self._horizon)
        else:
            batch = gather(storage, slots, weight, self._horizon)
        return for_learner(batch, (updates, len(slots) // updates), self.reward_scale.units)

    def feed_back(self, errors: np.ndarray) -> None:
        if not self._settings.per_alpha:
            return
        if self._window and errors.size:
            errors = sequence_errors(errors, self._samples)
        if errors.size * self._replayed != self._drawn.size * self._samples:
            raise UsageError("With per_alpha above 0, an update must return one error for each sample.")
        errors = errors.reshape(-1, self._samples)[:, : self._replayed].ravel()
        if self._feeds_back_late:
            self._open_draws[0]["errors"] = errors
            self._set_late_priorities()
        else:
            self._set_priorities(self._drawn, errors)

    def _set_late_priorities(self) -> None:
        """Always between the next draw and the next `add`, however soon the errors came."""
        if len(self._open_draws) > 1 and "errors" in self._open_draws[0]:
            draw = self._open_draws.pop(0)
            is_same_step = self.buffer.rows_of(draw["slots"]) < draw["cursor"]
            self._set_priorities(draw["slots"][is_same_step], draw["errors"][is_same_step])

    def summaries(self) -> dict[str, float]:
        beta = {"replay/beta": self._beta} if self._settings.per_alpha else {}
        return {"replay/size": len(self.buffer), **beta}

    @property
    def _beta(self) -> float:
        return self._settings.per_beta + (1 - self._settings.per_beta) * self._settings.progress_at(self._step)

    def _set_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        try:
            self.buffer.update_priorities(slots, errors)
        except UsageError as error:
            raise RunError(f"Training diverged at step {self._step}. {error}") from None

    def _first_errors(self, rollout: Rollout, slots: np.ndarray, step: int, score: Score) -> np.ndarray:
        if step <= self._settings.learning_starts:
            discount = np.float32(self._settings.gamma) * ~rollout.terminated
            return self.reward_scale.units.for_learner(rollout.reward, discount)[rollout.real][-len(slots) :]
        if TD_ERROR in rollout.extras:
            return rollout.extras[TD_ERROR][rollout.real]
        most = self._period + self._settings.n_envs - 1
        return errors_of(self.buffer, slots, most, self._horizon, self.reward_scale.units, score)

    def state(self) -> ReplayState:
        state = ReplayState(step=self._step, buffer=self.buffer.state(), open_draws=list(self._open_draws))
        if self._hindsight:
            state["hindsight"] = self._hindsight.state()
        return state

    def restore(self, state: ReplayState) -> None:
        self._step = state["step"]
        self._open_draws = list(state.get("open_draws", ()))
        if "buffer" in state:
            self.buffer.restore(state["buffer"])
        if self._hindsight and "hindsight" in state:
            self._hindsight.restore(state["hindsight"])

    @staticmethod
    def needs(settings: ReplaySettings, sizes: RowSizes) -> Iterator[Need]:
        updates, size = settings.updates_per_block, settings.batch_size
        if replays_sequences(settings):
            size = settings.sequences * (settings.burn_in + settings.sequence_length + settings.n_steps)
            sizes = sizes._replace(rest=sizes.rest + 8 * settings.recurrent_size)
        yield sizes.batch(settings.batch_size, size)
        yield Need(
            f"A block of {updates:,} updates (gradient_steps) of batch_size={settings.batch_size}",
            updates * size * (2 * sizes.observation + sizes.rest) * COPIES_OF_A_BLOCK,
            lambda room: "Lower train_freq and gradient_steps together.",
        )
        yield Need(
            f"train_freq={settings.train_freq} with n_envs={settings.n_envs}",
            2 * min(settings.steps_per_block, settings.steps) * (sizes.observation + sizes.rest),
        )
        # Every slot has a flag and perhaps a priority, but only the rows that the run can fill take their own memory.
        slot, row = 10 if settings.per_alpha else 1, sizes.frame + sizes.rest

        def smaller(room: float) -> str:
            fitting = 0.8 * room / (row + slot)
            return f"buffer_size={int(float(f'{fitting:.2g}'))} would fit." if fitting >= 100 else ""

        filled = min(settings.buffer_size, settings.steps)
        yield Need(f"buffer_size={settings.buffer_size}", settings.buffer_size * slot + filled * row, smaller)


def errors_of(
    storage: RowStorage, slots: np.ndarray, most: int, horizon: Horizon, units: ValueUnits, score: Score
) -> np.ndarray:
    """Returns the TD errors of up to `most` stored steps. Fewer are padded, so that one trace serves all."""
    batch = gather(storage, np.resize(slots, most), np.ones(most, np.float32), horizon)
    return score(for_learner(batch, (most,), units))[: len(slots)]
