"""Recurrent replay (Kapturowski et al. 2019): windows of rows, which start from the state that acting had there."""

from typing import NamedTuple

import numpy as np

from tfq.datasets.storage import ACTION, REAL, RowStorage
from tfq.replay.batches import Batch, Horizon, Outcomes, map_arrays, n_step_returns
from tfq.replay.hindsight import Hindsight
from tfq.spaces.observations import STATE, Observation
from tfq.spaces.rollout import WINDOW_FIRST, WINDOW_PICKS, WINDOW_STATE

# Of the largest error in a sequence's priority. The rest is the mean's.
_SHARE_OF_LARGEST = 0.9


class Window(NamedTuple):
    """The rows of a sequence. Those of the burn-in only warm the recurrent state up."""

    burn_in: int
    length: int
    state_size: int


def gather_sequences(
    storage: RowStorage,
    starts: np.ndarray,
    weight: np.ndarray,
    horizon: Horizon,
    window: Window,
    hindsight: Hindsight | None,
) -> Batch:
    """Returns the sequences that begin in `[updates, sequences]` slots, as `[updates, sequences, T, ...]` arrays.

    A window may run on into the next episode. A row without a step stands in for its sequence's first, with no weight.
    A data set holds no recurrent states, so its windows start from zeros, which is exact from an episode's start on.
    """
    burn_in, length, state_size = window
    oldest, newest = storage.span
    shape, starts = starts.shape, starts.ravel()
    count = len(starts)
    each = np.arange(count)
    rows = storage.rows_of(starts) + np.arange(-burn_in, length + horizon.n_steps)[:, None]
    slots = storage.slots_at(np.minimum(np.maximum(rows, oldest), newest), starts)
    first = (rows <= oldest) & (rows[0] < oldest)
    first[1:] |= ~storage.continues.take(slots[:-1])
    learned = slice(burn_in, burn_in + length)
    has_step = storage.columns[REAL].take(slots[learned]) & (rows[learned] <= newest)
    times = burn_in + np.arange(length)[:, None] * has_step
    steps = slots[times, each]

    seen = storage.observe(slots.ravel())
    outcomes: Outcomes = storage.outcomes
    if hindsight:
        relabelling = hindsight.relabel(slots, starts)
        outcomes = hindsight.outcomes(relabelling.at((times * count + each).ravel()))
        relabelling.apply(seen)
    reward, discount, successors, cost = n_step_returns(storage, steps.ravel(), horizon, outcomes)
    later = times + (successors.reshape(steps.shape) - steps) % storage.size // storage.n_envs
    states = storage.columns.get(STATE)
    state = np.zeros((count, state_size), np.float32) if states is None else states.take(slots[0], 0)

    def observation(span: int, picked: np.ndarray) -> Observation:
        return {name: values[: span * count] for name, values in seen.items()} | {
            WINDOW_STATE: state,
            WINDOW_FIRST: first[:span].ravel(),
            WINDOW_PICKS: picked.astype(np.int32).ravel(),
        }

    time_major = Batch(
        observation(burn_in + length, times),
        storage.columns[ACTION].take(steps.ravel(), 0),
        reward,
        discount,
        observation(len(rows), later),
        (weight * has_step).ravel(),
        (),
        cost,
    )
    return map_arrays(
        lambda rows: rows.reshape((-1, *shape, *rows.shape[1:])).swapaxes(0, 2).swapaxes(0, 1), time_major
    )


def as_rows(block: Batch) -> Batch:
    """Turns `[updates, sequences, T, ...]` arrays into the `[updates, T * sequences, ...]` that networks take."""
    updates, count = block.reward.shape[:2]
    rows = map_arrays(lambda array: array.swapaxes(1, 2).reshape(updates, -1, *array.shape[3:]), block)
    each = np.arange(count, dtype=np.int32)
    for window in (rows.observation, rows.next_observation):
        window[WINDOW_FIRST] = window[WINDOW_FIRST].reshape(updates, -1, count)
        # So far, a pick was a time within its own sequence.
        times = window[WINDOW_PICKS].reshape(updates, -1, count)
        window[WINDOW_PICKS] = (times * count + each).reshape(updates, -1)
    return rows


def sequence_errors(errors: np.ndarray, sequences: int) -> np.ndarray:
    sizes = np.abs(errors).reshape(len(errors), -1, sequences)
    return _SHARE_OF_LARGEST * sizes.max(1) + (1 - _SHARE_OF_LARGEST) * sizes.mean(1)
