"""A policy as its callers meet it, where that differs from how it learns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfq.nn.network import Arrays
from tfq.nn.policy import Decision, Forward, Policy
from tfq.nn.runtime.arrays import Array, namespace
from tfq.nn.runtime.backend import tf
from tfq.spaces.action_memory import LAST_ACTIONS
from tfq.spaces.observations import Observation


def as_served(policy: Policy) -> Policy:
    """Returns what is evaluated and exported. It shares the weights and the normaliser of `policy`."""
    differs = policy.body.action_memory or policy.body.critic_features
    return ServedPolicy(policy) if differs and not isinstance(policy, ServedPolicy) else policy


class ServedPolicy(Policy):
    """It does without the critic's inputs, keeps the rate limit, and holds its last actions at the end of its state.

    So a caller treats it as any recurrent policy, and has nothing to rebuild.
    """

    def __init__(self, policy: Policy) -> None:
        vars(self).update(vars(policy))
        self._learning, self._memory = policy, policy.body.action_memory
        self._unseen = [feature.leaf for feature in policy.body.critic_features.values()]
        self.spec = policy.spec.without({LAST_ACTIONS, *(leaf.name for leaf in self._unseen)})
        if self._memory:
            self.state_size = policy.state_size + self._memory.size
            # Its state follows the greedy action, and the density of a limited draw is not the distribution's.
            self.can_sample = False
            # As with a recurrent policy, a separate critic would need that state too.
            self.critic = None
        if self._unseen:
            self.critic, self.outputs = None, policy.outputs - {"value"}

    def inputs(self, observation: Observation, state: Array | None, first: Array | None) -> Arrays:
        return self._learning.inputs(*self._as_learned(observation, state), first)

    def step(
        self,
        observation: Observation,
        state: Array | None = None,
        first: Array | None = None,
        *,
        network: Forward | None = None,
    ) -> Decision:
        return self._served(self._learning.step(*self._as_learned(observation, state), first, network=network), state)

    def decide(
        self, observation: Observation, state: np.ndarray | None, first: np.ndarray, draws: np.ndarray | None = None
    ) -> Decision:
        return self._served(self._learning.decide(*self._as_learned(observation, state), first, draws), state)

    def _as_learned(self, observation: Observation, state: Array | None) -> tuple[Observation, Any]:
        """No action depends on the critic's inputs, so zeros stand in for them."""
        xp = namespace(some := next(iter(observation.values())))
        zeros: Callable[..., Array] = np.zeros if isinstance(some, np.ndarray) else tf.zeros
        blanks = {leaf.name: zeros((xp.length(some, 0), *leaf.shape), leaf.dtype) for leaf in self._unseen}
        if not self._memory:
            return observation | blanks, state
        assert state is not None
        own = self._learning.state_size
        return observation | blanks | {LAST_ACTIONS: state[:, own:]}, state[:, :own] if own else None

    def _served(self, decision: Decision, state: Array | None) -> Decision:
        if self._unseen:
            decision = decision._replace(value=None)
        if not self._memory:
            return decision
        assert state is not None
        memory, wanted = state[:, self._learning.state_size :], decision.distribution.greedy()
        xp = namespace(wanted)
        choice = self._memory.limited(memory, wanted, xp)
        # The distribution was made for this step, and keeps its class, by which `inspect` knows what to show.
        decision.distribution.greedy = lambda: choice
        memory = self._memory.after(memory, choice, xp)
        return decision._replace(state=memory if decision.state is None else xp.concat([decision.state, memory]))
