"""Which inputs a policy's decisions depend on: how they change when one is taken from another moment."""

import numpy as np

from tfq.evaluation.report.trace import Column, Watched, as_batch
from tfq.policies.asking import in_pieces, newest_frames, rule_choices
from tfq.policies.metadata import GREEDY
from tfq.policies.policy import LoadedPolicy
from tfq.policies.rule import Seated
from tfq.spaces.actions import DiscreteActions, sides_of
from tfq.spaces.observations import Observation
from tfq.utils.errors import TfqError


class Unknowable(Exception):
    """Its text says why."""


def influences(watched: Watched) -> list[float]:
    """For each column: the share of decisions that change, or their mean change as a share of the action's range."""
    rows = as_batch(watched.situations, watched.policy)
    count, actions = len(watched.situations), watched._spec.actions
    # Each moment gets the next one's value in a random circle, and so never its own.
    circle, others = np.random.default_rng(0).permutation(count), np.zeros(count, int)
    others[circle] = np.roll(circle, 1)
    own, found = _choices(watched, rows), []
    for column in watched.columns:
        change = np.abs(_choices(watched, _with_others(rows, column, others)) - own)
        shares = [
            change[:, at].any(1).mean() if isinstance(side, DiscreteActions) else change[:, at].mean() / 2
            for side, at in sides_of(actions)
        ]
        found.append(float(np.mean(shares)))
    return found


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


def _choices(watched: Watched, rows: Observation) -> np.ndarray:
    policy, spec, count = watched.policy, watched._spec, len(watched.situations)
    if isinstance(policy, LoadedPolicy):
        pieces = (
            {name: values[each] for name, values in rows.items()} for each in in_pieces(count, spec.observations.leaves)
        )
        return spec.actions.to_choice(np.concatenate([policy._model.run(GREEDY, each)["action"] for each in pieces]))
    assert isinstance(policy, Seated)
    if policy._baseline.rule is None:
        raise Unknowable(
            f"{'A constant action' if policy._baseline.is_constant else 'Random play'} depends on no input."
        )
    if policy._baseline.has_state:
        raise Unknowable("This rule remembers earlier steps, so it cannot be asked about single moments.")
    try:
        return rule_choices(policy._baseline, spec, newest_frames(spec.observations, rows), np.zeros(count, bool))
    # A mixture of two moments may be one that the rule was never meant for.
    except Exception as error:
        cause = error if isinstance(error, TfqError) else repr(error)
        raise Unknowable(f"This rule fails when its inputs are mixed: {cause!s:.300}") from None
