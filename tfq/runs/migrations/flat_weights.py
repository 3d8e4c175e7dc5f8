"""The part of the step from checkpoint format 1 that needs TensorFlow: its weights are flat vectors without names."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfq.algorithms.common.variables import Variables
from tfq.algorithms.learner import Learner
from tfq.nn.policy import Policy
from tfq.nn.runtime.backend import keras
from tfq.runs.migrations.checkpoints import Tree
from tfq.utils.errors import UsageError

# What each algorithm called the network that acts.
_POLICY = ("online", "weights", "actor")


def name_flat_weights(state: Mapping[str, Any], learner: Learner) -> None:
    """Splits the flat vectors in `state`, if it has any, by the names of the learner's layers."""
    if not isinstance(state["last"]["weights"], np.ndarray):
        return
    policy = learner.policy
    _require_same_layout(policy)
    for snapshot in filter(None, (state["last"], state["selection"]["best"])):
        snapshot["weights"] = policy.network.named(snapshot["weights"])
        snapshot["critic"] = policy.critic and policy.critic.named(snapshot["critic"])
    loop = state["loop"]
    if "agent" in loop:
        variables = Variables(learner)
        stored = dict(_by_path(loop.pop("agent")))
        # What format 1 did not store is set anew in every block. No built-in update reads the count.
        loop |= {"learner": variables.named(variables.values() | stored), "updates": 0}
        networks = [path for path in stored if "optimizer" not in path]
        for order in loop.get("orders", ()):
            order["weights"] = policy.network.named(order["weights"])
            order["networks"] = variables.named(dict(zip(networks, order["networks"], strict=False)))


def _by_path(tree: Tree, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _by_path(value, f"{prefix}{name}/")
        else:
            yield "policy" if prefix + name in _POLICY else prefix + name, value


def _require_same_layout(policy: Policy) -> None:
    """Its networks followed Keras's global setting, which decides the order in which an array is flattened."""
    is_flattened = any(len(feature.shape) > 1 for feature in policy.features.by_input.values())
    if is_flattened and keras.config.image_data_format() == "channels_first":
        raise UsageError(
            "This run has format 1, whose weights depend on Keras's image_data_format, and that is channels_first. If "
            "it was so in training too, go on with the tfq that made the run. Otherwise set it to channels_last."
        )
