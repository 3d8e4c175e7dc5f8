"""The constants, activations and loops of the C file, as they are collected."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tfq.exporting.c.functions import DEFINITIONS, RESERVED
from tfq.exporting.c.syntax import TYPES, Names, literals
from tfq.exporting.c.values import Array, Read, Value

_COUNTERS = "ijklmnopqrstuvwxyz"
_INDENT = "    "
_WIDTH = 120


class Program:
    def __init__(self, known: Mapping[str, np.ndarray]) -> None:
        """`known` has the names of constants that may come up, such as the weights."""
        self._known = {_key(content): name for name, content in known.items()}
        self._names = Names([*RESERVED, *_COUNTERS, "in", "out", "state"])
        self._constants: dict[tuple[str, bytes], Array] = {}
        self._defined: list[Array] = []
        self._lines: list[str] = []
        self.activation_bytes = 0

    @property
    def weights(self) -> int:
        return sum(each.size for each in self._defined)

    def constant(self, content: np.ndarray, name: str = "table") -> Value:
        """It gets an array in the file only if a loop needs one."""
        if (key := _key(content)) not in self._constants:
            name = self._known.get(key, f"{name}_constants")
            self._constants[key] = Array(name, content.dtype.name, content.size, content=content.ravel())
        return Value.of(self._constants[key], content.shape)

    def activation(self, name: str, dtype: str, shape: tuple[int, ...], initial: np.ndarray | None = None) -> Value:
        """Declares an array on the stack. `initial` is one number for all its elements."""
        size = int(np.prod(shape))
        array = Array(self._names.take(name), dtype, size, is_scalar=size == 1, is_reusable=True)
        value = replace(Value.of(array, shape), name=name)
        if not size:
            return value
        self.activation_bytes += size * np.dtype(dtype).itemsize
        declaration = f"{TYPES[dtype]} {array.name}" + f"[{size}]" * (size > 1)
        is_zeroed = size > 1 and initial == 0
        self._lines += ["", f"{declaration} = {{0}};" if is_zeroed else f"{declaration};"]
        if initial is not None and not is_zeroed:
            self.assign(value, self.constant(initial))
        return value

    def stored(self, value: Value) -> Value:
        """Computes an expression, where it can in the place of an activation that nothing else reads."""
        if value.is_stored:
            return value
        for array, places in value.reads:
            if array.is_reusable and array.dtype == value.dtype and _is_whole(array, places):
                target = replace(Value.of(array, value.shape), name=value.name)
                self.assign(target, value)
                return target
        return self.copied(value)

    def copied(self, value: Value) -> Value:
        target = self.activation(value.name, value.dtype, value.shape)
        self.assign(target, value)
        return target

    def table(self, value: Value) -> str:
        """Returns the name of an array that holds the elements in their order, for an index that varies."""
        if not (value.is_stored and _is_whole(*value.reads[0])):
            value = self.copied(value)
        value.share()
        return self._name_of(value.reads[0].array)

    def assign(self, target: Value, value: Value) -> None:
        self.loop("{} = {};", target, value)

    def return_unless(self, flag: Value) -> None:
        self._lines.append("")
        self.loop("if (!({}))\n    return 0;", flag)
        self._lines.append("")

    def loop(self, statement: str, *values: Value) -> None:
        """Runs a statement for each element of values that broadcast. It has a `{}` or a `{N}` for each."""
        shape = np.broadcast_shapes(*(each.shape for each in values))
        if 0 in shape:
            return
        sizes = [size for size in shape if size > 1]
        texts = [
            each.template.format(*(self._element(Read(array, places.squeeze())) for array, places in each.reads))
            for each in (each.spread(shape) for each in values)
        ]
        for depth, (i, size) in enumerate(zip(_COUNTERS, sizes, strict=False)):
            self._lines.append(f"{_INDENT * depth}for (int {i} = 0; {i} < {size}; {i}++)")
        self._lines += [_INDENT * len(sizes) + line for line in statement.format(*texts).splitlines()]

    def _element(self, read: Read) -> str:
        array, places = read
        if array.content is not None:
            numbers = array.content[places]
            if (numbers == numbers.flat[0]).all():
                return literals(numbers.ravel()[:1])[0]
            if numbers.dtype.kind == "i" and np.abs(numbers, dtype=float).max() < 2**15 and (rule := _affine(numbers)):
                return rule if rule.isalnum() else f"({rule})"
        if array.is_scalar:
            return array.name
        if not (index := _affine(places)):
            (listed,) = self.constant(places.astype(np.int32), "order").reads
            index = self._element(listed)
        return f"{self._name_of(array)}[{index}]"

    def _name_of(self, array: Array) -> str:
        if array.content is not None and array not in self._defined:
            array.name = self._names.take(array.name)
            self._defined.append(array)
        return array.name

    def body(self) -> str:
        # A scalar gets its first value where it is declared.
        text = re.sub(r"(?m) (\w+);\n\1 = ", r" \1 = ", "\n".join(self._lines))
        lines = [
            piece
            for line in text.splitlines()
            for piece in textwrap.wrap(
                _INDENT + line, _WIDTH, subsequent_indent=_INDENT * 4, break_long_words=False, break_on_hyphens=False
            )
            or [""]
        ]
        return "\n".join(lines).strip("\n")

    def definitions(self) -> str:
        """Returns the constants, and the functions that the body calls."""
        called = set(re.findall(r"(\w+)\(", "".join(self._lines)))
        parts = [*map(_definition, self._defined), *(text for name, text in DEFINITIONS.items() if name in called)]
        return "".join(f"{part}\n\n" for part in parts)


def _key(content: np.ndarray) -> tuple[str, bytes]:
    return content.dtype.name, content.tobytes()


def _is_whole(array: Array, places: np.ndarray) -> bool:
    return np.array_equal(places.ravel(), np.arange(array.size))


def _affine(numbers: np.ndarray) -> str | None:
    """Returns them as a sum of the loops' counters, such as `64 * i + j`, if they are one."""
    first = int(numbers.flat[0])
    steps = [int(numbers.take(1, axis).flat[0]) - first for axis in range(numbers.ndim)]
    counters: tuple[np.ndarray, ...] = np.indices(numbers.shape, sparse=True)
    if np.any(numbers != first + sum(step * counter for step, counter in zip(steps, counters, strict=True))):
        return None
    terms = [i if step == 1 else f"{step} * {i}" for i, step in zip(_COUNTERS, steps, strict=False) if step]
    return " + ".join([str(first)] * bool(first or not terms) + terms).replace("+ -", "- ")


def _definition(array: Array) -> str:
    assert array.content is not None
    texts = literals(array.content)
    count = (_WIDTH - len(_INDENT)) // (max(map(len, texts)) + 2)
    rows = "".join(f"{_INDENT}{', '.join(texts[at : at + count])},\n" for at in range(0, len(texts), count))
    return f"static const {TYPES[array.dtype]} {array.name}[{array.size}] = {{\n{rows}}};"
