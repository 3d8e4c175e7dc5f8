"""What a columns file states in the place of a column: each action's cost, one probability, or where episodes end."""

import json
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from tfq.config.columns import UNIFORM
from tfq.datasets.episodes import RawRows
from tfq.datasets.hashing import row_hashes
from tfq.datasets.tables.table import Table
from tfq.spaces.categories import Categories
from tfq.spaces.observations import MASK
from tfq.spaces.propensities import as_logged
from tfq.utils.errors import RunError, UnfitData

# An action's share of the rows may exceed its stated probability by so many deviations, and by its rounding.
_DEVIATIONS = 5
_ROUNDING = 1.05


def costs_of(table: Table, costs: Mapping[str, float], column: str, actions: Categories) -> np.ndarray:
    """Returns the cost of each action, which is 0 for those that are not named."""
    amounts = np.zeros(len(actions), np.float32)
    for name, amount in costs.items():
        action = name.lower() if table.options.letter_case == "ignore" else name
        if actions.dtype != "string":
            with suppress(ValueError):
                action = json.loads(name.lower())
        try:
            amounts[actions.code(action, f"For the column {column!r} of {table.name}, cost")] = amount
        except RunError as error:
            raise UnfitData(str(error)) from None
    return amounts


def probabilities_of(table: Table, stated: float | str, rows: RawRows) -> np.ndarray:
    """Returns the probability of each row's action, and refuses one that the counts of the actions contradict."""
    actions = rows.spec.actions
    if stated == UNIFORM:
        drawn = actions.uniform(rows.observation.get(MASK))
        probability = np.exp(drawn.log_prob(actions.to_env(rows.choice, np)))
        if not actions.is_discrete:
            probability[:] = as_logged(actions, probability.max())
    else:
        probability = np.full(len(rows.choice), float(stated))
    if actions.is_discrete and rows.has_action.any():
        _require_plausible(table, stated, rows.choice[rows.has_action], float(probability[rows.has_action].mean()))
    return probability


def _require_plausible(table: Table, stated: float | str, choice: np.ndarray, probability: float) -> None:
    """An action that has this probability wherever it is open cannot fill a larger share of the rows."""
    share = np.unique(row_hashes([choice]), return_counts=True)[1].max() / len(choice)
    # In square roots, a count has the same deviation at any size.
    if share**0.5 > (_ROUNDING * probability) ** 0.5 + _DEVIATIONS / (2 * len(choice) ** 0.5):
        raise UnfitData(
            f"probability is {stated}, but one action fills {share:.1%} of {table.name}, where that allows about "
            f"{probability:.1%}. Name a column that holds each row's probability, or leave the key out."
        )


def episodes_by_flags(table: Table, rows: RawRows) -> np.ndarray | None:
    """Numbers episodes that run on until a row is terminated or truncated. None means that each row is its own."""
    flags = [each for each in (rows.terminated, rows.truncated) if each is not None]
    if not flags:
        return None
    is_done = np.logical_or.reduce(flags)
    starts = _starts(is_done, rows.has_action)
    if rows.order is None:
        if not (starts.all() or table.fragments[0].has_order):
            raise UnfitData(f"{table.name} keeps its rows in no order, so its episodes need a column for order.")
        return starts.cumsum(dtype=np.int32) - 1
    # The order may count the steps of each episode anew, so the file's own holds wherever the two agree.
    if (starts[1:] | (np.diff(rows.order) >= 0)).all():
        return rows.order[starts].argsort(kind="stable").argsort().astype(np.int32)[starts.cumsum() - 1]
    by_order = rows.order.argsort(kind="stable")
    if len(tied := np.flatnonzero(np.diff(rows.order[by_order]) == 0)):
        raise UnfitData(
            f"{table.place(by_order[tied[0] + 1])} has the same order as another row, and the file is in no order, so "
            "it is not clear which episode it belongs to. Name the column of episodes."
        )
    return (_starts(is_done[by_order], rows.has_action[by_order]).cumsum(dtype=np.int32) - 1)[rows.order]


def _starts(is_done: np.ndarray, has_action: np.ndarray) -> np.ndarray:
    """A row without an action holds the final observation of the episode before it."""
    return np.append(True, has_action[1:] & (is_done | ~has_action)[:-1])
