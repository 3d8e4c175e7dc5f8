"""Lists at their own lengths, in a request. The model takes them padded, with a count."""

import math
from typing import Any, NamedTuple

from tfq.policies.metadata import Description
from tfq.serving.limits import MAX_BODY_BYTES
from tfq.spaces.sequences import MASK
from tfq.utils.errors import UsageError


class ServedList(NamedTuple):
    counter: str  # the input, which a request may leave out
    members: dict[str, tuple[int, ...]]  # the shape of one item in each. A mask comes last


def served_lists(description: Description) -> list[ServedList]:
    if not (along := description.spec.observations.along):
        return []
    inputs = description.inputs
    return [
        ServedList(
            items.count, {name: inputs[name][0][1:] for name in along if along[name] == items and name in inputs}
        )
        for items in description.spec.observations.lists
    ]


def padded_size(raw: bytes, lists: list[ServedList]) -> int:
    """The work of reading it, as a size. Half of a short body may be one long row, and the rest empty ones."""
    return max(len(raw), raw.count(b"]") * raw.count(b",") // 4) if lists else len(raw)


def padded(columns: dict[str, Any], served: ServedList) -> dict[str, Any]:
    """The list's inputs, from JSON with one value for each row."""
    lengths = {name: _lengths(columns[name], name) for name in served.members}
    first = next(iter(lengths))
    given = columns.get(served.counter)
    counts = lengths[first] if given is None else given
    if not (isinstance(counts, list) and all(type(count) is int for count in counts)):
        raise UsageError(f"{served.counter} must hold a whole number for each row.")
    for name, own in lengths.items():
        may_be_longer = given is not None or (name == MASK and served.counter)
        if len(own) != len(counts):
            raise UsageError("Every input needs a leading batch dimension of the same size, at least 1.")
        for length, count in zip(own, counts, strict=True):
            if length < count or (length > count and not may_be_longer):
                raise UsageError(
                    f"{name} has {length} items where {first if given is None else served.counter} has {count}."
                )
    longest = max(1, *(length for own in lengths.values() for length in own))
    if longest * len(counts) * sum(map(math.prod, served.members.values())) > MAX_BODY_BYTES:
        raise UsageError(f"Padded to its longest row, {first} would hold over {MAX_BODY_BYTES} numbers.")
    result = {
        name: [row + [_zeros(shape)] * (longest - len(row)) for row in columns[name]]
        for name, shape in served.members.items()
    }
    return result | ({served.counter: counts} if served.counter else {})


def _lengths(rows: Any, name: str) -> list[int]:
    if not (isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows)):
        raise UsageError(f"{name} must hold a list of items for each row.")
    return list(map(len, rows))


def _zeros(shape: tuple[int, ...]) -> Any:
    return [_zeros(shape[1:])] * shape[0] if shape else 0
