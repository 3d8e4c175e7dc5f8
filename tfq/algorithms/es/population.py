"""Acting with other weights in each environment: the policy's own, plus or minus a perturbation for each episode."""

from typing import Any

import numpy as np

from tfq.algorithms.es.memory import MEMBER
from tfq.nn.policy import Policy
from tfq.nn.runtime.numpy_forward import lower
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.rollout import CHOICE
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream, generator

_PLACES = 2**16


def noise_table(seed: int, size: int) -> np.ndarray:
    """A perturbation is a slice of this, so one number names it to the learner."""
    return generator(seed, Stream.UPDATES, 1).standard_normal(_PLACES + size, np.float32)


class Population:
    def __init__(self, policy: Policy, n_envs: int, std: float, seed: int) -> None:
        self._policy = policy
        self._table = np.float32(std) * noise_table(seed, len(policy.weights))
        self._random = generator(seed, Stream.ACTING)
        self._weights = np.tile(policy.weights, (n_envs, 1))
        self._members = np.zeros((n_envs, 2), np.int64)
        # The weights and the member of the next episode, if that is a mirror image.
        self._mirrored = policy.weights.copy()
        self._next = np.zeros(2, np.int64)
        shapes = [part.shape for part in policy.network.split(policy.weights)]
        pieces = np.split(self._weights, np.cumsum([np.prod(shape) for shape in shapes[:-1]], dtype=int), 1)
        views = [piece.reshape(n_envs, *shape) for piece, shape in zip(pieces, shapes, strict=True)]
        forward = None if policy.network.has_convolutions else lower(policy.network, views, policy.kind.outputs)
        if forward is None:
            raise UsageError("es needs a network of plain dense layers. Use encoder=mlp, and an activation but gelu.")
        self._forward = forward

    def __call__(self, observation: Observation, first: np.ndarray, step: int) -> dict[str, np.ndarray]:
        policy = self._policy
        for index in first.nonzero()[0].tolist():
            self._begin(index)
        outputs = self._forward(policy.features(observation, policy.normalizer.statistics))
        choice = policy.kind.of(outputs, observation.get(MASK), policy.spec.actions).greedy()
        return {"action": policy.to_env(choice), CHOICE: choice, MEMBER: self._members}

    def _begin(self, index: int) -> None:
        """Both weights of a pair are fixed at its first episode, since an update may come before the second."""
        if self._next[0] % 2:
            self._weights[index] = self._mirrored
        else:
            centre = self._policy.weights
            self._next[1] = place = int(self._random.random() * _PLACES)
            perturbation = self._table[place : place + len(centre)]
            self._weights[index] = centre + perturbation
            self._mirrored = centre - perturbation
        self._members[index] = self._next
        self._next[0] += 1

    def summaries(self, step: int) -> dict[str, float]:
        return {}

    def state(self) -> dict[str, Any]:
        arrays = {"weights": self._weights, "members": self._members, "mirrored": self._mirrored, "next": self._next}
        return {"random": self._random.bit_generator.state} | {name: each.copy() for name, each in arrays.items()}

    def restore(self, state: Any) -> None:
        self._random.bit_generator.state = state["random"]
        self._weights[:] = state["weights"]
        self._members[:] = state["members"]
        self._mirrored = state["mirrored"]
        self._next[:] = state["next"]
