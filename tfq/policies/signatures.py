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
from tfq.spaces.observations import MASK, ObservationSpec
from tfq.spaces.rollout import CHOICE
from tfq.spaces.sequence_batches import with_list_mask
from tfq.spaces.sequences import ItemList
from tfq.utils.errors import UsageError

OVERFLOW = "the observation is so large that the network overflows"

_NOT_FINITE, _OUTSIDE = "holds NaN or infinity", "holds a value outside its space"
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
    shapes = {name: shape for name, (shape, dtype) in description.inputs.items() if dtype == "float32"}
    if floats := {name: math.prod(shape) for name, shape in shapes.items() if all(shape)}:
        yield Check(finite(_joined(inputs, floats)), floats, _NOT_FINITE)
    if leaves := [
        each for each in spec.leaves if each.kind != "box" and all(each.shape) and each.name not in spec.along
    ]:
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
        most = [xp.max(mask[:, start:end])[:, None] for start, end in pairwise(ends)]
        yield Check(xp.concat(most) > 0, {MASK: picks.width}, "allows no action")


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
            culprit = np.repeat(list(widths), list(widths.values()))[is_sound.all(0).argmin()]
            raise UsageError(f"{culprit} {fault}")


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
    return shown or {CHOICE: distribution.greedy()}


def served_log_prob(actions: ActionSpec, log_prob: Array) -> Array:
    """The caller sees the environment's units, so a density has to be in them too."""
    if box := actions.box:
        half_range = box.scaling.half_range
        return log_prob - np.log(half_range[half_range > 0]).sum()
    return log_prob
