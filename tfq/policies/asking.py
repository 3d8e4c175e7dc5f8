"""What a policy of any kind would do in situations that it did not play itself into."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfq.policies.rule import Baseline
from tfq.spaces.action_leaves import flattened
from tfq.spaces.actions import ActionSpec
from tfq.spaces.categories import Category
from tfq.spaces.observations import MASK, Leaf, Observation, ObservationSpec
from tfq.spaces.paths import nested
from tfq.spaces.propensities import is_allowed
from tfq.spaces.sequence_batches import raw_parts
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError

UNKNOWN = -1
"""The choice that stands for a category which a table does not have."""


def rule_choices(rule: Baseline, spec: EnvSpec, rows: Observation, starts: np.ndarray) -> np.ndarray:
    """`rows` are single frames. `starts` flags those that begin an episode."""
    observations, masks, answers = spec.observations, rows.get(MASK), []
    leaves = [leaf for leaf in observations.seen if leaf.name != MASK]
    paths, columns = [leaf.path for leaf in leaves], [_values(leaf, rows[leaf.name], spec.is_table) for leaf in leaves]
    for index, (is_start, *values) in enumerate(zip(starts.tolist(), *columns, strict=True)):
        if is_start:
            rule.reset()
        parts, mask = (
            dict(zip(paths, values, strict=True)),
            observations.mask_for_rule(None if masks is None else masks[index]),
        )
        if observations.mask_source == "observation":
            parts[MASK,] = mask
        if observations.lists:
            parts |= raw_parts(observations, {name: each[index] for name, each in rows.items()})
        answer = rule.ask(_nested(parts), mask)
        # A rule may write its next answer into the same array.
        answers.append(copy.deepcopy(answer) if isinstance(answer, np.ndarray | list | dict | tuple) else answer)
    actions = np.array([_numbers(answer, spec.actions) for answer in answers])
    choices, is_inside = spec.actions.logged_choice(np.nan_to_num(actions))
    is_unknown = bool(spec.actions.categories) & (actions[:, 0] == UNKNOWN)
    is_legal = is_inside & np.isfinite(actions).all(1) & is_allowed(spec.actions, choices, masks)
    for row in np.flatnonzero(~(is_legal | is_unknown))[:1]:
        allowed = "" if masks is None else f" under the mask {np.array2string(masks[row], threshold=50)}"
        raise UsageError(
            f"{rule.name} must return a legal action of {spec.actions.summary}{allowed}, not {answers[row]!r:.200}."
        )
    choices[is_unknown] = UNKNOWN
    return choices


def _numbers(answer: Any, actions: ActionSpec) -> list[float]:
    """NaN for what is no action."""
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
    """As the environment or the table had them."""
    if leaf.categories:
        return leaf.categories.array[rows].tolist()
    if is_table and rows.dtype == np.float32:
        # A decision log holds what the network saw. The digits that it prints as are those of 19.99.
        rows = rows.astype(str).astype(float)
    is_plain = not leaf.frame_shape and (is_table or leaf.kind == "discrete")
    return rows.tolist() if is_plain else list(map(np.array, rows))


def _nested(values: Mapping[tuple[str | int, ...], Any]) -> Any:
    # The usual case of a table, which has millions of rows.
    if all(len(path) == 1 and isinstance(path[0], str) for path in values):
        return {path[0]: value for path, value in values.items()}
    return nested(values)


def newest_frames(spec: ObservationSpec, rows: Observation) -> Observation:
    return {leaf.name: rows[leaf.name][:, -1] if leaf.frames > 1 else rows[leaf.name] for leaf in spec.leaves}


def in_pieces(count: int, leaves: Sequence[Leaf]) -> list[np.ndarray]:
    """Row numbers, in parts that any model takes at once. A server's limit is on the text of a request."""
    size = int(np.clip(2**18 // sum(np.prod(leaf.shape, dtype=int) for leaf in leaves), 1, 4096))
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]
