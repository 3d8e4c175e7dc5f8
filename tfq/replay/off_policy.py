"""Replay as a memory: when a block of updates is due, what it holds, and what comes back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfq.config.groups import ReplaySettings, replays_sequences
from tfq.replay.buffer import Batch, ReplayBuffer
from tfq.replay.hindsight import Hindsight
from tfq.replay.memory import COPIES_OF_A_BLOCK, Need, RowSizes, Score, Segment
from tfq.replay.normalization import RewardScale
from tfq.replay.sequences import draw_sequences, sequence_errors
from tfq.spaces.observations import STATE
from tfq.spaces.rollout import CHOICE, COST, TD_ERROR, Rollout
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError


class ReplayMemory:
    def __init__(self, settings: ReplaySettings, spec: EnvSpec) -> None:
        self._settings = settings
        self.buffer = ReplayBuffer(
            settings.buffer_size,
            settings.all_envs,
            gamma=settings.gamma,
            n_steps=settings.n_steps,
            alpha=settings.per_alpha,
            epsilon=settings.per_epsilon,
            stacked={leaf.name: leaf.frames for leaf in spec.observations.stacked},
            seed=settings.seed,
        )
        # Each step may be followed by the row of a final observation. The system backs only the rows that are written.
        self.buffer._expect(2 * (settings.steps + settings.all_envs))
        # Single rewards near 1 are the range that the usual learning rates and the Huber loss are made for.
        self.reward_scale = RewardScale(settings.normalize_reward, 0.0, settings.all_envs)
        self._period = settings.steps_per_block
        self._step, self._replayed = 0, settings.batch_size
        self._recurrent = settings if replays_sequences(settings) else None
        self.buffer._extras = [STATE] * bool(self._recurrent) + [COST] * bool(settings.enforced_budget)
        self.hindsight: Hindsight | None = None
        self.draws_ahead = not settings.scores_new_steps
        # With overlap, the next block is drawn while this one runs, so its errors count from the block after that.
        self._feeds_back_late = settings.is_overlapping and bool(settings.per_alpha) and self.draws_ahead
        self._open_draws: list[dict[str, Any]] = []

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
        updates, size = self._settings.updates_per_block, self._replayed
        count = self._recurrent.sequences if self._recurrent else size
        self._drawn, weight = self.buffer._draw(updates * count, self._beta)
        if self._feeds_back_late:
            self._open_draws.append({"slots": self._drawn, "cursor": self.buffer._span[1]})
            self._set_late_priorities()
        if self._recurrent:
            batch = draw_sequences(
                self._recurrent, self.buffer, self.hindsight, self._drawn.reshape(updates, -1), weight
            )
            return batch._replace(reward=batch.reward / self.reward_scale.value)
        batch = (self.hindsight.gather if self.hindsight else self.buffer._gather)(self._drawn, weight)
        return for_learner(batch, (updates, size), self.reward_scale.value)

    def feed_back(self, errors: np.ndarray) -> None:
        if self._settings.per_alpha:
            if self._recurrent and errors.size:
                errors = sequence_errors(errors, self._recurrent.sequences)
            if errors.size != self._drawn.size:
                raise UsageError("With per_alpha above 0, an update must return one error for each sample.")
            if self._feeds_back_late:
                self._open_draws[0]["errors"] = errors.ravel()
                self._set_late_priorities()
            else:
                self._set_priorities(self._drawn, errors)

    def _set_late_priorities(self) -> None:
        """Always between the next draw and the next `add`, however soon the errors came."""
        if len(self._open_draws) > 1 and "errors" in self._open_draws[0]:
            draw = self._open_draws.pop(0)
            is_same_step = self.buffer._rows_of(draw["slots"]) < draw["cursor"]
            self._set_priorities(draw["slots"][is_same_step], draw["errors"][is_same_step])

    def summaries(self) -> dict[str, float]:
        beta = {"replay/beta": self._beta} if self._settings.per_alpha else {}
        return {"replay/size": len(self.buffer), **beta}

    @property
    def _beta(self) -> float:
        return self._settings.per_beta + (1 - self._settings.per_beta) * min(1.0, self._step / self._settings.steps)

    def _set_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        try:
            self.buffer.update_priorities(slots, errors)
        except UsageError as error:
            raise RunError(f"Training diverged at step {self._step}. {error}") from None

    def _first_errors(self, rollout: Rollout, slots: np.ndarray, step: int, score: Score) -> np.ndarray:
        if step <= self._settings.learning_starts:
            return rollout.reward[rollout.real][-len(slots) :] / self.reward_scale.value
        if TD_ERROR in rollout.extras:
            return rollout.extras[TD_ERROR][rollout.real]
        most = self._period + self._settings.n_envs - 1
        return errors_of(self.buffer, slots, most, self.reward_scale.value, score)

    def state(self) -> dict[str, Any]:
        state = {"step": self._step, "buffer": self.buffer._state(), "open_draws": list(self._open_draws)}
        return state | ({"hindsight": self.hindsight.state()} if self.hindsight else {})

    def restore(self, state: dict[str, Any]) -> None:
        self._step, self._open_draws = state["step"], list(state.get("open_draws", ()))
        if "buffer" in state:
            self.buffer._restore(state["buffer"])
        if self.hindsight and "hindsight" in state:
            self.hindsight.restore(state["hindsight"])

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


def errors_of(buffer: ReplayBuffer, slots: np.ndarray, most: int, reward_scale: float, score: Score) -> np.ndarray:
    """The TD errors of up to `most` stored steps. Fewer are padded, so that one trace serves all."""
    batch = buffer._gather(np.resize(slots, most), np.ones(most, np.float32))
    return score(for_learner(batch, (most,), reward_scale))[: len(slots)]


def for_learner(batch: Batch, leading: tuple[int, ...], reward_scale: float) -> Batch:
    def shaped(array: np.ndarray) -> np.ndarray:
        return array.reshape(leading + array.shape[1:])

    return Batch(
        observation={name: shaped(array) for name, array in batch.observation.items()},
        action=shaped(batch.action),
        reward=shaped(batch.reward / reward_scale),
        discount=shaped(batch.discount),
        next_observation={name: shaped(array) for name, array in batch.next_observation.items()},
        weight=shaped(batch.weight),
        slot=(),
    )
