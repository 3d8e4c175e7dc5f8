"""The TD errors of replayed steps, outside an update."""

from typing import Any

import numpy as np

from tfq.algorithms.learner import Learner
from tfq.data.buffer import Batch
from tfq.nn.arrays import Array
from tfq.training.pipeline import Pipeline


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
