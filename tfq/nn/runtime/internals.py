"""Every private name of TensorFlow, Keras and TensorBoard that tfq uses.

Any release may drop one. So each function here falls back to the public API, and its docstring says what that costs.
"""

import functools
import importlib
import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.cores import noting_threads
from tfq.utils.errors import UsageError

FlatCall = Callable[[Sequence[tf.Tensor]], Sequence[tf.Tensor]]


def _has(owner: Any, *names: str) -> bool:
    return all(hasattr(owner, name) for name in names)


def _module(path: str, *names: str) -> ModuleType | None:
    """None unless it has all of these names."""
    try:
        module = importlib.import_module(path)
    except ImportError:
        return None
    return module if _has(module, *names) else None


_eager = _module("tensorflow.python.eager.context", "context")
_executors = _module("tensorflow.python.eager.executor", "new_executor")
_ops = _module("tensorflow.python.framework.ops", "PromoMode", "_dtype_conversion_mode", "_numpy_style_slicing")
_config = _module("tensorflow.python.framework.config", "is_op_determinism_enabled", "disable_op_determinism")
_xla = _module("tensorflow.compiler.tf2xla.ops.gen_xla_ops", "xla_optimization_barrier")
_protos = _module("tensorflow.core.protobuf.config_pb2", "CallableOptions")
_keras_state = _module("keras.src.backend.common.global_state", "get_global_attribute", "set_global_attribute")
_records = _module("tensorboard.summary.writer.record_writer", "RecordWriter")


def _context() -> Any:
    return _eager and _eager.context()


def flat_call(concrete: Any) -> FlatCall:
    """The public call binds and checks its arguments anew each time, which costs as much as a small update."""
    if _has(concrete, "captured_inputs") and _has(getattr(concrete, "inference_fn", None), "call_flat"):
        captured = concrete.captured_inputs
        return lambda arguments: concrete.inference_fn.call_flat(*arguments, *captured)
    structure = concrete.structured_input_signature[0]
    return lambda arguments: tf.nest.flatten(concrete(*tf.nest.pack_sequence_as(structure, list(arguments))))


def call_by_name(concrete: Any, register: Callable[[Any], str]) -> FlatCall:
    """`register` takes the `FunctionDef`, gives a copy to `add_function`, and returns the copy's name.

    In public, a function goes by the name of its trace alone, so XLA compiles it again for each run.
    """
    context = _context()
    has_registry = _has(context, "has_function", "add_function_def", "call_function")
    if not (has_registry and _has(concrete, "function_def", "captured_inputs")):
        return flat_call(concrete)
    name, captured, results = register(concrete.function_def), concrete.captured_inputs, len(concrete.outputs)
    return lambda arguments: context.call_function(name.encode(), [*arguments, *captured], results)


def add_function(definition: Any) -> None:
    """Only for the `register` of `call_by_name`."""
    if not _context().has_function(definition.signature.name):
        _context().add_function_def(definition)


class Background:
    """Calls return at once, and run in their order on a thread of TensorFlow's. Reading a result waits for it.

    A thread of Python's would wait for the interpreter lock twice in each call. In public, a call returns when it is
    done: the results are the same, and a core stays idle.
    """

    def __init__(self) -> None:
        can_swap = _has(_context(), "executor")
        with noting_threads():
            self._executor = _executors.new_executor(enable_async=True) if _executors and can_swap else None

    def run(self, calls: Callable[[], Sequence[tf.Tensor]]) -> Sequence[tf.Tensor]:
        if self._executor is None:
            return calls()
        context = _context()
        before, context.executor = context.executor, self._executor
        try:
            return calls()
        finally:
            context.executor = before

    def wait(self) -> None:
        """For all calls so far, without holding the interpreter lock."""
        if self._executor:
            try:
                self._executor.wait()
            finally:
                # It would raise a failure once more when it is deleted.
                self._executor.clear_error()


def as_argument(value: int) -> tf.Tensor:
    """An int64 that the function being traced is handed at each call. In public it is a constant of the graph."""
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    if graph is None or not _has(graph, "capture_call_time_value"):
        return tf.constant(value, tf.int64)
    return graph.capture_call_time_value(lambda: tf.constant(value, tf.int64), tf.TensorSpec((), tf.int64))


def optimization_barrier(x: tf.Tensor) -> tf.Tensor:
    """In public there is none, so XLA fuses as it likes, which is slower and changes the last bits."""
    return _xla.xla_optimization_barrier([x])[0] if _xla else x


