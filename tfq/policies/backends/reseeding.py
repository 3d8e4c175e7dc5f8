"""A session with draws of its own, for a forked worker.

TensorFlow takes the seeds of unseeded operations from one generator, which a fork copies. So workers would draw alike
even if each loaded the model again.
"""

from typing import Any

import numpy as np

from tfq.nn.runtime.backend import tf

_DRAWS = ("RandomUniform", "RandomStandardNormal")


def reseeded(session: Any, graph_def: Any, config: Any, random: np.random.Generator) -> Any:
    """The weights come from `session`, since their folder may have been removed by now."""
    seeded = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
    for nodes in (seeded.node, *(function.node_def for function in seeded.library.function)):
        for node in nodes:
            if node.op in _DRAWS:
                node.attr["seed"].i, node.attr["seed2"].i = random.integers(1, 2**62, 2).tolist()
    reads = {node.input[0]: f"{node.name}:0" for node in seeded.node if node.op == "ReadVariableOp"}
    weights = session.run(reads)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(seeded, name="")
        feeds = {name: tf.compat.v1.placeholder(value.dtype) for name, value in weights.items()}
        assignments = [
            tf.raw_ops.AssignVariableOp(resource=graph.get_tensor_by_name(f"{name}:0"), value=feed)
            for name, feed in feeds.items()
        ]
    own = tf.compat.v1.Session(graph=graph, config=config)
    own.run(assignments, {feeds[name]: value for name, value in weights.items()})
    return own
