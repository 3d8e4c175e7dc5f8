"""From TensorFlow's operations to C, for one row. All that does not depend on the inputs is computed here and now."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, islice, pairwise
from string import Template
from typing import Any

import numpy as np

from tfq.exporting.c.functions import TEMPLATES
from tfq.exporting.c.program import Program
from tfq.exporting.c.syntax import TYPES
from tfq.exporting.c.values import Value, combined
from tfq.exporting.portable_graph import PortableGraph
from tfq.nn.runtime.backend import tf

Operand = np.ndarray | Value
"""A constant, or what depends on the inputs."""

_IDENTITIES = {"Identity", "IdentityN", "StopGradient", "EnsureShape"}
_OF_THE_SHAPE = {"Shape", "Size", "ZerosLike", "OnesLike"}
# These only rearrange one operand, which is the first but for Split.
_MOVES = {
    *("BroadcastTo", "ExpandDims", "GatherV2", "Reshape", "ReverseV2", "Slice", "Split", "SplitV", "Squeeze"),
    *("StridedSlice", "Tile", "Transpose", "Unpack"),
}
# As the second operand, these change nothing.
_NEUTRAL = {"AddV2": 0, "BiasAdd": 0, "Sub": 0, "Mul": 1, "RealDiv": 1}
# So many numbers in one expression are as many as a reader can follow.
_MOST_READS = 8


def translate(graph: PortableGraph, inputs: Sequence[Value], program: Program) -> list[Value]:
    """Adds the loops that lead from the inputs to the graph's outputs, and returns those."""
    traced = graph.function.get_concrete_function().graph
    known: dict[str, Operand] = {inner.name: outer.numpy() for outer, inner in traced.captures}
    known |= {tensor.name: value for tensor, value in zip(traced.inputs, inputs, strict=False)}
    outputs = [_source(each) for each in traced.outputs]
    needed, uses = _needed(outputs)
    for operation in traced.get_operations():
        if operation.name not in needed or operation.outputs[0].name in known:
            continue
        step = _Step(operation, program, _name_of(operation, graph.layers))
        results = step.results([known[_source(each).name] for each in operation.inputs])
        for tensor, result in zip(operation.outputs, results, strict=True):
            if isinstance(result, Value):
                is_shared = uses[tensor.name] > 1 or len(results) > 1
                result = replace(result, name=step.name)
                result = program.stored(result) if is_shared or len(result.reads) > _MOST_READS else result
                if is_shared:
                    result.share()
            known[tensor.name] = result
    return [_as_value(known[each.name], program, "output") for each in outputs]


