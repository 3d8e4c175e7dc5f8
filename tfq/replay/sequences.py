"""Recurrent replay (Kapturowski et al. 2019): windows of rows, which start from the state that acting had there."""

import numpy as np

from tfq.config.groups import RecallSettings
from tfq.replay.buffer import Batch, Outcomes, ReplayBuffer
from tfq.replay.hindsight import Hindsight
from tfq.spaces.observations import STATE, Observation
from tfq.spaces.rollout import WINDOW_FIRST, WINDOW_PICKS, WINDOW_STATE

# Of the largest error in a sequence's priority. The rest is the mean's.
_SHARE_OF_LARGEST = 0.9


def draw_sequences(
    settings: RecallSettings, buffer: ReplayBuffer, hindsight: Hindsight | None, starts: np.ndarray, weight: np.ndarray
) -> Batch:
    """From `[updates, sequences]` drawn slots, a block whose steps are `[updates, sequence_length * sequences]`.

    A window may run on into the next episode. A row without a step stands in for its sequence's first, with no weight.
    """
    (updates, count), burn_in, length = starts.shape, settings.burn_in, settings.sequence_length
    starts, (oldest, cursor), real = starts.ravel(), buffer._span, buffer._columns["real"]
    rows = buffer._rows_of(starts) + np.arange(-burn_in, length + settings.n_steps)[:, None]
    slots = buffer._slots_at(rows.clip(oldest, cursor), starts)
    first = np.vstack([np.zeros(len(starts), bool), ~real[slots[:-1]]]) | ((rows <= oldest) & (rows[0] < oldest))
    has_step = real[slots[burn_in : burn_in + length]]
    times, columns = burn_in + np.arange(length)[:, None] * has_step, np.arange(len(starts))
    steps = slots[times, columns]

    relabelling = hindsight.relabel(slots, starts) if hindsight else None
    outcomes: Outcomes = buffer._outcomes
    if hindsight and relabelling:
        outcomes = hindsight.outcomes(relabelling.at((times * len(starts) + columns).ravel()))
    reward, discount, successors, cost = buffer._returns(steps.ravel(), outcomes)
    later = times + (successors.reshape(steps.shape) - steps) % buffer._size // buffer._n_envs
    seen = buffer._observe(slots.ravel())
    seen = relabelling.applied(seen) if relabelling else seen

    def by_update(values: np.ndarray) -> np.ndarray:
        """From `[T * updates * sequences, ...]` to `[updates, T * sequences, ...]`."""
        item = values.shape[1:]
        return values.reshape(-1, updates, count, *item).swapaxes(0, 1).reshape(updates, -1, *item)

    def window(span: int, picked: np.ndarray) -> Observation:
        return {name: by_update(values[: span * len(starts)]) for name, values in seen.items()} | {
            WINDOW_STATE: by_update(buffer._columns[STATE][slots[0]]),
            WINDOW_FIRST: by_update(first[:span].ravel()).reshape(updates, span, count),
            WINDOW_PICKS: by_update((picked * count + columns % count).astype(np.int32).ravel()),
        }

    return Batch(
        window(burn_in + length, times) | {name: by_update(values) for name, values in cost.items()},
        by_update(buffer._columns["action"].take(steps.ravel(), 0)),
        by_update(reward),
        by_update(discount),
        window(len(rows), later),
        by_update((weight.ravel() * has_step).ravel()),
        (),
    )


def sequence_errors(errors: np.ndarray, sequences: int) -> np.ndarray:
    sizes = np.abs(errors).reshape(len(errors), -1, sequences)
    return _SHARE_OF_LARGEST * sizes.max(1) + (1 - _SHARE_OF_LARGEST) * sizes.mean(1)
