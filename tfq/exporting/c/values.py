"""A tensor as an expression in C. Slices, reshapes and chains of arithmetic cost no loop until one is stored."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np


@dataclass(eq=False)
class Array:
    """A flat array in the C file: a constant, an activation, or a member of the caller's structs."""

    name: str
    dtype: str
    size: int
    is_scalar: bool = False  # it is declared without brackets
    content: np.ndarray | None = None  # of a constant
    is_reusable: bool = False  # it is an activation that only one expression reads


class Read(NamedTuple):
    array: Array
    places: np.ndarray  # for each element of the tensor, the index into the array


@dataclass(frozen=True)
class Value:
    """Each `{}` of the template stands for one of the reads, whose places all have the tensor's shape."""

    template: str
    reads: tuple[Read, ...]
    dtype: str
    name: str = "value"  # for the array that it may be stored in
    is_infix: bool = False

    @classmethod
    def of(cls, array: Array, shape: tuple[int, ...]) -> Self:
        return cls("{}", (Read(array, np.arange(array.size).reshape(shape)),), array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.reads[0].places.shape

    @property
    def size(self) -> int:
        return self.reads[0].places.size

    @property
    def is_stored(self) -> bool:
        return self.template == "{}"

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Returns the tensor with its elements rearranged, as `move` rearranges an array."""
        return replace(self, reads=tuple(Read(array, np.asarray(move(places))) for array, places in self.reads))

    def spread(self, shape: tuple[int, ...]) -> Self:
        return self.moved(lambda places: np.broadcast_to(places, shape))

    def share(self) -> None:
        """Keeps its arrays from being overwritten."""
        for read in self.reads:
            read.array.is_reusable = False


def combined(template: str, dtype: str, *operands: Value) -> Value:
    """Applies a template to operands that broadcast. It is either a call, or has operators between its operands."""
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    is_infix = not re.fullmatch(r"\w+(\(.*\)|\[.*\])", template)
    texts = [f"({each.template})" if is_infix and each.is_infix else each.template for each in operands]
    reads = tuple(read for each in operands for read in each.spread(shape).reads)
    return Value(template.format(*texts), reads, dtype, operands[0].name, is_infix)
