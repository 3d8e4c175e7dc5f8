"""The policy's step as the signatures of a SavedModel."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfq.exporting.guards import after, guarded, is_finite
from tfq.nn.network import Arrays, Network
from tfq.nn.noise import UnseededRandom, unseeded_noise
from tfq.nn.policy import Decision, Forward, Policy
from tfq.nn.runtime.arrays import Array, namespace
from tfq.nn.runtime.backend import quiet_logger, tf
from tfq.policies.limits import with_fallback
from tfq.policies.metadata import DESCRIBE, DESCRIBE_INPUT, GREEDY, INSPECT, SAMPLE, Description
from tfq.policies.signatures import OVERFLOW, action_outputs, by_leaf, details, served_log_prob
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.actions import ActionSpec
from tfq.spaces.observations import MASK, STATE
from tfq.spaces.propensities import exploring


@quiet_logger("absl")
def save_model(policy: Policy, units: ValueUnits, description: Description, folder: Path) -> None:
    graph = _Graph(policy, units, description)
    signatures = {GREEDY: graph.signature(graph.greedy), INSPECT: graph.signature(graph.inspect)}
    if description.can_sample:
        signatures[SAMPLE] = graph.signature(graph.explore if description.explore else graph.sample)
    text = description.to_text()
    describe = tf.function(lambda rows: {"description": tf.fill(tf.shape(rows)[:1], text)}, autograph=False)
    signatures[DESCRIBE] = describe.get_concrete_function(tf.TensorSpec([None], tf.float32, DESCRIBE_INPUT))
    tf.saved_model.save(graph.root, str(folder), signatures)


def served_action(policy: Policy, choice: Array) -> Arrays:
    return _as_logged(action_outputs(policy.spec.actions, choice), policy.spec.actions)


def _as_logged(outputs: Arrays, actions: ActionSpec) -> Arrays:
    return outputs | {
        name: tf.gather(tf.constant(categories.array, categories.dtype), outputs[name])
        for name, categories in actions.categories_by_output.items()
    }


class _Graph:
    def __init__(self, policy: Policy, units: ValueUnits, description: Description) -> None:
        self._policy, self._units, self._description = policy, units, description
        # The root holds plain variables alone. One that tracks a Keras 3 model loads in TF Serving and then fails.
        self.root = tf.Module()
        self._forward = self._frozen(policy.network, "policy")
        self._critic = self._frozen(policy.critic, "critic") if policy.critic else None

    def _frozen(self, network: Network, name: str) -> Forward:
        variables = [tf.Variable(part, trainable=False) for part in network.split(network.weights.numpy())]
        setattr(self.root, name, variables)
        return lambda inputs: network.run([variable.read_value() for variable in variables], inputs)

    def signature(self, answer: Callable[[Decision, Arrays], Arrays]) -> Any:
        names = list(self._description.inputs)

        def serve(*tensors: Array) -> Arrays:
            inputs, fell_back = guarded(dict(zip(names, tensors, strict=True)), self._description)
            state = inputs.get(STATE)
            first = None if state is None else tf.zeros_like(state[:, 0], tf.bool)[None]
            decision = self._policy.step(inputs, state, first, network=self._finite_forward)
            outputs = answer(decision, inputs) | ({} if state is None else {STATE: decision.state})
            if fell_back is None:
                return outputs
            instead = _as_logged(self._description.fallback_outputs(inputs, fell_back), self._policy.spec.actions)
            return with_fallback(outputs, instead, fell_back)

        specs = [
            tf.TensorSpec((None, *shape), dtype, name) for name, (shape, dtype) in self._description.inputs.items()
        ]
        return tf.function(serve, autograph=False).get_concrete_function(*specs)

    def _finite_forward(self, inputs: Arrays) -> Arrays:
        outputs = self._forward(inputs)
        return outputs | after(
            deciding := {name: output for name, output in outputs.items() if name not in ("value", "loadings")},
            [is_finite(output, OVERFLOW) for output in deciding.values()],
        )

    def greedy(self, decision: Decision, inputs: Arrays) -> Arrays:
        return served_action(self._policy, decision.distribution.greedy())

    def sample(self, decision: Decision, inputs: Arrays) -> Arrays:
        choice, log_prob = decision.distribution.sample_with_log_prob(unseeded_noise())
        return {
            **served_action(self._policy, choice),
            "log_prob": served_log_prob(self._policy.spec.actions, log_prob),
        }

    def explore(self, decision: Decision, inputs: Arrays) -> Arrays:
        actions, epsilon = self._policy.spec.actions, self._description.explore
        choice = decision.distribution.greedy()
        xp = namespace(choice)
        distribution = exploring(actions, actions.to_env(choice, xp), inputs.get(MASK), epsilon, xp)
        action = distribution.sample(xp.length(choice, 0), UnseededRandom())
        log_prob = tf.cast(distribution.log_prob(action), tf.float32)
        return {**_as_logged(by_leaf(actions, action), actions), "log_prob": log_prob}

    def inspect(self, decision: Decision, inputs: Arrays) -> Arrays:
        if self._critic:
            twins = self._critic(self._policy.body.inputs(inputs) | {"choice": decision.distribution.greedy()})
            decision = decision._replace(value=tf.minimum(*(tf.reduce_mean(q, 1) for q in twins.values())))
        return details(decision.distribution, decision.value, self._units)
