"""How a step is compiled: whole by XLA, or by TensorFlow with XLA for the elementwise parts alone."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, TypeVar, cast

from tfq.nn.runtime.backend import has_gpu, tf
from tfq.nn.runtime.function_cache import shared
from tfq.nn.runtime.global_settings import default_settings
from tfq.nn.runtime.internals import FlatCall, flat_call, optimization_barrier

Function = TypeVar("Function", bound=Callable[..., Any])


class Xla(Enum):
    OFF = auto()
    ELEMENTWISE = auto()
    WHOLE = auto()


_tracing = ContextVar("tracing", default=Xla.OFF)


def choose_xla(wanted: bool, has_convolutions: bool) -> Xla:
    """On a CPU, XLA's convolutions take twice as long as TensorFlow's own."""
    if not wanted:
        return Xla.OFF
    return Xla.ELEMENTWISE if has_convolutions and not has_gpu() else Xla.WHOLE


def traced(function: Callable[..., Any], xla: Xla) -> Any:
    def trace(*arguments: Any) -> Any:
        token = _tracing.set(xla)
        try:
            return function(*arguments)
        finally:
            _tracing.reset(token)

    return tf.function(trace, jit_compile=xla is Xla.WHOLE, autograph=False)


def compiled(function: Callable[..., Any], xla: Xla, *examples: Any) -> tuple[FlatCall, Any]:
    """Traces once, for arguments like `examples`. Returns a call on flat tensors, and the structure of its results."""
    with default_settings():
        concrete = traced(function, xla).get_concrete_function(*examples)
        return flat_call(concrete) if xla is Xla.OFF else shared(concrete), concrete.structured_outputs


def is_compiled_step() -> bool:
    """Whether XLA will compile any of the step that is being traced."""
    return _tracing.get() is not Xla.OFF


def is_compiled_for_cpu() -> bool:
    """Whether XLA will compile, for a CPU, all of the step that is being traced."""
    return _tracing.get() is Xla.WHOLE and not has_gpu()


def unfused(x: tf.Tensor) -> tf.Tensor:
    """Makes XLA write `x` out, where it would merge its making into its use."""
    return optimization_barrier(x) if is_compiled_for_cpu() else x


def elementwise(function: Function) -> Function:
    """Marks a chain of cheap operations on large tensors, which XLA turns into one pass over memory."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        if _tracing.get() is not Xla.ELEMENTWISE:
            return function(*arguments)
        return traced(lambda: function(*arguments), Xla.WHOLE)()

    return cast(Function, run)
