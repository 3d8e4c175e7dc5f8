"""Turns an agent's single update into one compiled call for a whole block of them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfq.backend import tf
from tfq.maths.arrays import Array
from tfq.pipeline import Pipeline
from tfq.policy import Policy


class Block(NamedTuple):
    shared: dict[str, Any]  # what every update sees
    batches: Any  # arrays of shape [K, ...], one slice for each update


class Update(NamedTuple):
    metrics: dict[str, Array]
    errors: Array = ()  # for each sample, where the memory keeps priorities
    taken: Array = 1.0  # 0 for a skipped update, whose metrics do not count


class Learns(Protocol):
    policy: Policy

    def prepare(self, shared: dict[str, Any]) -> dict[str, Any]:
        """Runs once for each block, before its updates."""

    def update(self, batch: Any, shared: dict[str, Any]) -> Update: ...


class Learned(NamedTuple):
    names: list[str]
    metrics: np.ndarray  # [K, names]
    taken: np.ndarray  # [K]
    errors: np.ndarray  # [K, batch]


class Learner:
    def __init__(self, agent: Learns, draw: Callable[[], Block], xla: bool, fuse: bool | None = None) -> None:
        self._agent, self._draw, self._xla = agent, draw, xla
        # On a CPU, a convolution inside an XLA loop is about 15 times slower than outside one.
        self._fuse = not agent.policy.network.has_convolutions if fuse is None else fuse
        self._pipeline: Pipeline | None = None
        self._names: list[str] = []

    def learn(self) -> Learned:
        """Draws a block, applies its updates, and hands the new weights to the acting policy."""
        if self._pipeline is None:
            self._pipeline = Pipeline(self._draw)
            self._run = self._compile_fused(self._pipeline) if self._fuse else self._compile_single(self._pipeline)
        weights, rows = self._run(*next(self._pipeline))
        self._agent.policy.weights[:] = weights
        count = len(self._names)
        return Learned(self._names, rows[:, :count], rows[:, count], rows[:, count + 1 :])

    def _update(self, block: Block, k: Array) -> Array:
        """One update, with all its results in one row, so that the loop carries a single tensor."""
        update = self._agent.update(tf.nest.map_structure(lambda each: tf.gather(each, k), block.batches), block.shared)
        self._names = list(update.metrics)
        return tf.concat([tf.stack([*update.metrics.values(), update.taken]), tf.reshape(update.errors, [-1])], 0)

    def _prepared(self, pipeline: Pipeline, packed: tuple[Array, ...]) -> Block:
        block = pipeline.unpack(packed)
        self._count = tf.nest.flatten(block.batches)[0].shape[0]
        return Block(self._agent.prepare(block.shared), block.batches)

    def _compile_fused(self, pipeline: Pipeline) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        def run_block(*packed: Array) -> Array:
            block = self._prepared(pipeline, packed)
            if self._count == 1:
                rows = self._update(block, 0)
            else:
                rows = tf.map_fn(
                    lambda k: self._update(block, k),
                    tf.range(self._count),
                    parallel_iterations=1,
                    fn_output_signature=tf.float32,
                )
            return tf.concat([self._agent.policy.network.weights, tf.reshape(rows, [-1])], 0)

        compiled = compile_step(run_block, self._xla, *pipeline.signature)
        size, captured = len(self._agent.policy.weights), compiled.captured_inputs
        # The public call binds and checks its arguments anew each time, which costs as much as a small update.
        call_flat = getattr(compiled, "_call_flat", lambda packed, _: compiled(*packed))

        def run(*packed: Array) -> tuple[np.ndarray, np.ndarray]:
            results = call_flat(list(packed), captured).numpy()
            return results[:size], results[size:].reshape(self._count, -1).copy()

        return run

    def _compile_single(self, pipeline: Pipeline) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        prepare = compile_step(lambda *packed: self._prepared(pipeline, packed), self._xla, *pipeline.signature)
        block_spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, prepare.structured_outputs)
        update = compile_step(self._update, self._xla, block_spec, tf.TensorSpec([], tf.int32))

        def run(*packed: Array) -> tuple[np.ndarray, np.ndarray]:
            block = prepare(*packed)
            rows = np.stack([update(block, tf.constant(k)).numpy() for k in range(self._count)])
            return self._agent.policy.network.weights.numpy(), rows

        return run


def compile_step(function: Callable[..., Any], xla: bool, *signature: Any) -> Any:
    """A concrete function: it cannot retrace, and calling it skips `tf.function`'s search for a trace."""
    return tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*signature)


def when(condition: Array | bool, action: Callable[[], Any]) -> None:
    """An `if` in the graph, for an action that only changes variables. `True` adds no branch."""

    def branch() -> None:
        action()

    if condition is True:
        action()
    else:
        tf.cond(condition, branch, lambda: None)


def every(interval: int, count: Array) -> Array | bool:
    return True if interval == 1 else count % interval == 0
