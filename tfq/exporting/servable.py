"""Finding what runs in this process and would not in TF Serving, which has neither Python nor XLA."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from tfq.nn.encoders import users_encoder
from tfq.nn.network import Network
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.function_cache import called_functions
from tfq.nn.runtime.internals import layers_of
from tfq.utils.errors import RunError

_PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
STATEFUL_DRAW = re.compile("Random(Uniform|StandardNormal|Shuffle|Gamma|Poisson)|TruncatedNormal|Multinomial")

_PYTHON = "a Python function"
_XLA = "a function with jit_compile=True"
_RANDOM = "a random draw"
_RESOURCE = "a table or a tf.Variable that is no Keras weight"
_REMEDIES = {
    _PYTHON: "TF Serving has no Python, so write it with keras.ops or TensorFlow operations.",
    _XLA: "TF Serving has no XLA. Keras itself asks for it in a convolution with groups or channels_first: use one "
    "convolution for each group or a DepthwiseConv2D, and channels_last.",
    _RANDOM: "The same observation must give the same greedy action.",
    _RESOURCE: "The export holds only weights, so make it with add_weight, or use a constant.",
}


def unservable_parts(graph: Any) -> list[str]:
    """Of the `GraphDef` of a whole export."""
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    found = {_PYTHON for node in nodes if node.op in _PYTHON_OPERATIONS}
    return sorted(found | {_XLA for each in (*nodes, *functions) if _must_compile(each)})


def require_servable_layers(network: Network) -> None:
    """Traces the user's encoder, if there is one, as an export does, and names the layer that is in the way."""
    if (encoder := users_encoder(network.model)) is None:
        return
    layers, entered = layers_of(encoder), list[keras.Layer]()
    values = [tf.constant(part) for part in network.split(network.weights.numpy())]
    specs = {name: tf.TensorSpec(each.shape, each.dtype) for name, each in network.model.input.items()}
    if "first" in specs:
        specs["first"] = tf.TensorSpec((1, None), tf.bool)
    try:
        with _marked(layers, entered):
            run = tf.function(lambda inputs: network.run(values, inputs), autograph=False)
            graph = run.get_concrete_function(specs).graph.as_graph_def()
    # The user's layer may raise anything.
    except Exception as error:
        culprit = _named(entered[-1] if entered else encoder)
        raise RunError(f"{culprit} cannot be exported: it fails on a batch of unknown size. {error}") from error
    for node, part in _obstacles(graph):
        culprit = marked_layer(network, node.name) or _named(encoder)
        raise RunError(f"{culprit} cannot be exported: it holds {part}. {_REMEDIES[part]}")


def layers_marked(network: Network) -> AbstractContextManager[None]:
    encoder = users_encoder(network.model)
    return _marked(layers_of(encoder) if encoder else [], [])


def marked_layer(network: Network, text: str) -> str | None:
    """The innermost layer of the first operation that a text names, if that was traced with `layers_marked`."""
    encoder, operation = users_encoder(network.model), re.search(r"\S*tfq_layer_(\d+)", text)
    return _named(layers_of(encoder)[int(operation[1])]) if encoder and operation else None


def _named(layer: keras.Layer) -> str:
    return f"The encoder's layer {layer.name!r} ({type(layer).__name__})"


@contextmanager
def _marked(layers: list[keras.Layer], entered: list[keras.Layer]) -> Iterator[None]:
    """Each operation gets the numbers of its layers in its name. After an error, `entered` ends on the failing one."""

    def marking(number: int, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def marked_call(*arguments: Any, **named: Any) -> Any:
            entered.append(layers[number])
            with tf.name_scope(f"tfq_layer_{number}"):
                result = call(*arguments, **named)
            entered.pop()
            return result

        return marked_call

    with ExitStack() as restore:
        for number, layer in enumerate(layers):
            restore.callback(setattr, layer, "call", layer.call)
            layer.call = marking(number, layer.call)
        yield


def _obstacles(graph: Any) -> Iterator[tuple[Any, str]]:
    library = {function.signature.name: function for function in graph.library.function}
    resources = {
        node.name for node in graph.node if node.op == "Placeholder" and node.attr["dtype"].type == tf.resource
    }

    def parts_of(node: Any) -> Iterator[str]:
        if node.op in _PYTHON_OPERATIONS:
            yield _PYTHON
        if _must_compile(node):
            yield _XLA
        if STATEFUL_DRAW.match(node.op):
            yield _RANDOM
        for called in called_functions(node):
            for inner in library[called.name].node_def:
                yield from parts_of(inner)

    for node in graph.node:
        if resources.intersection(node.input):
            yield node, _RESOURCE
        for part in parts_of(node):
            yield node, part


def _must_compile(node_or_function: Any) -> bool:
    return "_XlaMustCompile" in node_or_function.attr and node_or_function.attr["_XlaMustCompile"].b
