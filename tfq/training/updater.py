"""Turns an agent's single update into one compiled call for a whole block of them."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfq.nn.arrays import Array
from tfq.nn.backend import tf
from tfq.nn.compiling import unfused
from tfq.nn.policy import Policy
from tfq.training.pipeline import Pipeline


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
    def __init__(self, agent: Learns, draw: Callable[[], Block]) -> None:
        self._agent, self._draw = agent, draw
        self.seconds = dict.fromkeys(("memory", "pipeline", "update"), 0.0)
        self._pipeline: Pipeline | None = None
        self._names: list[str] = []

    def learn(self) -> Learned:
        """Draws a block, applies its updates, and hands the new weights to the acting policy."""
        if self._pipeline is None:
            self._pipeline = Pipeline(self._timed_draw)
            self._run = self._pipeline.compile(self._run_block, self._agent.policy.xla)
        weights, count = self._agent.policy.weights, len(self._names)
        started = perf_counter()
        packed = next(self._pipeline)
        arrived = perf_counter()
        results = self._run(packed)
        self.seconds["pipeline"] += arrived - started
        self.seconds["update"] += perf_counter() - arrived
        weights[:] = results[: len(weights)]
        rows = results[len(weights) :].reshape(self._count, -1).copy()
        return Learned(self._names, rows[:, :count], rows[:, count], rows[:, count + 1 :])

    def _timed_draw(self) -> Block:
        started = perf_counter()
        block = self._draw()
        spent = perf_counter() - started
        self.seconds["memory"] += spent
        # But for the first, a draw happens inside the pipeline's own time.
        self.seconds["pipeline"] -= spent if self._pipeline else 0.0
        return block

    def _run_block(self, block: Block) -> Array:
        self._count = tf.nest.flatten(block.batches)[0].shape[0]
        shared = self._agent.prepare(block.shared)

        def update(k: Array) -> Array:
            """All of an update's results go in one row, so that the loop carries a single tensor."""
            done = self._agent.update(tf.nest.map_structure(lambda each: each[k], block.batches), shared)
            self._names = list(done.metrics)
            return tf.concat([tf.stack([*done.metrics.values(), done.taken]), tf.reshape(done.errors, [-1])], 0)

        if self._count == 1:
            rows = update(0)
        else:
            rows = tf.map_fn(update, tf.range(self._count), parallel_iterations=1, fn_output_signature=tf.float32)
        return tf.concat([unfused(self._agent.policy.network.weights), unfused(tf.reshape(rows, [-1]))], 0)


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
