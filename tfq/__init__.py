"""Reinforcement learning on TensorFlow 2 and Keras 3. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfq.errors import Interrupted, RunError, TfqError, UsageError
from tfq.version import VERSION as __version__

if TYPE_CHECKING:
    from tfq.envs.collector import Collector
    from tfq.envs.rollout import Rollout
    from tfq.envs.vector import make_envs
    from tfq.replay.buffer import ReplayBuffer
    from tfq.replay.sum_tree import SumTree
    from tfq.runner.evaluation import evaluate
    from tfq.runner.launch import resume, start, train
    from tfq.serving.sources import load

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
    "ReplayBuffer": "replay.buffer",
    "Rollout": "envs.rollout",
    "SumTree": "replay.sum_tree",
    "evaluate": "runner.evaluation",
    "load": "serving.sources",
    "make_envs": "envs.vector",
    "resume": "runner.launch",
    "start": "runner.launch",
    "train": "runner.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfq' has no attribute {name!r}")
    return getattr(import_module(f"tfq.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
