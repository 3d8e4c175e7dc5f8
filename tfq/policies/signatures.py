"""What every export asks of its inputs, and shows beside the action. The same code runs in a graph and on NumPy."""

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from tfq.nn.distributions import ActionValues, Categorical, Mixed
from tfq.nn.runtime.arrays import Array, namespace
from tfq.policies.metadata import Description
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.actions import ActionSpec
from tfq.spaces.days import MOST_DAYS
from tfq.spaces.observations import MASK, Leaf, ObservationSpec
from tfq.spaces.rollout import CHOICE
from tfq.spaces.sequence_batches import with_list_mask
from tfq.spaces.sequences import ItemList
from tfq.utils.errors import UsageError

OVERFLOW = "the observation is so large that the network overflows"
IN_ROW = ", in row "

_NOT_FINITE, _OUTSIDE = "holds NaN or infinity", "holds a value outside its space"
_NO_DATE = "must be a date, as days since 1970-01-01"
_LARGEST = np.finfo(np.float32).max


class Check(NamedTuple):
    is_sound: Array  # `[rows, columns]`
    widths: dict[str, int]  # how many of the columns each input has
    fault: str


def finite(x: Array) -> Array:
    """LiteRT has no operation for this. A comparison with NaN is false."""
    return namespace(x).abs(x) <= _LARGEST


def checks_of(inputs: Mapping[str, Array], description: Description) -> Iterator[Check]:
    """For inputs of the right shapes, with indices for categories."""
    spec = description.spec.observations
    inputs = spec.join(inputs, namespace(next(iter(inputs.values()))))
    leaves = [leaf for leaf in spec.joined.leaves if all(leaf.shape) and leaf.name not in spec.along]
    for leaf in (each for each in leaves if each in spec.groups):
        yield _of_columns(leaf, inputs[leaf.name], spec.groups[leaf])
    leaves = [leaf for leaf in leaves if leaf not in spec.groups]
    for columns, fault, most in (
        ([leaf for leaf in leaves if leaf.may_lack and not leaf.span], _NOT_FINITE, _LARGEST),
        ([leaf for leaf in leaves if leaf.span], _NO_DATE, np.float32(MOST_DAYS)),
    ):
        if widths := {leaf.name: leaf.frames for leaf in columns}:
            may_lack = np.repeat([leaf.may_lack for leaf in columns], columns[0].frames)
            yield Check(_within(_joined(inputs, widths), most, may_lack), widths, fault)
    checked = {leaf.name for leaf in spec.leaves if leaf.may_lack or leaf.span or leaf.name not in inputs}
    shapes = {name: shape for name, (shape, dtype) in description.inputs.items() if dtype == "float32"}
    if floats := {name: math.prod(shape) for name, shape in shapes.items() if all(shape) and name not in checked}:
        yield Check(finite(_joined(inputs, floats)), floats, _NOT_FINITE)
    if leaves := [leaf for leaf in leaves if leaf.kind != "box"]:
        x = _joined(inputs, whole := {leaf.name: math.prod(leaf.shape) for leaf in leaves})
        lowest, highest = (
            np.concatenate([np.broadcast_to(leaf.limits[end], leaf.shape) for leaf in leaves], None) for end in (0, 1)
        )
        yield Check((x >= lowest) & (x <= highest), whole, _OUTSIDE)
    for items in spec.lists:
        yield from _of_list(items, inputs, spec)
    if spec.mask_source and (picks := description.spec.actions.discrete):
        xp = namespace(inputs[MASK])
        mask, ends = with_list_mask(spec, inputs, xp)[MASK], (0, None) if spec.chosen else (0, *accumulate(picks.sizes))
        allowed = [xp.max(mask[:, start:end])[:, None] for start, end in pairwise(ends)]
        yield Check(xp.concat(allowed) > 0, {MASK: picks.width}, "allows no action")


def _of_columns(joined: Leaf, x: Array, columns: list[Leaf]) -> Check:
    """For the joined columns of a wide table."""
    if joined.kind == "box":
        is_sound, fault = _within(x, _LARGEST, np.array([leaf.may_lack for leaf in columns])), _NOT_FINITE
    else:
        is_sound, fault = (x >= joined.limits[0]) & (x <= joined.limits[1]), _OUTSIDE
    if joined.frames > 1:
        xp = namespace(x)
        is_sound = xp.max(xp.transpose(1 - xp.astype(is_sound, "float32"), (0, 2, 1))) < 1
    return Check(is_sound, {leaf.name: 1 for leaf in columns}, fault)


