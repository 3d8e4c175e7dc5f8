"""From a trajectory to minibatches, for the algorithms that learn from rollouts."""

from typing import Any, NamedTuple

from tfq.algorithms.learner import Minibatches
from tfq.nn.policy import Decision, Forward, Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.on_policy import Trajectory


class Rows(NamedTuple):
    """Holds a minibatch of N rows. Those that are not `real` are padding or final observations, and must not count."""

    observation: dict[str, Array]
    choice: Array  # [N, width]
    real: Array  # [N]
    targets: Any  # as `minibatches` got them, for these rows
    state: Array | None  # with `first`, as `Policy.step` takes them
    first: Array | None


def unroll(policy: Policy, trajectory: Trajectory, network: Forward | None = None) -> Decision:
    """Runs the policy on all `(T + 1) * B` observations at once, which spares acting the values and probabilities."""
    observation = tf.nest.map_structure(flat, trajectory.observation)
    return policy.step(observation, trajectory.state, _first(trajectory), network=network)


def by_time(values: Array, trajectory: Trajectory) -> tuple[Array, Array]:
    """Turns one value for each unrolled observation into those of each row and of its successor, both `[T, B]`."""
    values = tf.reshape(values, (-1, trajectory.real.shape[1]))
    return values[:-1], values[1:]


def minibatches(trajectory: Trajectory, targets: Any, unrolled: Decision | None = None) -> Minibatches:
    """Cuts a rollout and its targets into minibatches.

    `targets` is a `[T, B, ...]` array or a structure of them. A recurrent policy also needs `unrolled`.
    """
    for each in tf.nest.flatten(targets):
        if each.shape[:2] != trajectory.real.shape:
            raise ValueError(f"Targets must begin with the shape [T, B], {trajectory.real.shape}, not {each.shape}.")
    columns = tf.nest.map_structure(flat, (trajectory.observation, trajectory.choice, trajectory.real, targets))
    states = firsts = None
    if unrolled is not None and unrolled.state is not None:
        states, firsts = tf.concat([trajectory.state, unrolled.state], 0), flat(_first(trajectory))

    def at(k: Array) -> Rows:
        picked, present = trajectory.picks.index[k], trajectory.picks.present[k]
        index = tf.reshape(picked, [-1])
        observation, choice, real, targets = tf.nest.map_structure(lambda rows: tf.gather(rows, index), columns)
        recurrence = (None, None) if states is None else (tf.gather(states, picked[0]), tf.gather(firsts, picked))
        return Rows(observation, choice, real & tf.reshape(present, [-1]), targets, *recurrence)

    return Minibatches(trajectory.picks.index.shape[0], at)


def flat(rows: Array) -> Array:
    return tf.reshape(rows, (-1, *rows.shape[2:]))


def _first(trajectory: Trajectory) -> Array:
    """Row 0's state was already reset when it was stored."""
    return tf.concat([tf.zeros_like(trajectory.real[:1]), ~trajectory.real], 0)
