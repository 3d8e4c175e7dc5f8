"""Reinforcement learning on TensorFlow 2 and Keras 3. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfq.core.errors import Interrupted, RunError, TfqError, UsageError
from tfq.core.version import VERSION as __version__

if TYPE_CHECKING:
    from tfq.core.rollout import Rollout
    from tfq.data.buffer import ReplayBuffer
    from tfq.data.sum_tree import SumTree
    from tfq.envs.collector import Collector
    from tfq.envs.vector import make_envs
    from tfq.evaluation.check import check
    from tfq.evaluation.judging import evaluate
    from tfq.evaluation.loading import load
    from tfq.evaluation.recording import record
    from tfq.experiments.comparison import compare
    from tfq.experiments.plot import plot
    from tfq.experiments.searching import tune
    from tfq.experiments.seeds import resume, train
    from tfq.serving.hosting import serve
    from tfq.training.launch import start
    from tfq.training.promotion import export

__all__ = [
    "Collector",
    "Interrupted",
    "ReplayBuffer",
    "Rollout",
    "RunError",
    "SumTree",
    "TfqError",
    "UsageError",
    "__version__",
    "check",
    "compare",
    "evaluate",
    "export",
    "load",
    "make_envs",
    "plot",
    "record",
    "resume",
    "serve",
    "start",
    "train",
    "tune",
]

# Imported on first use, so that `tfq --help` and environment workers never wait for TensorFlow.
_MODULES = {
    "Collector": "envs.collector",
    "ReplayBuffer": "data.buffer",
    "Rollout": "core.rollout",
    "SumTree": "data.sum_tree",
    "check": "evaluation.check",
    "compare": "experiments.comparison",
    "evaluate": "evaluation.judging",
    "export": "training.promotion",
    "load": "evaluation.loading",
    "make_envs": "envs.vector",
    "plot": "experiments.plot",
    "record": "evaluation.recording",
    "resume": "experiments.seeds",
    "serve": "serving.hosting",
    "start": "training.launch",
    "train": "experiments.seeds",
    "tune": "experiments.searching",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfq' has no attribute {name!r}")
    return getattr(import_module(f"tfq.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
