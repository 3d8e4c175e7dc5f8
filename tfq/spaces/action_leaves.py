"""The leaves of a Dict or Tuple action. Inside tfq they lie side by side in one row, the discrete ones first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfq.spaces.categories import NONE, Categories
from tfq.spaces.paths import Path, follow, nested
from tfq.utils.errors import RunError


@dataclass(frozen=True)
class ActionLeaf:
    """One array of the action, and where it lies in the space and in a row."""

    name: str  # of its output in an export
    path: Path
    in_tuple: tuple[bool, ...]  # for each key of the path
    shape: tuple[int, ...]
    dtype: str
    start: int  # its first column
    options: int  # its entries in a mask. A Box has none
    categories: Categories = NONE  # of a table's column

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def is_whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"


ActionLeaves = tuple[ActionLeaf, ...]


def in_columns(parts: ActionLeaves) -> list[ActionLeaf]:
    return sorted(parts, key=lambda part: part.start)


def summary_of(space: str, parts: ActionLeaves) -> str:
    return space + f" of {' and '.join(part.name for part in in_columns(parts)):.200}" * bool(parts)


def _as_the_space(parts: Sequence[ActionLeaf], values: Sequence[Any]) -> Any:
    tuples = {part.path[:depth] for part in parts for depth, is_tuple in enumerate(part.in_tuple) if is_tuple}
    return nested({part.path: value for part, value in zip(parts, values, strict=True)}, tuples)


def unflattened(parts: ActionLeaves, action: np.ndarray) -> Any:
    """From one row to what `env.step` takes, or from a batch to the same with rows in each leaf."""
    values = []
    for part in parts:
        value = action[..., part.columns].reshape(action.shape[:-1] + part.shape)
        if np.dtype(part.dtype).kind in "iu" and np.dtype(part.dtype).itemsize < 8:
            # Where a bound is missing.
            value = np.asarray(value.clip(np.iinfo(part.dtype).min, np.iinfo(part.dtype).max))
        if part.categories:
            values.append(part.categories.array[value.astype(int)])
        else:
            values.append(int(value) if part.options and not value.ndim else value.astype(part.dtype))
    return _as_the_space(parts, values)


def flattened(parts: ActionLeaves, action: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
    """The reverse, in float64."""
    values = []
    for part in in_columns(parts):
        try:
            value = np.asarray(follow(action, part.path))
        except (KeyError, IndexError, TypeError, ValueError):
            raise RunError(f"{part.name} is missing") from None
        if part.categories:
            value = part.categories.codes(value.flat, part.name).reshape(value.shape)
        if value.shape != rows + part.shape or value.dtype.kind not in "biuf":
            raise RunError(f"{part.name} must be numbers of shape {rows + part.shape}, not {value!r:.80}")
        values.append(value.reshape(*rows, math.prod(part.shape)))
    return np.concatenate(values, -1, dtype=np.float64)


def split_by_leaf(parts: ActionLeaves, actions: np.ndarray) -> dict[str, np.ndarray]:
    """A batch under the names of its leaves, as a table has it."""
    leaves = {}
    for part in parts:
        values = actions[:, part.columns].reshape(-1, *part.shape).astype(np.int64 if part.is_whole else np.float64)
        leaves[part.name] = part.categories.array[values.astype(int)] if part.categories else values
    return leaves


def with_codes(parts: ActionLeaves, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """An export's outputs, with indices in the leaves that are categories."""
    coded = (part for part in parts if part.categories and part.name in outputs)
    return {**outputs, **{part.name: part.categories.codes(outputs[part.name], part.name) for part in coded}}


def joined_outputs(parts: ActionLeaves, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """An export's outputs, with one `action` in place of those of its leaves."""
    rest = dict(outputs)
    if not parts or parts[0].name not in rest:
        return rest
    leaves = [rest.pop(part.name) for part in in_columns(parts)]
    return rest | {"action": np.concatenate([each.reshape(len(each), -1) for each in leaves], 1)}


def flat_mask(parts: ActionLeaves, mask: Any, join: Any) -> Any:
    """From a dict or tuple with an entry for each masked leaf. `join` flattens one entry."""
    masked = [part for part in in_columns(parts) if part.options]
    entries = dict(_entries(mask, (), {part.path for part in parts}))
    if strangers := entries.keys() - {part.path for part in masked}:
        known = ", ".join(part.name for part in masked)
        key = ".".join(map(str, ("action", *min(strangers, key=str))))
        raise RunError(f"the mask has an entry for {key}, and the discrete leaves of the action are {known}")
    given = {path: join(entry) for path, entry in entries.items()}
    leading = next((each.shape[:-1] for each in given.values()), ())
    rows = [given[part.path] if part.path in given else np.ones((*leading, part.options), np.int8) for part in masked]
    for part, row in zip(masked, rows, strict=True):
        if row.shape[-1] != part.options:
            raise RunError(f"the mask of {part.name} has {row.shape[-1]} entries, and it has {part.options} options")
    return np.concatenate(rows, -1)


def _entries(mask: Any, path: Path, leaves: set[Path]) -> list[tuple[Path, Any]]:
    if mask is None:
        return []
    is_branch = any(leaf[: len(path)] == path != leaf for leaf in leaves)
    if not (is_branch and isinstance(mask, Mapping | tuple | list)):
        return [(path, mask)]
    pairs = mask.items() if isinstance(mask, Mapping) else enumerate(mask)
    return [entry for key, part in pairs for entry in _entries(part, (*path, key), leaves)]


def nested_mask(parts: ActionLeaves, mask: np.ndarray) -> Any:
    """As Gymnasium writes it, with None for a Box."""
    ordered = in_columns(parts)
    pieces = dict(zip(ordered, np.split(mask, np.cumsum([part.options for part in ordered])[:-1]), strict=True))
    return _as_the_space(parts, [pieces[part] if part.options else None for part in parts])
