"""What every export asks of its inputs. The same code runs inside a graph, and on NumPy arrays to name a fault."""

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tfq.core.actions import DiscreteActions
from tfq.core.errors import UsageError
from tfq.core.observations import MASK
from tfq.nn.arrays import Array, namespace
from tfq.serving.description import Description

OVERFLOW = "the observation is so large that the network overflows"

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
    shapes = {name: shape for name, (shape, dtype) in description.inputs.items() if dtype == "float32"}
    if floats := {name: math.prod(shape) for name, shape in shapes.items() if math.prod(shape)}:
        yield Check(finite(_joined(inputs, floats)), floats, "holds NaN or infinity")
    if leaves := [each for each in description.spec.observations.leaves if each.kind != "box" and 0 not in each.shape]:
        x = _joined(inputs, whole := {leaf.name: math.prod(leaf.shape) for leaf in leaves})
        lowest, highest = (
            np.concatenate([np.broadcast_to(leaf.limits[end], leaf.shape) for leaf in leaves], None) for end in (0, 1)
        )
        yield Check((x >= lowest) & (x <= highest), whole, "holds a value outside its space")
    if MASK in inputs:
        assert isinstance(description.spec.actions, DiscreteActions)
        sizes, xp = description.spec.actions.sizes, namespace(inputs[MASK])
        most = [xp.max(inputs[MASK][:, start:end])[:, None] for start, end in pairwise((0, *accumulate(sizes)))]
        yield Check(xp.concat(most) > 0, {MASK: len(sizes)}, "allows no action")


def _joined(inputs: Mapping[str, Array], widths: dict[str, int]) -> Array:
    xp = namespace(inputs[next(iter(widths))])
    return xp.concat([xp.reshape(inputs[name], (-1, width)) for name, width in widths.items()])


def shape_rule(name: str, shape: tuple[int, ...]) -> str:
    """The shape that was given follows it."""
    return f"{name} must have shape {['rows', *shape]}, with the same rows in every input, not ".replace("'", "")


def require_sound(inputs: Mapping[str, np.ndarray], description: Description) -> None:
    for is_sound, widths, fault in checks_of(inputs, description):
        if not is_sound.all():
            culprit = np.repeat(list(widths), list(widths.values()))[is_sound.all(0).argmin()]
            raise UsageError(f"{culprit} {fault}")
