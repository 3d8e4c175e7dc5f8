"""The policy's step as the signatures of a SavedModel."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfq.exporting.guards import after, guarded, is_finite
from tfq.nn.distributions import Categorical
from tfq.nn.network import Arrays, Network
from tfq.nn.noise import unseeded_noise
from tfq.nn.policy import Decision, Forward, Policy
from tfq.nn.runtime.arrays import Array, namespace
from tfq.nn.runtime.backend import quiet_logger, tf
from tfq.policies.metadata import DESCRIBE, DESCRIBE_INPUT, GREEDY, INSPECT, SAMPLE, Description
from tfq.policies.signatures import OVERFLOW, action_outputs, by_leaf, details, served_log_prob
from tfq.spaces.actions import ActionSpec, BoxActions, DiscreteActions, MixedActions
from tfq.spaces.categories import Categories
from tfq.spaces.observations import MASK, STATE
from tfq.spaces.propensities import NEAR, is_continuous, is_uniform
from tfq.utils.errors import UsageError

# A float64 draw has 52 bits.
_MOST_WHOLE_NUMBERS = 2**40


def require_explorable(actions: ActionSpec) -> None:
    if not is_uniform(actions):
        raise UsageError(
            f"--explore cannot be combined with a {actions.space} action that mixes whole numbers and floats. "
            "The sample signature of a2c, ppo, sac and bc explores by itself."
        )
    if isinstance(actions, BoxActions):
        if not actions.is_bounded:
            raise UsageError(
                "--explore draws from all legal actions, so it needs bounds on each, which this Box lacks."
            )
        if not is_continuous(actions) and actions.spans.max() > _MOST_WHOLE_NUMBERS:
            raise UsageError(f"--explore takes up to {_MOST_WHOLE_NUMBERS:,} whole numbers between two bounds.")


def explored(actions: ActionSpec, greedy: Array, mask: Array | None, epsilon: float) -> tuple[Array, Array]:
    """An action, and the logarithm of what `exploring_chance` gives for it."""
    rows, xp = tf.shape(greedy)[0], namespace(greedy)
    departs = _uniform(rows, 1) < epsilon
    assert not isinstance(actions, MixedActions)
    if isinstance(actions, DiscreteActions):
        logits = tf.zeros((rows, sum(actions.sizes)) if mask is None else tf.shape(mask))
        evenly = Categorical(logits, actions.sizes, mask)
        random, log_anywhere = evenly.sample_with_log_prob(unseeded_noise())
        choice = tf.where(departs, random, greedy)
        action, is_near, log_near = actions.to_env(choice, xp), tf.reduce_all(choice == greedy, 1), 0.0
    elif is_continuous(actions):
        half_range = actions.scaling.half_range.astype(float)
        is_free, greedy = half_range > 0, tf.clip_by_value(greedy, -1.0, 1.0)
        low, high = tf.maximum(greedy - NEAR, -1.0), tf.minimum(greedy + NEAR, 1.0)
        share = tf.cast(_uniform(rows, actions.width), tf.float32)
        choice = tf.where(departs, 2 * share - 1, low + share * (high - low))
        action, stretch = actions.to_env(choice, xp), float(np.log(half_range[is_free]).sum())
        is_near = ~departs[:, 0] | tf.reduce_all((tf.abs(choice - greedy) <= NEAR) | ~is_free, 1)
        log_near = -tf.reduce_sum(tf.math.log(high - low) * is_free.astype(np.float32), 1) - stretch
        log_anywhere = -float(is_free.sum()) * math.log(2) - stretch
    else:
        counts = actions.spans + 1
        random = np.array(actions.low) + tf.cast(_uniform(rows, actions.width) * counts.astype(float), tf.int64)
        greedy = tf.reshape(actions.to_env(greedy, xp), (-1, actions.width))
        flat = tf.where(departs, random, greedy)
        action, is_near = tf.reshape(flat, (-1, *actions.shape)), tf.reduce_all(flat == greedy, 1)
        log_near, log_anywhere = 0.0, -float(np.log(counts).sum())
    by_luck = tf.zeros([rows]) + math.log(epsilon) + log_anywhere
    by_choice = tf.where(is_near, log_near + (math.log1p(-epsilon) if epsilon < 1 else -math.inf), -math.inf)
    return action, tf.reduce_logsumexp([by_luck, by_choice], 0)


def _uniform(rows: Array, width: int) -> Array:
    return tf.raw_ops.RandomUniform(shape=tf.stack([rows, width]), dtype=tf.float64)


@quiet_logger("absl")
def save_model(policy: Policy, reward_scale: float, description: Description, folder: Path) -> None:
    graph = _Graph(policy, reward_scale, description)
    signatures = {GREEDY: graph.signature(graph.greedy), INSPECT: graph.signature(graph.inspect)}
    if description.can_sample:
        signatures[SAMPLE] = graph.signature(graph.explore if description.explore else graph.sample)
    text = description.to_text()
    describe = tf.function(lambda rows: {"description": tf.fill(tf.shape(rows)[:1], text)}, autograph=False)
    signatures[DESCRIBE] = describe.get_concrete_function(tf.TensorSpec([None], tf.float32, DESCRIBE_INPUT))
    tf.saved_model.save(graph.root, str(folder), signatures)


def served_action(policy: Policy, choice: Array) -> Arrays:
    return _as_logged(action_outputs(policy.spec.actions, choice), policy.spec.actions.categories)


def _as_logged(outputs: Arrays, categories: Categories) -> Arrays:
    if not categories:
        return outputs
    return {"action": tf.gather(tf.constant(categories.array, categories.dtype), outputs["action"])}


class _Graph:
    def __init__(self, policy: Policy, reward_scale: float, description: Description) -> None:
        self._policy, self._reward_scale, self._description = policy, reward_scale, description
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
            inputs = guarded(dict(zip(names, tensors, strict=True)), self._description)
            state = inputs.get(STATE)
            first = None if state is None else tf.zeros_like(state[:, 0], tf.bool)[None]
            decision = self._policy.step(inputs, state, first, network=self._finite_forward)
            return answer(decision, inputs) | ({} if state is None else {STATE: decision.state})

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
        action, log_prob = explored(actions, decision.distribution.greedy(), inputs.get(MASK), epsilon)
        return {**_as_logged(by_leaf(actions, action), actions.categories), "log_prob": log_prob}

    def inspect(self, decision: Decision, inputs: Arrays) -> Arrays:
        if self._critic:
            twins = self._critic(self._policy.body.inputs(inputs) | {"choice": decision.distribution.greedy()})
            decision = decision._replace(value=tf.minimum(*(tf.reduce_mean(q, 1) for q in twins.values())))
        return details(decision.distribution, decision.value, self._reward_scale)
