"""Turns a learner's single update into one compiled call for a whole block of them."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tfq.algorithms.common.variables import Variables
from tfq.algorithms.learner import Clock, Learner
from tfq.config.settings import Settings
from tfq.config.types import scheduled
from tfq.exporting.servable import STATEFUL_DRAW
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.compile import unfused
from tfq.nn.runtime.cores import SecondCore
from tfq.nn.runtime.internals import Background
from tfq.nn.runtime.precision import tracing_in
from tfq.replay.batches import Batch
from tfq.replay.memory import Memory
from tfq.replay.normalization import Statistics
from tfq.replay.reward_scale import ValueUnits
from tfq.training.critic_warmup import CriticWarmup
from tfq.training.pipeline import Pipeline
from tfq.utils.errors import UsageError


def require_repeatable(learner: Learner, saved: Variables) -> None:
    """Checks the learner at the end of tracing a block."""
    if type(learner).__module__.startswith("tfq."):
        return
    graph, name = tf.compat.v1.get_default_graph(), type(learner).__name__
    for handle in graph.external_captures:
        if handle.dtype == tf.resource and not saved.has(handle):
            raise UsageError(
                f"{name} uses a variable that no checkpoint would hold. "
                "Wrap a Keras model in a Network, and use the Adam of tfq.parts. In __init__, keep those and any "
                "tf.Variable in attributes of the learner, or in lists or dicts there."
            )
    definition = graph.as_graph_def()
    for node in (*definition.node, *(node for each in definition.library.function for node in each.node_def)):
        if STATEFUL_DRAW.match(node.op):
            raise UsageError(
                f"{name} draws from TensorFlow's global generator ({node.op}), which follows neither the seed nor a "
                "checkpoint. Draw from self.noise(clock.updates)."
            )


class Block(NamedTuple):
    """The arguments of one compiled call."""

    clock: Clock
    statistics: Statistics
    units: ValueUnits
    drawn: Any


class RunningBlock(NamedTuple):
    """A block that may still be running."""

    results: tf.Tensor
    learning_rate: float


class BlockResult(NamedTuple):
    names: list[str]
    metrics: np.ndarray  # [K, names]
    taken: np.ndarray  # [K]
    errors: np.ndarray  # [K, batch]
    learning_rate: float


class Updater:
    def __init__(self, settings: Settings, learner: Learner, memory: Memory) -> None:
        self._learner = learner
        self._memory = memory
        self._progress_at = settings.progress_at
        self._precision = settings.precision
        self.variables, self.updates = Variables(learner), 0
        self.seconds = dict.fromkeys(("memory", "pipeline", "update"), 0.0)
        self._pipeline: Pipeline | None = None
        self._background = Background() if settings.is_overlapping else None
        self._second_core = SecondCore(settings.is_overlapping)
        self._around_update: Any = CriticWarmup(learner).around_update if CriticWarmup.suits(learner) else nullcontext
        schedules = {key: getattr(settings, key) for key in settings.schedules()}
        # The rate is always an argument, since it may be set while the run goes on.
        self._fixed = {
            key: value for key, value in schedules.items() if key != "learning_rate" and not isinstance(value, str)
        }
        self.schedules = {key: value for key, value in schedules.items() if key not in self._fixed}

    def begin(self, step: int) -> RunningBlock:
        """Draws a block and starts its updates, which follow those of earlier blocks."""
        progress = self._progress_at(step)
        rates = {key: scheduled(schedule, np.float32(progress)) for key, schedule in self.schedules.items()}
        self._clock = Clock(step, self.updates, progress, rates)
        if self._pipeline is None:
            self._pipeline = Pipeline(self._draw)
            self._run = self._pipeline.compile(self._run_block, self._learner.policy.xla)
        started = perf_counter()
        self._pipeline.fill()
        arrived = perf_counter()
        [results] = self._background.run(self._start) if self._background else self._start()
        self.seconds["pipeline"] += arrived - started
        self.seconds["update"] += perf_counter() - arrived
        self.updates += self._count
        return RunningBlock(results, float(rates["learning_rate"]))

    def _start(self) -> Sequence[tf.Tensor]:
        assert self._pipeline
        return self._run(self._pipeline.take())

    def finish(self, begun: RunningBlock) -> BlockResult:
        """Waits for a block, and hands its weights to the policy."""
        weights, count, started = self._learner.policy.weights, len(self._names), perf_counter()
        results = self._second_core.wait_for(begun.results)
        weights[:] = results[: len(weights)]
        self.seconds["update"] += perf_counter() - started
        rows = results[len(weights) :].reshape(self._count, -1).copy()
        return BlockResult(self._names, rows[:, :count], rows[:, count], rows[:, count + 1 :], begun.learning_rate)

    def close(self) -> None:
        """A failure of the last block is of no interest to a run that is ending without it."""
        self._second_core.release()
        if self._background:
            with suppress(tf.errors.OpError):
                self._background.wait()

    def _draw(self) -> Block:
        started, memory = perf_counter(), self._memory
        block = Block(self._clock, self._learner.policy.normalizer.statistics, memory.reward_scale.units, memory.draw())
        spent = perf_counter() - started
        self.seconds["memory"] += spent
        # But for the first, a draw happens inside the pipeline's own time.
        self.seconds["pipeline"] -= spent if self._pipeline else 0.0
        return block

    def _run_block(self, block: Block) -> Array:
        learner = self._learner
        clock = block.clock._replace(scheduled={**block.clock.scheduled, **self._fixed})

        def update(k: Array) -> Array:
            """All of an update's results go in one row, so that the loop carries a single tensor."""
            with self._around_update(clock):
                done = learner.update(batches.at(k), clock._replace(updates=clock.updates + tf.cast(k, tf.int64)))
            scale, offset = block.units
            # A spread or a gap has no offset.
            values = {
                name: scale * each + offset if name.endswith("_mean") else scale * each
                for name, each in done.values.items()
            }
            metrics = _scalars({**done.metrics, **values, **batches.metrics})
            self._names = list(metrics)
            return tf.concat([tf.stack([*metrics.values(), done.taken]), tf.reshape(done.errors, [-1])], 0)

        with learner.policy.body.tracing_with(block.statistics), tracing_in(self._precision):
            batches = learner.prepare(block.drawn, clock)
            self._count = batches.updates
            if self._count == 1:
                rows = update(0)
            else:
                rows = tf.map_fn(update, tf.range(self._count), parallel_iterations=1, fn_output_signature=tf.float32)
        require_repeatable(learner, self.variables)
        learner.policy.body.require_training_mode()
        return tf.concat([unfused(learner.policy.network.weights), unfused(tf.reshape(rows, [-1]))], 0)


def _scalars(metrics: dict[str, Array]) -> dict[str, Array]:
    scalars = {name: tf.cast(value, tf.float32) for name, value in metrics.items()}
    for name, value in scalars.items():
        if value.shape.rank:
            raise UsageError(f"The metric {name} must be one number, and has the shape {value.shape}.")
    return scalars


class Scorer:
    """Every batch must have the size of the first."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._pipeline: Pipeline | None = None

    def __call__(self, batch: Batch) -> np.ndarray:
        self._block = batch, self._learner.policy.normalizer.statistics
        if self._pipeline is None:
            self._pipeline = Pipeline(lambda: self._block)
            self._score = self._pipeline.compile(self._errors, self._learner.policy.xla)
        return np.asarray(self._score(next(self._pipeline))[0])

    def _errors(self, block: Any) -> Array:
        batch, statistics = block
        with self._learner.policy.body.tracing_with(statistics):
            return self._learner.td_errors(batch)
