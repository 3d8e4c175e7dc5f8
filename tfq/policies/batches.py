"""A caller's batch of observations, as checked arrays with one row for each."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfq.spaces.observations import MASK, Leaf, Observation, ObservationSpec, pick_list
from tfq.spaces.paths import dotted, nested
from tfq.utils.errors import RunError, UsageError

MOST_ROWS = 1_000_000
MOST_NUMBERS = 2**28
"""In all inputs of one call. As float32, that is 1 GiB."""

_TUPLE_FORMS = (
    "Rows and parts cannot be told apart in this batch. Give a tuple with one array for each part of the observation, "
    "or a list with one tuple for each row."
)


def read_rows(spec: ObservationSpec, observations: Any, mask: Any, state_size: int) -> Observation:
    """Each leaf as `[rows, *frame_shape]`."""
    try:
        if spec.lists or spec.parts:
            return _row_by_row(spec, observations, mask, state_size)
        columns = _columns(spec, observations, mask)
        rows = require_same_count({leaf.label: count_rows(columns[leaf.name], leaf.label) for leaf in spec.leaves})
        _require_room(spec, rows, state_size)
        return {leaf.name: _converted(leaf, columns[leaf.name], rows) for leaf in spec.leaves}
    except RunError as error:
        raise UsageError(f"The batch does not fit the policy: {error}.") from None


def _require_room(spec: ObservationSpec, rows: int, state_size: int) -> None:
    numbers = rows * (state_size + sum(math.prod(leaf.shape) for leaf in spec.leaves))
    if numbers > MOST_NUMBERS:
        raise UsageError(f"The batch has {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}. Split it.")


def with_room_for(spec: ObservationSpec, observations: Sequence[Any]) -> ObservationSpec:
    """The list that is chosen from may be longer than any in training."""
    if not (items := spec.chosen):
        return spec
    first = spec.members[items][:1]
    longest = max((len(items.columns(pick_list(items, each), first)[0]) for each in observations), default=0)
    return spec.with_lengths({items.name: min(longest, items.limit)}) if longest > items.length else spec


def _row_by_row(spec: ObservationSpec, observations: Any, mask: Any, state_size: int) -> Observation:
    """For parts that differ in their form from one row to the next."""
    parts: list[Any] = [leaf for leaf in spec.seen if leaf.name != MASK]
    parts += [part for items, leaves in spec.members.items() for part in ([items] if items.count else leaves)]
    parts += [spec.mask_leaf] if mask is None and spec.mask_source else []
    columns = dict(_branch(parts, observations, 0)) if parts else {}
    masks = columns.pop(MASK, mask)
    masks = None if masks is None else split_rows(masks, MASK) if spec.parts else mask_rows(masks)
    by_path = {
        part.path: split_rows(columns[part.name], part.label, isinstance(part, Leaf))
        for part in parts
        if part.name in columns
    }
    counts = {repr(dotted(path)): len(column) for path, column in by_path.items()}
    count = require_same_count(counts | ({} if masks is None else {repr(MASK): count_rows(masks, MASK)}))
    rows = [nested({path: column[index] for path, column in by_path.items()}) for index in range(count)]
    _require_room(spec := with_room_for(spec, rows), count, state_size)
    batch = {leaf.name: np.empty((count, *leaf.frame_shape), leaf.dtype) for leaf in spec.leaves}
    for index, row in enumerate(rows):
        try:
            for name, value in spec.flatten(row, None if masks is None else masks[index]).items():
                batch[name][index] = value
        except RunError as error:
            raise RunError(f"in row {index}, {error}") from None
    return batch


def split_batch(observations: Any, mask: Any, masks_have_parts: bool) -> tuple[list[Any], Sequence[Any]]:
    """Returns each row's observation and its mask, without checking either against a space."""
    rows = split_rows(observations, "observations")
    if mask is None:
        return rows, [None] * len(rows)
    masks = split_rows(mask, MASK) if masks_have_parts else mask_rows(mask)
    require_same_count({"observations": len(rows), MASK: count_rows(masks, MASK)})
    return rows, masks


def split_rows(batch: Any, label: str, by_parts: bool = True) -> list[Any]:
    """With `by_parts`, a dict or a tuple holds a batch, or None, for each part of a row. Anything else holds rows."""
    if not (by_parts and isinstance(batch, Mapping | tuple) and batch):
        count_rows(batch, label)
        # A table iterates over the names of its columns.
        return list(batch if isinstance(batch, list | tuple) else np.asarray(batch))
    named = batch if isinstance(batch, Mapping) else dict(enumerate(batch))
    parts = {key: split_rows(part, f"{label}[{key!r}]") for key, part in named.items() if part is not None}
    count = require_same_count({f"{label}[{key!r}]": len(part) for key, part in parts.items()} or {label: 0})
    rows = [{key: parts[key][index] if key in parts else None for key in named} for index in range(count)]
    return rows if isinstance(batch, Mapping) else [tuple(row.values()) for row in rows]


