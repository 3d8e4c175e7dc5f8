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
    from tfq.evaluation.playing import evaluate
    from tfq.serving.sources import load
    from tfq.training.launch import resume, start, train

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
    "evaluate",
    "load",
    "make_envs",
    "resume",
    "start",
    "train",
]

# Imported on first use, so that `tfq --help` and environment workers never wait for TensorFlow.
_MODULES = {
    "Collector": "envs.collector",
    "ReplayBuffer": "data.buffer",
    "Rollout": "core.rollout",
    "SumTree": "data.sum_tree",
    "evaluate": "evaluation.playing",
    "load": "serving.sources",
    "make_envs": "envs.vector",
    "resume": "training.launch",
    "start": "training.launch",
    "train": "training.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfq' has no attribute {name!r}")
    return getattr(import_module(f"tfq.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
