"""The policy in training, behind the signatures of its future export."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfq.config.settings import Settings
from tfq.policies.metadata import INSPECT, SAMPLE, Description
from tfq.policies.signatures import details, served_log_prob
from tfq.spaces.actions import discrete_side
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.training.loop import Loop
from tfq.utils.errors import RunError, UsageError
from tfq.utils.seeding import NumpyNoise


class LiveModel:
    """Playing it changes nothing in the run: it has a generator of its own."""

    def __init__(self, settings: Settings, loop: Loop) -> None:
        self._policy, self._reward_scale = loop.policy, loop.memory.reward_scale
        self._settle = loop.settle
        self.description = Description.of(settings, loop.policy, {})
        self._noise = NumpyNoise(np.random.default_rng())

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        self._settle()
        policy, rows = self._policy, dict(inputs)
        if signature == INSPECT:
            decision = policy.assess(rows)
            return details(decision.distribution, decision.value, self._reward_scale.value) | {STATE: decision.state}
        distribution, _, state = policy.decide(rows, rows.get(STATE), np.zeros(len(next(iter(rows.values()))), bool))
        if signature != SAMPLE:
            return {"action": policy.to_env(distribution.greedy()), STATE: state}
        choice, log_prob = distribution.sample_with_log_prob(self._noise)
        return {
            "action": policy.to_env(choice),
            "log_prob": served_log_prob(policy.spec.actions, log_prob),
            STATE: state,
        }

    def close(self) -> None:
        """The loop owns the policy."""


class GuardedLiveModel(LiveModel):
    """For a caller's own observations, it refuses what the export would."""

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        spec = self.description.spec
        try:
            spec.observations.require_finite(Observation(inputs))
        except RunError as error:
            raise UsageError(f"The observation does not fit the policy: {error}.") from None
        picks = discrete_side(spec.actions)
        if picks and MASK in inputs and not all(map(picks.has_legal_option, inputs[MASK])):
            raise UsageError(f"{MASK} allows no action.")
        return super().run(signature, inputs)