def count_rows(column: Any, label: str) -> int:
    if isinstance(column, str | Mapping) or not hasattr(column, "__len__") or getattr(column, "shape", None) == ():
        raise UsageError(f"{label} must hold rows along its first axis, and is {column!r:.80}. For one, use act.")
    if len(column) > MOST_ROWS:
        raise UsageError(f"The batch has {len(column):,} rows, and the limit is {MOST_ROWS:,}. Split it.")
    return len(column)


def require_same_count(counts: Mapping[str, int]) -> int:
    (first, rows), *others = counts.items()
    for label, count in others:
        if count != rows:
            raise UsageError(f"{first} has {rows:,} rows, and {label} has {count:,}. They must be as many.")
    return rows


def mask_rows(mask: Any) -> Any:
    """A tuple of batches, one for each component of the action, is joined. Anything else has its rows first."""
    if not _has_batched_parts(mask):
        return mask
    parts = [np.asarray(mask_rows(part)) for part in mask]
    require_same_count({f"part {index} of {MASK!r}": len(part) for index, part in enumerate(parts)})
    return np.concatenate([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts], 1)


def _has_batched_parts(mask: Any) -> bool:
    if not (isinstance(mask, tuple) and mask):
        return False
    return all(getattr(part, "ndim", 0) > 1 or _has_batched_parts(part) for part in mask)


def _columns(spec: ObservationSpec, observations: Any, mask: Any) -> dict[str, Any]:
    leaves = [leaf for leaf in spec.seen if leaf.name != MASK or mask is None]
    columns = dict(_branch(leaves, observations, 0)) if leaves else {}
    if mask is not None or MASK in columns:
        columns[MASK] = mask_rows(columns[MASK] if mask is None else mask)
    return columns


def _branch(leaves: list[Leaf], batch: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """The columns of the leaves that share the first `depth` keys, which have led to `batch`."""
    if len(leaves[0].path) == depth:
        yield leaves[0].name, batch
        return
    by_key: dict[str | int, list[Leaf]] = {}
    for leaf in leaves:
        by_key.setdefault(leaf.path[depth], []).append(leaf)
    is_rows = _is_one_by_one(by_key, batch)
    for key, below in by_key.items():
        try:
            part = [row[key] for row in batch] if is_rows else batch[key]
        except (KeyError, IndexError, TypeError, ValueError):
            raise RunError(f"{below[0].label} is missing") from None
        if isinstance(batch, tuple) and isinstance(part, tuple) and len(below[0].path) == depth + 1:
            raise UsageError(_TUPLE_FORMS)
        yield from _branch(below, part, depth + 1)


def _is_one_by_one(keys: Collection[str | int], batch: Any) -> bool:
    """Decided by types, so that a form does not change its meaning when there are as many rows as parts."""
    if not isinstance(batch, list | tuple | np.ndarray):
        return False
    count_rows(batch, "The batch")
    if any(isinstance(key, str) for key in keys):
        # A structured array has columns too.
        return not (isinstance(batch, np.ndarray) and batch.dtype.names)
    if isinstance(batch, tuple) and len(batch) == len(keys):
        return False
    if isinstance(batch, list) and all(isinstance(row, tuple | Mapping) and len(row) == len(keys) for row in batch):
        return True
    raise UsageError(_TUPLE_FORMS)


def _converted(leaf: Leaf, column: Any, rows: int) -> np.ndarray:
    with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
        given = np.asarray(column)
        # A copy, since a frame stack outlives the call and the caller may rewrite its array.
        batch = given.astype(leaf.dtype)
        if batch.shape == (rows, *leaf.frame_shape) and leaf.holds(given) and not (leaf.categories or leaf.span):
            return batch
    # The slow way, which reads every form of a mask, and names the row that is wrong.
    alone, batch = ObservationSpec((leaf,)), np.empty((rows, *leaf.frame_shape), leaf.dtype)
    for index, row in enumerate(column):
        try:
            batch[index] = alone.flatten(None, row)[MASK] if leaf.name == MASK else leaf.convert(row)
        except RunError as error:
            hint = ". For one observation, use act" if (rows,) == leaf.frame_shape[:1] and not index else ""
            raise RunError(f"in row {index}, {error}{hint}") from None
    return batch


def read_starts(episode_start: Any, rows: int) -> np.ndarray:
    starts = np.asarray(True if episode_start is None else episode_start)
    if starts.shape not in ((), (rows,)) or not np.isin(starts, (0, 1)).all():
        raise UsageError(
            f"episode_start must be True, False, or one of those for each of the {rows:,} rows, "
            f"not {episode_start!r:.80}."
        )
    return np.broadcast_to(starts.astype(bool), (rows,))


def row_pieces(count: int, leaves: Sequence[Leaf]) -> list[np.ndarray]:
    """Returns row numbers, in parts that any model takes at once. A server's limit is on the text of a request."""
    size = int(np.clip(2**18 // sum(np.prod(leaf.shape, dtype=int) for leaf in leaves), 1, 4096))
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]
