"""Reinforcement learning on TensorFlow 2 and Keras 3. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfq.utils.errors import Interrupted, RunError, TfqError, UsageError
from tfq.utils.version import VERSION as __version__

if TYPE_CHECKING:
    from tfq.api.check import check
    from tfq.api.compare import compare
    from tfq.api.evaluate import evaluate
    from tfq.api.export import export
    from tfq.api.load import load
    from tfq.api.plot import plot
    from tfq.api.record import record
    from tfq.api.resume import resume
    from tfq.api.serve import serve
    from tfq.api.start import Training, start
    from tfq.api.train import train
    from tfq.api.tune import tune
    from tfq.envs.public_collector import Collector
    from tfq.envs.vector.sync import make_envs
    from tfq.evaluation.ope.estimate import Estimate
    from tfq.evaluation.results import Evaluation
    from tfq.policies.loaded_policy import LoadedPolicy
    from tfq.replay.buffer import ReplayBuffer
    from tfq.replay.sum_tree import SumTree
    from tfq.spaces.rollout import Rollout
    from tfq.training.results import TrainedRun

__all__ = [
    "Collector",
    "Estimate",
    "Evaluation",
    "Interrupted",
    "LoadedPolicy",
    "ReplayBuffer",
    "Rollout",
    "RunError",
    "SumTree",
    "TfqError",
    "TrainedRun",
    "Training",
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
    "Collector": "envs.public_collector",
    "Estimate": "evaluation.ope.estimate",
    "Evaluation": "evaluation.results",
    "LoadedPolicy": "policies.loaded_policy",
    "ReplayBuffer": "replay.buffer",
    "Rollout": "spaces.rollout",
    "SumTree": "replay.sum_tree",
    "TrainedRun": "training.results",
    "Training": "api.start",
    "check": "api.check",
    "compare": "api.compare",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "load": "api.load",
    "make_envs": "envs.vector.sync",
    "plot": "api.plot",
    "record": "api.record",
    "resume": "api.resume",
    "serve": "api.serve",
    "start": "api.start",
    "train": "api.train",
    "tune": "api.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfq' has no attribute {name!r}")
    return getattr(import_module(f"tfq.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
