"""A policy as one Keras model, from raw observations to an action."""

from collections.abc import Callable
from typing import Any, NoReturn

from tfq.exporting.guards import completed, indexed
from tfq.exporting.saved_model import served_action
from tfq.nn.encoders import users_encoder
from tfq.nn.network import Arrays
from tfq.nn.policy import Policy
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.global_settings import default_settings
from tfq.nn.runtime.layer_copies import copy_of
from tfq.nn.served_policy import as_served
from tfq.policies.metadata import Description
from tfq.policies.signatures import details
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.observations import STATE
from tfq.spaces.rollout import CHOICE
from tfq.utils.errors import UsageError


class PolicyModel(keras.Model):
    def save(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "This model normalises and decides with tfq's own code, which a .keras file cannot hold. "
            "Use model.save_weights, or the SavedModel in run.export_dir."
        )


class FunctionLayer(keras.layers.Layer):
    """A part of the policy's step that has no weights."""

    def __init__(self, function: Callable[..., Arrays], name: str) -> None:
        super().__init__(name=name, autocast=False, dtype="float32")
        self._function = function

    def call(self, tensors: list[Arrays]) -> Arrays:
        with default_settings():
            return self._function(*tensors)


@default_settings()
def keras_model(policy: Policy, units: ValueUnits, description: Description) -> keras.Model:
    """It takes the export's inputs, and gives `action` and the head's outputs. Values are in the reward's units."""
    policy = as_served(policy)

    def features(raw: Arrays) -> Arrays:
        return policy.inputs(indexed(raw, description), raw.get(STATE), first(raw))

    def first(raw: Arrays) -> Any:
        return tf.zeros_like(raw[STATE][:, 0], tf.bool)[None] if policy.state_size else None

    def decide(raw: Arrays, outputs: Arrays) -> Arrays:
        decision = policy.step(
            completed(indexed(raw, description), description), raw.get(STATE), first(raw), network=lambda _: outputs
        )
        # A distributional head's atoms are in the learner's units, and the export does not show them either.
        outputs = policy.in_choices(outputs, raw.get(STATE))
        head = {name: outputs[name] for name in policy.outputs - {"atoms", "loadings", "state"}}
        head |= {STATE: decision.state} if policy.state_size else {}
        shown = details(decision.distribution, decision.value, units)
        shown.pop(CHOICE, None)
        return head | shown | served_action(policy, decision.distribution.greedy())

    network = _with_weights(policy)
    taken = {"features", "decision", *(operation.name for operation in network.operations)}
    raw = {
        name: keras.Input(shape, dtype=dtype, name=f"{name}_input" if name in taken else name)
        for name, (shape, dtype) in description.inputs.items()
    }
    # Through `call`, its layers become this model's own, and `get_layer` finds them.
    outputs = network.call(FunctionLayer(features, "features")([raw]))
    inputs = raw if len(raw) > 1 else next(iter(raw.values()))
    return PolicyModel(inputs, FunctionLayer(decide, "decision")([raw, outputs]), name="policy")


def _with_weights(policy: Policy) -> keras.Model:
    """The network's model only lends its structure to training, so its own variables still hold their first values."""
    network = policy.network
    values = dict(zip(map(id, network.parts), network.split(network.weights.numpy()), strict=True))
    model = network.model
    if users_encoder(model):
        # A function may have returned an encoder that its owner still uses.
        model = copy_of(model, "The network with your encoder", "Use the SavedModel in run.export_dir.")
    for original, variable in zip(network.model.weights, model.weights, strict=True):
        if id(original) in values:
            variable.assign(values[id(original)])
    return model
