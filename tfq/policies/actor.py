"""A policy that is bound to an environment's spaces, with the memory of the episodes that it plays there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfq.policies.backends.base import Backend, Decision
from tfq.policies.history import History, newest_frames
from tfq.spaces.observations import Leaf, Observation
from tfq.spaces.rollout import Turn
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError


class Actor:
    """It plays one episode at a time with `act`, or many with `decide_batch`. `InferencePolicy.bind` makes one."""

    def __init__(
        self,
        backend: Backend,
        spec: EnvSpec,
        given_stacks: Sequence[Leaf],
        stochastic: bool,
        random: np.random.Generator,
    ) -> None:
        """`spec` is what the backend takes, and `given_stacks` the leaves that the environment stacks already."""
        self.backend = backend
        self.spec = spec
        self.random = random
        self.samples = stochastic
        self._signature = backend.signature(stochastic)
        # A rival may stack more frames than the environment does, or fewer.
        is_stacked_alike = _depths(given_stacks) == _depths(spec.observations.stacked)
        self._to_unstack = () if is_stacked_alike else given_stacks
        self._to_stack = () if is_stacked_alike else spec.observations.stacked
        self.history = self._new_history()
        self._by_agent: dict[int, History] = {}

    def reset(self) -> None:
        """Begins new episodes."""
        self.backend.reset()
        self.history = self._new_history()
        self._by_agent = {}

    def act(self, observation: Observation, raw: Any = None, turn: Turn | None = None) -> Any:
        """Returns the action as `CheckedEnv.step` takes it."""
        return self.decide(observation, raw, turn).actions[0]

    def decide(
        self, observation: Observation, raw: Any = None, turn: Turn | None = None, signature: str | None = None
    ) -> Decision:
        """Takes one step, as a batch of one. A rule reads `raw`, and in a team each agent has a history of its own."""
        if turn:
            if turn.is_first or turn.seat not in self._by_agent:
                self._by_agent[turn.seat] = self._new_history()
            self.history = self._by_agent[turn.seat]
        return self.decide_batch({name: value[None] for name, value in observation.items()}, None, (raw,), signature)

    def decide_batch(
        self,
        observations: Observation,
        starts: np.ndarray | None,
        raw: Sequence[Any] = (),
        signature: str | None = None,
    ) -> Decision:
        """Takes one step in each of several episodes. `starts` flags the rows that begin one."""
        if starts is not None:
            require_batchable(self.backend)
        if unseen := self.backend.critic_inputs:
            observations = {name: rows for name, rows in observations.items() if name not in unseen}
        if self._to_unstack:
            observations = newest_frames(self._to_unstack, observations)
        if not self.history.is_needed:
            return self.backend.decide(signature or self._signature, observations, raw, self.random)
        inputs = self.history.inputs_for(observations, starts)
        decision = self.backend.decide(signature or self._signature, inputs, raw, self.random)
        self.history.remember(inputs, decision.outputs)
        return decision

    def note_taken(self, actions: np.ndarray) -> None:
        """Says that the last step has taken this batch of actions, in the place of the policy's own."""
        if memory := self.backend.action_memory:
            self.history.correct(memory, memory.actions.to_choice(actions))

    def _new_history(self) -> History:
        return History(self._to_stack, self.backend.state_size)


def require_batchable(backend: Backend) -> None:
    if backend.has_hidden_state:
        raise UsageError(f"{backend.name} has a reset method, so it plays one episode at a time. Use act.")


def _depths(stacks: Sequence[Leaf]) -> dict[str, int]:
    return {leaf.name: leaf.frames for leaf in stacks}
