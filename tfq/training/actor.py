"""The policy as the collector sees it while training: with exploration, a warm-up and its recurrent state."""

from functools import cache, partial
from typing import Any

import numpy as np

from tfq.algorithms.exploration import Explorer
from tfq.algorithms.registry import find
from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.core.observations import MASK, STATE, Observation
from tfq.core.rollout import CHOICE
from tfq.core.seeding import Stream, generator
from tfq.nn.policy import Policy


class Actor:
    def __init__(self, policy: Policy, settings: Settings) -> None:
        algorithm, self._policy, self._n_envs = find(settings.algo), policy, settings.n_envs
        self.explore = algorithm.explorer(settings, policy.spec)
        # A policy that is given plays better than chance.
        self._warm_up = None if settings.init else algorithm.warm_up(settings, policy.spec)
        if type(self.explore) is Explorer and not policy.can_sample:
            raise UsageError(f"The head of {settings.algo} cannot be sampled, so it needs a method explorer.")
        self._random = generator(settings.seed, Stream.ACTING)
        self.reset()

    def reset(self) -> None:
        self._state = self._policy.initial_state(self._n_envs)

    def __call__(self, observation: Observation, first: np.ndarray, step: int) -> dict[str, np.ndarray]:
        mask, state = observation.get(MASK), self._state
        decide: Any = partial(self._decide, observation, first)
        if self._policy.state_size:
            # The state moves on even where the explorer does not ask.
            decide = cache(decide)
        if self._warm_up and step < self._warm_up.steps:
            choice = self._warm_up(mask, first, self._random)
        else:
            choice = self.explore(decide, mask, first, step, self._random)
        if self._policy.state_size:
            decide()
        outputs = {"action": self._policy.to_env(choice), CHOICE: choice}
        return outputs | {STATE: state * ~first[:, None]} if self._policy.state_size else outputs

    def _decide(self, observation: Observation, first: np.ndarray) -> Any:
        noise = self._policy.network.noise.size
        draws = self._random.standard_normal(noise, np.float32) if noise else None
        distribution, _, state = self._policy.decide(observation, self._state, first, draws)
        if state is not None:
            self._state = state
        return distribution

    def state(self) -> dict[str, Any]:
        return {
            "random": self._random.bit_generator.state,
            "recurrent": self._state,
            "explore": self.explore.state,
            "warm_up": self._warm_up.state if self._warm_up else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        self._state, self.explore.state = state["recurrent"], state["explore"]
        if self._warm_up:
            self._warm_up.state = state["warm_up"]