def _source(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type in _IDENTITIES:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _needed(outputs: list[tf.Tensor]) -> tuple[set[str], Counter[str]]:
    """Returns the operations that the outputs depend on, and how often each tensor's elements are read."""
    needed, uses, waiting = set[str](), Counter(each.name for each in outputs), list(outputs)
    while waiting:
        if (operation := waiting.pop().op).name not in needed:
            needed.add(operation.name)
            waiting += (operands := [_source(each) for each in operation.inputs])
            uses.update(each.name for each in operands if operation.type not in _OF_THE_SHAPE)
    return needed, uses


def _name_of(operation: tf.Operation, layers: Sequence[str]) -> str:
    """Returns its layer's name, or else its outermost scope. TensorFlow numbers a scope that it enters again."""
    *scopes, _ = operation.name.split("/")
    names = (name for scope in scopes for name in (re.sub(r"_\d+$", "", scope), scope))
    return next((name for name in names if name in layers), re.sub(r"_\d+$", "", scopes[0]) if scopes else "features")


def _as_value(operand: Operand, program: Program, name: str) -> Value:
    return operand if isinstance(operand, Value) else program.constant(operand, name)


@cache
def _parameters(kind: str) -> list[str]:
    return list(inspect.signature(getattr(tf.raw_ops, kind)).parameters)


class _Step:
    """It translates one operation."""

    def __init__(self, operation: tf.Operation, program: Program, name: str) -> None:
        self._operation = operation
        self._kind = operation.type
        self._dtype = operation.outputs[0].dtype.name
        self._program = program
        self.name = name

    def results(self, operands: list[Operand]) -> Sequence[Operand]:
        kind, varying = self._kind, [place for place, each in enumerate(operands) if isinstance(each, Value)]
        if kind == "Const":
            return [tf.make_ndarray(self._operation.get_attr("value"))]
        if kind in _OF_THE_SHAPE:
            return self._computed([np.zeros(operands[0].shape, self._operation.inputs[0].dtype.as_numpy_dtype)])
        if not varying and not self._operation.op_def.is_stateful and "Call" not in kind:
            return self._computed(operands)
        if self._dtype not in TYPES:
            raise self._refusal(f" on {self._dtype}")
        if kind in _MOVES and varying == [int(kind == "Split")]:
            return self._moved(operands, varying[0])
        if kind in TEMPLATES:
            return [self._elementwise(operands)]
        others: dict[str, Callable[..., Value]] = {
            **dict.fromkeys(["All", "Any", "Max", "Mean", "Min", "Prod", "Sum"], self._reduced),
            **dict.fromkeys(["ConcatV2", "Pack"], self._joined),
            "ArgMax": self._argmax,
            "Cast": self._cast,
            "GatherV2": self._looked_up,
            "MatMul": self._product,
        }
        if kind not in others:
            raise self._refusal()
        return [others[kind](*operands)]

    def _refusal(self, case: str = "") -> NotImplementedError:
        return NotImplementedError(f"tfq writes no C for {self._kind}{case} (at {self._operation.name}).")

    def _value(self, operand: Operand) -> Value:
        return _as_value(operand, self._program, self.name)

    def _computed(self, operands: Sequence[Any]) -> list[np.ndarray]:
        """Lets TensorFlow run the operation on arrays."""
        operation, rest = self._operation, iter(operands)
        parameters = _parameters(self._kind)
        arguments = {name: operation.get_attr(name) for name in operation.node_def.attr if name in parameters}
        for name, declared in zip(parameters, operation.op_def.input_arg, strict=False):
            count = declared.number_attr and operation.get_attr(declared.number_attr)
            arguments[name] = list(islice(rest, count)) if count else next(rest)
        return [np.asarray(each) for each in tf.nest.flatten(getattr(tf.raw_ops, self._kind)(**arguments))]

    def _moved(self, operands: list[Operand], at: int) -> list[Value]:
        """The operation rearranges the elements' numbers, which tells where each element goes."""
        value = self._value(operands[at])
        orders = self._computed([*operands[:at], np.arange(value.size).reshape(value.shape), *operands[at + 1 :]])
        if sum(each.size for each in orders) > value.size or len(orders) > 1:
            value = self._program.stored(value)
        return [value.moved(partial(np.take, indices=order)) for order in orders]

    def _elementwise(self, operands: list[Operand]) -> Value:
        kind, shape = self._kind, np.broadcast_shapes(*(each.shape for each in operands))
        first, last = operands[0], operands[-1]
        if kind in _NEUTRAL and isinstance(last, np.ndarray) and (last == _NEUTRAL[kind]).all():
            return self._value(first).spread(shape)
        if kind == "SelectV2" and isinstance(first, np.ndarray) and (first.all() or not first.any()):
            return self._value(operands[1 if first.all() else 2]).spread(shape)
        if kind == "Pow" and isinstance(last, np.ndarray) and not last.ndim and last == 2:
            kind, operands = "Square", [first]
        if kind == "LeakyRelu":
            operands = [first, np.array(self._operation.get_attr("alpha"), np.float32)]
        values = [self._value(each) for each in operands]
        # What is broadcast would be computed again for each element.
        values = [self._program.stored(each) if each.size < math.prod(shape) else each for each in values]
        dtype = values[-1].dtype
        template = Template(TEMPLATES[kind]).substitute(f="f" * (dtype == "float32"), t=dtype)
        return combined(template, self._dtype, *values)

    def _cast(self, value: Value) -> Value:
        if self._dtype == "bool":
            return combined("{} != 0", "bool", value)
        if value.dtype.startswith("float") and not self._dtype.startswith("float"):
            value = combined(f"whole_{value.dtype}({{}})", "int64", value)
        if value.dtype == self._dtype:
            return value
        return replace(combined(f"({TYPES[self._dtype]}){{}}", self._dtype, value), is_infix=False)

    def _joined(self, *operands: Operand) -> Value:
        count = self._operation.get_attr("N")
        pieces = [self._value(each) for each in operands[:count]]
        ends = pairwise(accumulate((each.size for each in pieces), initial=0))
        numbers = [np.arange(*end).reshape(each.shape) for each, end in zip(pieces, ends, strict=True)]
        (order,) = self._computed([*numbers, *operands[count:]])
        whole, places = self._program.activation(self.name, self._dtype, order.shape), order.argsort(None)
        for piece, own in zip(pieces, numbers, strict=True):
            self._program.assign(whole.moved(partial(np.take, indices=places[own])), piece)
        return whole

    def _product(self, *operands: Operand) -> Value:
        """The inner loop runs along a row of the kernel, which a compiler can do several columns at a time."""
        x, kernel = (
            self._program.stored(self._value(each)).moved(
                np.transpose if self._operation.get_attr(flag) else np.asarray
            )
            for each, flag in zip(operands, ("transpose_a", "transpose_b"), strict=True)
        )
        total = self._program.activation(self.name, self._dtype, (x.shape[0], kernel.shape[1]), np.zeros((), x.dtype))
        self._program.loop("{} += {} * {};", _with_axes(total, 1), _with_axes(x, 2), kernel)
        return total

    def _reduced(self, value: Value, given: Operand) -> Value:
        axes, dtype = self._axes(value, given), self._dtype
        lowest, highest = _extremes(dtype)
        initial, statement = {
            "All": (1, "{0} = {0} && ({1});"),
            "Any": (0, "{0} = {0} || ({1});"),
            "Max": (lowest, f"{{0}} = max_{dtype}({{0}}, {{1}});"),
            "Mean": (0, "{} += {};"),
            "Min": (highest, f"{{0}} = min_{dtype}({{0}}, {{1}});"),
            "Prod": (1, "{} *= {};"),
            "Sum": (0, "{} += {};"),
        }[self._kind]
        count = math.prod(value.shape[axis] for axis in axes)
        if count == 1:
            total = value.moved(partial(np.squeeze, axis=axes))
        else:
            total = self._program.activation(self.name, dtype, _without(value.shape, axes), np.array(initial, dtype))
            self._program.loop(statement, _with_axes(total, axes), value)
        if self._kind == "Mean":
            total = combined("{} / {}", dtype, total, self._value(np.array(count, dtype)))
        return _with_axes(total, axes) if self._operation.get_attr("keep_dims") else total

    def _argmax(self, value: Value, given: Operand) -> Value:
        """Of equals it takes the first, as TensorFlow does."""
        (axis,), value = self._axes(value, given), self._program.stored(value)
        shape, dtype = _without(value.shape, (axis,)), value.dtype
        best = self._program.activation("best", dtype, shape, np.array(_extremes(dtype)[0], dtype))
        choice = self._program.activation("choice", self._dtype, shape, np.zeros((), int))
        option = self._value(np.indices(value.shape, sparse=True)[axis])
        statement = "if ({0} > {1}) {{\n    {1} = {0};\n    {2} = {3};\n}}"
        self._program.loop(statement, value, _with_axes(best, axis), _with_axes(choice, axis), option)
        return choice

    def _looked_up(self, source: Operand, indices: Operand, given: Operand) -> Value:
        table = self._value(source)
        (axis,) = self._axes(table, given)
        if self._operation.get_attr("batch_dims"):
            raise self._refusal(" with batch_dims")
        size, stride = table.shape[axis], math.prod(table.shape[axis + 1 :])
        # Where each element lies for the index 0.
        starts = np.arange(table.size).reshape(table.shape).take(np.zeros(indices.shape, int), axis)
        if size == 1:
            return table.moved(partial(np.take, indices=starts))
        index = self._program.stored(self._value(indices))
        index = index.moved(lambda places: places.reshape(places.shape + (1,) * (len(table.shape) - axis - 1)))
        template = f"{self._program.table(table)}[{f'{stride} * ' * (stride > 1)}within({{}}, {size})"
        if not starts.any():
            return combined(template + "]", self._dtype, index.spread(starts.shape))
        return combined(template + " + {}]", self._dtype, index, self._value(starts))

    def _axes(self, value: Value, given: Operand) -> tuple[int, ...]:
        if isinstance(given, Value):
            raise self._refusal(" along an axis that varies")
        return tuple(sorted({int(axis) % len(value.shape) for axis in given.flat}))


def _without(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _with_axes(value: Value, axes: int | tuple[int, ...]) -> Value:
    return value.moved(partial(np.expand_dims, axis=axes))


def _extremes(dtype: str) -> tuple[float, float]:
    if dtype.startswith("float"):
        return -math.inf, math.inf
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
