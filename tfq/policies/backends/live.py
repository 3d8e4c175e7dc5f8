"""The policy in training, behind the signatures of its future export."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq.policies.backends.base import Batch, Model
from tfq.policies.backends.baseline import require_legal_option
from tfq.policies.metadata import INSPECT, SAMPLE, Description
from tfq.policies.signatures import details, served_log_prob
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.utils.seeding import NumpyNoise

if TYPE_CHECKING:
    from tfq.nn.policy import Policy
    from tfq.replay.reward_scale import RewardScale


class LiveModel(Model):
    """Playing it changes nothing in the run, since it has a generator of its own."""

    def __init__(
        self, policy: "Policy", description: Description, reward_scale: "RewardScale", settle: Callable[[], None]
    ) -> None:
        """`settle` waits for any update that is under way."""
        from tfq.nn.served_policy import as_served

        super().__init__(description)
        self._policy = as_served(policy)
        self._reward_scale = reward_scale
        self._settle = settle
        self._noise = NumpyNoise(np.random.default_rng())

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        self._settle()
        policy = self._policy
        rows = dict(inputs)
        if signature == INSPECT:
            decision = policy.assess(rows)
            return details(decision.distribution, decision.value, self._reward_scale.units) | {STATE: decision.state}
        distribution, _, state = policy.decide(rows, rows.get(STATE), np.zeros(len(next(iter(rows.values()))), bool))
        if signature != SAMPLE:
            return {"action": policy.to_env(distribution.greedy()), STATE: state}
        choice, log_prob = distribution.sample_with_log_prob(self._noise)
        return {
            "action": policy.to_env(choice),
            "log_prob": served_log_prob(policy.spec.actions, log_prob),
            STATE: state,
        }

    def read(self, observation: Any, mask: Any) -> Observation:
        frame = super().read(observation, mask)
        self._require_sound({name: value[None] for name, value in frame.items()})
        return frame

    def read_batch(self, observations: Any, mask: Any) -> Batch:
        batch = super().read_batch(observations, mask)
        self._require_sound(batch.frames)
        return batch

    def _require_sound(self, frames: Observation) -> None:
        """Refuses what the export would refuse in its own graph."""
        self.spec.observations.require_finite(frames)
        require_legal_option(self.spec.actions, frames.get(MASK, ()))