def has_started() -> bool:
    """Whether eager execution has made its threads. In public, that shows when their number is changed on trial."""
    if _has(_context(), "_initialized"):
        return _context()._initialized
    threads = tf.config.threading.get_intra_op_parallelism_threads()
    try:
        tf.config.threading.set_intra_op_parallelism_threads(threads + 1)
    except RuntimeError:
        return True
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    return False


def session_call(session: Any, feeds: list[str], fetches: list[str]) -> Callable[..., list[np.ndarray]]:
    """Compares no shapes in Python, so the graph meets what it would in the server. The public `run` does compare."""
    if _has(session, "_make_callable_from_options") and _protos:
        return session._make_callable_from_options(_protos.CallableOptions(feed=feeds, fetch=fetches))

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        try:
            return session.run(fetches, dict(zip(feeds, arrays, strict=True)))
        except ValueError as error:
            raise tf.errors.InvalidArgumentError(None, None, str(error)) from error

    return run


def layers_of(layer: keras.Layer) -> list[keras.Layer]:
    """The layer and all within it. In public, they are found among its attributes."""
    if _has(layer, "_flatten_layers"):
        return layer._flatten_layers()
    layers = [layer]
    for each in layers:
        for inner in tf.nest.flatten(list(vars(each).values())):
            if isinstance(inner, keras.Layer) and inner not in layers:
                layers.append(inner)
    return layers


@functools.cache
def can_readdress() -> bool:
    """Whether `readdress` works. In public, a layer is copied through its `get_config`, which not every one has."""
    layer, x = keras.layers.Identity(name="probe"), keras.Input((1,), name="probed")
    has_tracker = _has(getattr(layer, "_tracker", None), "stored_ids", "config")
    return has_tracker and _has(keras.Function(x, layer(x), name="probing"), "_nodes")


def readdress(copied: keras.Layer) -> None:
    """For a copy of a layer's attributes. Keras knows its parts, and the nodes of its graph, by their addresses."""
    for each in layers_of(copied) if can_readdress() else ():
        each._tracker.stored_ids = {name: set(map(id, store)) for name, (_, store) in each._tracker.config.items()}
        if isinstance(each, keras.Function):
            each._nodes = keras.Function(each.inputs, each.outputs)._nodes


@contextmanager
def default_dtype_policy() -> Iterator[None]:
    """An unset policy follows `floatx`. The public getter sets it, so it stays at the `floatx` of this moment."""
    with ExitStack() as restore:
        if _keras_state:
            before = _keras_state.get_global_attribute("dtype_policy")
            restore.callback(_keras_state.set_global_attribute, "dtype_policy", before)
            _keras_state.set_global_attribute("dtype_policy", None)
        else:
            restore.callback(keras.config.set_dtype_policy, keras.config.dtype_policy())
            keras.config.set_dtype_policy("float32")
        yield


@contextmanager
def numpy_behaviour_off() -> Iterator[None]:
    """In public it can only be switched on. It changes the types of results, so it is then refused."""
    if _ops is None and hasattr(tf.Tensor, "tolist"):
        raise UsageError(
            f"tfq cannot work after experimental_enable_numpy_behavior() in TensorFlow {tf.__version__}. "
            "Leave that call out."
        )
    defaults = {"_dtype_conversion_mode": _ops.PromoMode.OFF, "_numpy_style_slicing": False} if _ops else {}
    with ExitStack() as restore:
        for name, default in defaults.items():
            restore.callback(setattr, _ops, name, getattr(_ops, name))
            setattr(_ops, name, default)
        yield


@contextmanager
def op_determinism_off() -> Iterator[None]:
    """In public it can only be switched on. TensorFlow then refuses an unseeded draw, and says why."""
    with ExitStack() as restore:
        if _config and _config.is_op_determinism_enabled():
            _config.disable_op_determinism()
            restore.callback(tf.config.experimental.enable_op_determinism)
        yield


@contextmanager
def op_determinism_on() -> Iterator[None]:
    """A GPU's usual kernels add in any order. Where this could not be undone for `sample`, they stay in use."""
    with ExitStack() as restore:
        if _config and not _config.is_op_determinism_enabled():
            tf.config.experimental.enable_op_determinism()
            restore.callback(_config.disable_op_determinism)
        yield


def as_record(content: bytes) -> bytes:
    """With the length and checksums of a TFRecord. The public writer takes only a path, so it costs a file."""
    if _records:
        _records.RecordWriter(record := io.BytesIO()).write(content)
        return record.getvalue()
    with tempfile.TemporaryDirectory() as scratch:
        with tf.io.TFRecordWriter(str(path := Path(scratch, "record"))) as writer:
            writer.write(content)
        return path.read_bytes()