def _within(x: Array, most: np.floating, may_lack: np.ndarray) -> Array:
    """NaN passes in the columns that may lack a value."""
    xp = namespace(x)
    size = xp.abs(x)
    return (size <= most) | ((xp.astype(size > most, "float32") < 1) & may_lack)


def _of_list(items: ItemList, inputs: Mapping[str, Array], spec: ObservationSpec) -> Iterator[Check]:
    """Its padding may hold anything."""
    xp = namespace(first := inputs[spec.members[items][0].name])
    places = xp.places(first, 1)
    present = items.present(inputs, places)
    if items.count:
        count, length = inputs[items.count][:, None], xp.sum(xp.astype(present, "int64"))[:, None]
        yield Check(count == length, {items.count: 1}, f"must be from 0 to the length of {items.name}")
    yield Check(
        throughout(~present | (places < items.limit)),
        {items.name: 1},
        f"has more items than max_items, which is {items.limit}",
    )
    for leaf in spec.members[items] + ([spec.mask_leaf] if items.is_chosen_from and spec.mask_source else []):
        x = inputs[leaf.name]
        if all(leaf.shape) and (leaf.dtype == "float32" or leaf.kind != "box"):
            is_sound = finite(x) if leaf.kind == "box" else (x >= leaf.limits[0]) & (x <= leaf.limits[1])
            is_sound = is_sound if leaf.name == MASK else _by_item(is_sound) | ~present
            yield Check(throughout(is_sound), {leaf.name: 1}, _NOT_FINITE if leaf.kind == "box" else _OUTSIDE)


def _by_item(flags: Array, axes: int = 2) -> Array:
    """Without a negation, which TensorFlow would fold into the comparison, and so let NaN pass."""
    xp = namespace(flags)
    faults = 1 - xp.astype(flags, "float32")
    while len(faults.shape) > axes:
        faults = xp.max(faults)
    return faults < 1


def throughout(flags: Array) -> Array:
    return _by_item(flags, 1)[:, None]


def _joined(inputs: Mapping[str, Array], widths: dict[str, int]) -> Array:
    xp = namespace(inputs[next(iter(widths))])
    return xp.concat([xp.reshape(inputs[name], (-1, width)) for name, width in widths.items()])


def shape_rule(name: str, shape: tuple[int | None, ...]) -> str:
    """The shape that was given follows it."""
    sizes = ", ".join("items" if size is None else str(size) for size in ("rows", *shape))
    along = " and the same items, at least 1, throughout its list" * (None in shape)
    return f"{name} must have shape [{sizes}], with the same rows in every input{along}, not "


def require_sound(inputs: Mapping[str, np.ndarray], description: Description) -> None:
    for is_sound, widths, fault in checks_of(inputs, description):
        if not is_sound.all():
            row = int(is_sound.all(1).argmin())
            culprit = np.repeat(list(widths), list(widths.values()))[is_sound[row].argmin()]
            raise UsageError(f"{culprit} {fault}{in_row(row, len(is_sound))}")


def in_row(row: int, rows: int) -> str:
    """Ends a message about one row of a batch, which counts from 0."""
    return f"{IN_ROW}{row}" * (rows > 1)


def action_outputs(actions: ActionSpec, choice: Array) -> dict[str, Array]:
    """`action`, or one output for each leaf of a Dict or Tuple. Categories are still indices."""
    xp = namespace(choice)
    return actions.to_outputs(actions.to_factors(choice, xp), xp)


def by_leaf(actions: ActionSpec, action: Array) -> dict[str, Array]:
    """Returns the same outputs for whole actions."""
    xp = namespace(action)
    return actions.to_outputs([own for _, own in actions.by_factor(action, xp)], xp)


def details(distribution: Any, value: Array | None, units: ValueUnits) -> dict[str, Array]:
    """The outputs of `inspect`."""
    shown = {} if value is None else {"value": units.for_user(value)}
    if isinstance(distribution, ActionValues):
        shown["q_values"] = units.for_user(distribution.q_values)
    if isinstance(picks := distribution.picks if isinstance(distribution, Mixed) else distribution, Categorical):
        shown["probabilities"] = picks.probabilities()
    # A signature needs an output, and a user's head may have none of these.
    # It is the head's own choice, before any rate limit.
    return shown or {CHOICE: type(distribution).greedy(distribution)}


def served_log_prob(actions: ActionSpec, log_prob: Array) -> Array:
    """The caller sees the environment's units, so a density has to be in them too."""
    if box := actions.box:
        half_range = box.scaling.half_range
        return log_prob - np.log(half_range[half_range > 0]).sum()
    return log_prob
