"""Asking a rule about stored rows: from arrays to the observations that it expects, and from its answers back."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfq.spaces.action_leaves import flattened
from tfq.spaces.actions import ActionSpec
from tfq.spaces.categories import Category
from tfq.spaces.days import as_date
from tfq.spaces.observations import MASK, Leaf, Observation
from tfq.spaces.paths import nested
from tfq.spaces.sequence_batches import raw_parts
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError

UNKNOWN = -1
"""The choice that stands for a category which a table does not have."""


def raw_observations(spec: EnvSpec, frames: Observation) -> Iterator[tuple[Any, Any]]:
    """Yields each row's observation and mask, as the environment or the table had them."""
    observations = spec.observations
    masks = frames.get(MASK)
    leaves = [leaf for leaf in observations.seen if leaf.name != MASK]
    paths = [leaf.path for leaf in leaves]
    columns = [_values(leaf, frames[leaf.name], spec.is_table) for leaf in leaves]
    for index, *values in zip(range(len(next(iter(frames.values())))), *columns, strict=True):
        parts = dict(zip(paths, values, strict=True))
        mask = observations.mask_for_rule(None if masks is None else masks[index])
        if observations.mask_source == "observation":
            parts[MASK,] = mask
        if observations.lists:
            parts |= raw_parts(observations, {name: each[index] for name, each in frames.items()})
        yield _nested(parts), mask


def read_answers(name: str, answers: Sequence[Any], actions: ActionSpec, masks: np.ndarray | None) -> np.ndarray:
    """Returns the choices that the answers of the rule `name` stand for, and refuses an illegal one."""
    numbers = np.array([numbers_of(answer, actions) for answer in answers])
    choices, is_inside = actions.logged_choice(np.nan_to_num(numbers))
    is_unknown = bool(actions.categories) & (numbers[:, 0] == UNKNOWN)
    is_accepted = is_unknown | (is_inside & np.isfinite(numbers).all(1) & actions.allows(choices, masks))
    if not is_accepted.all():
        row = int(is_accepted.argmin())
        allowed = "" if masks is None else f" under the mask {np.array2string(masks[row], threshold=50)}"
        raise UsageError(f"{name} must return a legal action of {actions.summary}{allowed}, not {answers[row]!r:.200}.")
    choices[is_unknown] = UNKNOWN
    return choices


def numbers_of(answer: Any, actions: ActionSpec) -> list[float]:
    """Returns an answer as one row of numbers, with NaN for what is no action."""
    try:
        if actions.categories:
            return [actions.categories.code(answer, "")]
        if actions.parts:
            return flattened(actions.parts, answer).tolist()
        return np.asarray(answer, float).reshape(actions.width).tolist()
    except RunError:
        return [UNKNOWN if actions.categories and isinstance(answer, Category | np.generic) else np.nan] * actions.width
    except (TypeError, ValueError):
        return [np.nan] * actions.width


def _values(leaf: Leaf, rows: np.ndarray, is_table: bool) -> list[Any]:
    if leaf.categories:
        return np.array(leaf.categories, object)[rows].tolist()
    if leaf.span:
        return [None if math.isnan(days) else as_date(days, "day" in leaf.periods) for days in rows.tolist()]
    if is_table and rows.dtype == np.float32:
        # A decision log holds what the network saw. The digits that it prints as are those of 19.99.
        rows = rows.astype(str).astype(float)
    if leaf.may_lack:
        return np.where(rows == rows, rows, np.array(None)).tolist()
    is_plain = not leaf.frame_shape and (is_table or leaf.kind == "discrete")
    return rows.tolist() if is_plain else list(map(np.array, rows))


def _nested(values: Mapping[tuple[str | int, ...], Any]) -> Any:
    # The usual case of a table, which has millions of rows.
    if all(len(path) == 1 and isinstance(path[0], str) for path in values):
        return {path[0]: value for path, value in values.items()}
    return nested(values)
