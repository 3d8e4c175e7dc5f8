"""Refusing a user's update that a resumed run could not repeat."""

from tfq.algorithms.learner import Learner
from tfq.algorithms.variables import Variables
from tfq.core.errors import UsageError
from tfq.exporting.servable import STATEFUL_DRAW
from tfq.nn.backend import tf


def require_repeatable(learner: Learner, saved: Variables) -> None:
    """At the end of tracing a block."""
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
