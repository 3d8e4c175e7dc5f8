"""What A2C and PPO share: the policy, the advantages of a rollout, and the forward pass on a minibatch."""

from typing import Any, NamedTuple

from tfq.config.settings import OnPolicySettings
from tfq.core.spec import EnvSpec
from tfq.data.rollout_memory import Picks
from tfq.losses.objectives import mean_where, standardized, variance_where
from tfq.losses.returns import generalized_advantages
from tfq.nn.arrays import Array
from tfq.nn.backend import tf
from tfq.nn.distributions import Gaussian
from tfq.nn.features import Features
from tfq.nn.heads import actor_critic_model
from tfq.nn.network import Network
from tfq.nn.policy import Decision, Policy


class Minibatch(NamedTuple):
    """Flat rows, with what the policy made of them when it collected them."""

    choice: Array
    real: Array
    old_log_prob: Array
    old_value: Array
    advantage: Array
    target: Array


def actor_critic_policy(settings: OnPolicySettings, spec: EnvSpec) -> Policy:
    features = Features(spec.observations, settings)
    return Policy(spec, features, Network(actor_critic_model(features, spec.actions, settings)), settings.xla)


def assess_rollout(policy: Policy, shared: dict[str, Any], gae_lambda: float) -> dict[str, Any]:
    """Values and log-probabilities come from one pass over the whole rollout, which keeps acting cheap."""
    real = shared["real"]
    rows, n_envs = real.shape
    observation = tf.nest.map_structure(_flat, shared["observation"])
    # Row 0's state was already reset when it was stored.
    first = tf.concat([tf.zeros_like(real[:1]), ~real], 0)
    decision = policy.step(policy.network, shared["statistics"], observation, shared.get("state"), first)
    value = tf.reshape(decision.value, (rows + 1, n_envs))
    advantage = generalized_advantages(shared["reward"], shared["discount"], real, value[:-1], value[1:], gae_lambda)
    choice = _flat(shared["choice"])
    # The last row has an observation and no choice.
    log_prob = decision.distribution.log_prob(tf.pad(choice, [(0, n_envs), (0, 0)]))[:-n_envs]
    target = advantage + value[:-1]
    spread = variance_where(real, target)
    assessed = {
        "progress": shared["progress"],
        "statistics": shared["statistics"],
        "observation": observation,
        "rows": Minibatch(choice, _flat(real), log_prob, _flat(value[:-1]), _flat(advantage), _flat(target)),
        "explained_variance": tf.math.divide_no_nan(spread - variance_where(real, advantage), spread),
    }
    if policy.state_size:
        assessed |= {"first": _flat(first), "state": tf.concat([shared["state"], decision.state], 0)}
    return assessed


def revisit(policy: Policy, picks: Picks, shared: dict[str, Any], standardize: bool) -> tuple[Minibatch, Decision]:
    """The picked rows, and what the current weights make of them."""
    index = tf.reshape(picks.index, [-1])
    batch, observation = tf.nest.map_structure(
        lambda rows: tf.gather(rows, index), (shared["rows"], shared["observation"])
    )
    batch = batch._replace(real=batch.real & tf.reshape(picks.present, [-1]))
    if standardize:
        batch = batch._replace(advantage=standardized(batch.real, batch.advantage))
    state = first = None
    if policy.state_size:
        state, first = tf.gather(shared["state"], picks.index[0]), tf.gather(shared["first"], picks.index)
    return batch, policy.step(policy.network, shared["statistics"], observation, state, first)


def diagnostics(decision: Decision, batch: Minibatch, shared: dict[str, Any]) -> dict[str, Array]:
    metrics = {"explained_variance": shared["explained_variance"]}
    if isinstance(decision.distribution, Gaussian):
        metrics["std"] = mean_where(batch.real, tf.reduce_mean(tf.exp(decision.distribution.log_std), 1))
    return metrics


def _flat(rows: Array) -> Array:
    return tf.reshape(rows, (-1, *rows.shape[2:]))
