"""The public face of collecting, and which collector suits which environments."""

from collections.abc import Sequence
from typing import Self

from tfq.envs.batched.collector import RestartingCollector
from tfq.envs.collector import Behaviour, RolloutCollector
from tfq.envs.multi_agent_collector import MultiAgentCollector
from tfq.envs.transforms import Transform
from tfq.envs.vector.sync import Envs
from tfq.spaces.rollout import Episode, Rollout
from tfq.utils.errors import UsageError


def collector_for(envs: Envs) -> type[RolloutCollector]:
    if envs.restarts_at_once:
        return RestartingCollector
    return MultiAgentCollector if envs.spec.agents else RolloutCollector


class Collector:
    """Collects rollouts that continue from one call to the next.

    `policy(observation, first, step)` gets a dict of `[B, ...]` arrays, a `[B]` flag that marks the first observation
    of an episode, and the number of steps so far. It returns a dict with `"action"`, and any other arrays that the
    rollout should keep. If the policy has a `reset` method, `Collector.reset` calls it.

    Args:
        envs: The environments, from `make_envs`.
        policy: The function that chooses the actions.
        transforms: Functions that change each rollout before it is returned.
        info_keys: The numbers from `info` to keep in each rollout.
        seed: The seed from which each episode gets its own.
        step: The count of steps to start from.
    """

    def __init__(
        self,
        envs: Envs,
        policy: Behaviour,
        *,
        transforms: Sequence[Transform] = (),
        info_keys: Sequence[str] = (),
        seed: int = 0,
        step: int = 0,
    ) -> None:
        self._collector = collector_for(envs)(
            envs, policy, transforms=transforms, info_keys=info_keys, seed=seed, step=step
        )

    @property
    def step(self) -> int:
        """The number of steps so far."""
        return self._collector.step

    @step.setter
    def step(self, step: int) -> None:
        self._collector.step = step

    def collect(self, rows: int) -> Rollout:
        """Returns the next `rows` rows from every environment."""
        if rows < 1:
            raise UsageError(f"A rollout needs at least one row, not {rows}.")
        rollout = self._collector.advance(rows=rows)
        assert rollout is not None
        return rollout

    def pop_episodes(self) -> list[Episode]:
        """Returns the episodes that have finished since the last call."""
        return self._collector.pop_episodes()

    def reset(self) -> None:
        """Drops the open episodes and the policy's state, and starts new episodes. The step count stays."""
        self._collector.reset()

    def close(self) -> None:
        """Closes the environments."""
        self._collector.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
