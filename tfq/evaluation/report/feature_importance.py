"""Which inputs a policy's decisions depend on: how they change when one is taken from another moment."""

import numpy as np

from tfq.evaluation.report.surrogate.closest import mean_distance
from tfq.evaluation.report.trace import PolicyTrace, as_batch
from tfq.evaluation.report.unknowable import Unknowable, require_inputs_matter
from tfq.policies.backends.base import Model
from tfq.spaces.observation_columns import Column
from tfq.spaces.observations import Observation
from tfq.utils.errors import TfqError


def influences(trace: PolicyTrace) -> list[float]:
    """Returns each column's share of decisions that change, or their mean change as a share of the range."""
    rows = as_batch(trace.situations)
    count, actions = len(trace.situations), trace.spec.actions
    # Each moment gets the next one's value in a random circle, and so never its own.
    circle, others = np.random.default_rng(0).permutation(count), np.zeros(count, int)
    others[circle] = np.roll(circle, 1)
    own = _choices(trace, rows)
    return [mean_distance(actions, _choices(trace, _with_others(rows, each, others)), own) for each in trace.columns]


def _with_others(rows: Observation, column: Column, others: np.ndarray) -> Observation:
    values = rows[column.leaf.name]
    if column.items:
        # Among the items of all moments, since those differ in how many they have.
        mixed, present = values.reshape(*values.shape[:2], -1).copy(), column.present(rows)
        at = (present, slice(None) if column.element is None else column.element)
        mixed[at] = np.random.default_rng(0).permutation(mixed[at])
        return rows | {column.leaf.name: mixed.reshape(values.shape)}
    if column.element is None:
        return rows | {column.leaf.name: values[others]}
    mixed = values.reshape(len(values), column.leaf.frames, -1).copy()
    mixed[..., column.element] = mixed[others, :, column.element]
    return rows | {column.leaf.name: mixed.reshape(values.shape)}


def _choices(trace: PolicyTrace, rows: Observation) -> np.ndarray:
    backend = trace.backend
    require_inputs_matter(backend)
    if backend.has_hidden_state:
        raise Unknowable("This rule remembers earlier steps, so it cannot be asked about single moments.")
    try:
        return backend.greedy_choices(rows, np.zeros(len(trace.situations), bool))
    # A mixture of two moments may be one that a rule was never meant for.
    except Exception as error:
        if isinstance(backend, Model):
            raise
        cause = error if isinstance(error, TfqError) else repr(error)
        raise Unknowable(f"This rule fails when its inputs are mixed: {cause!s:.300}") from None
