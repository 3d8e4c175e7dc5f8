"""The policy's greedy step as a graph that converters take: constant weights, no draws, and a flag for the guards."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfq.exporting.category_codes import codes_by_bisection
from tfq.exporting.guards import completed
from tfq.exporting.servable import layers_marked
from tfq.nn.distributions import KINDS
from tfq.nn.encoders import without_spare_rows
from tfq.nn.network import Arrays, Network
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array, clip, namespace
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.numpy_forward import is_plain_layer_norm
from tfq.policies.limits import with_fallback
from tfq.policies.metadata import VALID, Description, PortableFile
from tfq.policies.signatures import action_outputs, checks_of, finite, throughout
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.categories import Categories
from tfq.spaces.observations import STATE

# Beyond this, a layer normalisation's variance may overflow, which gives a finite output that means nothing.
_LARGEST_NORMALISED = 1e17


class PortableGraph(NamedTuple):
    """`function` takes and gives tensors in the order of the description. Text is an index on both sides."""

    function: Any
    description: Description
    # The names of its weights and layers, for a format that people read.
    constants: Mapping[str, np.ndarray]
    layers: Sequence[str]

    @property
    def output_names(self) -> list[str]:
        assert self.description.file
        return [each["name"] for each in self.description.file.outputs.values()]


def portable_graph(policy: Policy, units: ValueUnits, description: Description, format: str) -> PortableGraph:
    kind = next((name for name, each in KINDS.items() if each is policy.kind), None)
    file = PortableFile(format, kind or f"{policy.kind.__module__}:{policy.kind.__name__}", {})
    observed = {leaf.name: leaf.categories for leaf in description.spec.observations.leaves}
    standing = {name: each for name, each in observed.items() if _stands(each, file)}
    chosen, network = description.spec.actions.categories_by_output, policy.network
    weights = network.split(network.weights.numpy())

    normalised: list[Array] = []

    def step(*tensors: Array) -> list[Array]:
        inputs = dict(zip(description.inputs, tensors, strict=True))
        inputs |= {name: codes_by_bisection(inputs[name], categories) for name, categories in standing.items()}
        with tf.name_scope("limits"):
            inputs, fell_back = description.screened(inputs)
        inputs = description.spec.observations.join(inputs, namespace(tensors[0]))
        state, head = inputs.get(STATE), {}
        normalised.clear()

        def forward(features: Arrays) -> Arrays:
            head.update(network.run(list(map(tf.constant, weights)), features))
            return head

        decision = policy.step(completed(inputs, description), state, tf.zeros((1, 1), tf.bool), network=forward)
        with tf.name_scope("action"):
            action = action_outputs(policy.spec.actions, decision.distribution.greedy())
        shown = policy.in_choices(head, state)
        outputs = {
            name: units.for_user(shown[name]) if name == "q_values" else shown[name] for name in policy.kind.outputs
        }
        outputs |= {} if state is None else {STATE: decision.state}
        with tf.name_scope("checks"):
            flags = [*(check.is_sound for check in checks_of(inputs, description)), *map(finite, outputs.values())]
            if policy.features.has_raw_numbers:
                flags += [throughout(tf.abs(x) < _LARGEST_NORMALISED) for x in normalised]
            valid = tf.reduce_min(tf.cast(tf.concat(flags, 1), tf.float32), 1) > 0
        if fell_back is not None:
            with tf.name_scope("fallback"):
                instead = description.fallback_outputs(inputs, fell_back)
                action, outputs = (with_fallback(each, instead, fell_back) for each in (action, outputs))
        for name, categories in chosen.items():
            if _stands(categories, file):
                # In LiteRT, the highest of several NaN lies outside them.
                action[name] = tf.gather(categories.array, clip(action[name], 0, len(categories) - 1))
        outputs = {**action, VALID: valid, **outputs}
        for name, rows in outputs.items():
            # In ONNX, an input and an output cannot have the same name.
            free = name
            while free in description.inputs:
                free += "_out"
            file.outputs[name] = {"name": free, "shape": rows.shape[1:].as_list(), "dtype": rows.dtype.name}
        return list(outputs.values())

    specs = [
        tf.TensorSpec((None, *shape), "int64" if observed.get(name) and name not in standing else dtype)
        for name, (shape, dtype) in description.inputs.items()
    ]
    # LiteRT's converter folds a product with nothing but zeros into a constant that has no rows.
    statistics = {
        name: (mean, np.maximum(inverse_deviation, np.finfo(np.float32).tiny), *origin)
        for name, (mean, inverse_deviation, *origin) in policy.normalizer.statistics.items()
    }
    with (
        _plain_layer_norms(network, normalised),
        layers_marked(network),
        without_spare_rows(),
        policy.body.tracing_with(statistics),
    ):
        function = tf.function(step, autograph=False, input_signature=specs)
        function.get_concrete_function()
    for name, categories in chosen.items():
        file.outputs[name] |= {"dtype": categories.dtype} if file.holds(categories) else {"categories": categories}
    can_sample = bool(description.explore) or (description.can_sample and kind is not None)
    constants = dict(zip(network.names, weights, strict=False)) | {
        f"{name}_{part}": each
        for name, own in statistics.items()
        for part, each in zip(("mean", "inverse_deviation", "origin"), own, strict=False)
    }
    layers = [layer.name for layer in network.model.layers]
    return PortableGraph(function, replace(description, file=file, can_sample=can_sample), constants, layers)


@contextmanager
def _plain_layer_norms(network: Network, seen: list[Array]) -> Iterator[None]:
    """In the textbook's form, which onnxruntime turns into one operation. Keras's has 13, and rounds more."""

    def normalised(layer: Any, x: Array) -> Array:
        seen.append(x)
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(centred**2, -1, keepdims=True)
        return centred / tf.sqrt(variance + layer.epsilon) * layer.gamma + layer.beta

    with ExitStack() as restore:
        for layer in filter(is_plain_layer_norm, network.model.layers):
            restore.callback(setattr, layer, "call", layer.call)
            layer.call = partial(normalised, layer)
        yield


def _stands(categories: Categories, file: PortableFile) -> bool:
    return bool(categories) and file.holds(categories) and categories.dtype != "string"
