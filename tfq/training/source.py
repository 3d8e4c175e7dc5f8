"""Where the loop's experience comes from."""

import math
from typing import Any, Protocol

import numpy as np

from tfq.config.settings import Settings
from tfq.core.observations import Observation
from tfq.core.rollout import Episode, Rollout
from tfq.data.memory import Segment
from tfq.data.transitions import Transitions
from tfq.envs.collector import Collector
from tfq.envs.team import one_deciding
from tfq.envs.team_collector import TeamCollector
from tfq.envs.transforms import LIVES, Transform, clip_rewards, end_at_life_loss
from tfq.envs.vector import Envs
from tfq.nn.policy import Policy
from tfq.training.actor import Actor


class Source(Protocol):
    @property
    def step(self) -> int: ...

    @property
    def is_between_segments(self) -> bool: ...

    def collect(self, segment: Segment, seconds: float) -> Rollout | None:
        """The segment that the memory asks for, or None if time runs out first. The next call goes on with it."""

    def pop_episodes(self) -> list[Episode]: ...

    def playing_observation(self) -> Observation | None:
        """A recent observation that is not a final one, if there is any."""

    def pop_seconds(self) -> dict[str, float]:
        """Where the time since the last call went."""

    def summaries(self) -> dict[str, float]: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


class LocalSource:
    """From environments that this process steps."""

    def __init__(self, settings: Settings, policy: Policy, envs: Envs) -> None:
        self.actor, info_keys = Actor(policy, settings.by_seat(envs.spec.agents)), settings.last_info_keys
        transforms: list[Transform] = [clip_rewards] if settings.clip_rewards else []
        if budget := settings._budget:
            info_keys = [*info_keys, budget.key]
        if settings.terminal_on_life_loss:
            transforms, info_keys = [end_at_life_loss, *transforms], [*info_keys, LIVES]
        kind = TeamCollector if envs.spec.agents else Collector
        self.collector = kind(envs, self.actor, transforms=transforms, info_keys=info_keys, seed=settings.seed)

    @property
    def step(self) -> int:
        return self.collector.step

    @property
    def is_between_segments(self) -> bool:
        return not self.collector._rows

    def collect(self, segment: Segment, seconds: float) -> Rollout | None:
        return self.collector._advance(segment.rows or math.inf, segment.until_step or math.inf, seconds)

    def pop_episodes(self) -> list[Episode]:
        return self.collector.pop_episodes()

    def playing_observation(self) -> Observation | None:
        playing = self.collector._playing()
        if not playing:
            return None
        return one_deciding({name: rows[playing[0]] for name, rows in self.collector._observation.items()})

    def pop_seconds(self) -> dict[str, float]:
        return self.collector._pop_seconds()

    def summaries(self) -> dict[str, float]:
        return self.actor.explore.summaries(self.step)

    def state(self) -> dict[str, Any]:
        return {"actor": self.actor.state(), "collector": self.collector._state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.actor.restore(state["actor"])
        self.collector._restore(state["collector"])

    def replay(self) -> None:
        self.collector._replay()

    def close(self) -> None:
        self.collector.close()


class NoSource:
    """For learning from a log. Its segments are empty, and its steps count the updates."""

    is_between_segments = True

    def __init__(self, logged: Transitions) -> None:
        self.step, self._logged = 0, logged
        observation, nothing = logged.observe(logged.rows[:0]), np.zeros((0, 0), bool)
        self._empty = Rollout(
            {name: rows[None] for name, rows in observation.items()}, nothing, nothing, nothing, nothing, nothing
        )

    def collect(self, segment: Segment, seconds: float) -> Rollout:
        assert segment.until_step
        self.step = segment.until_step
        return self._empty

    def pop_episodes(self) -> list[Episode]:
        return []

    def playing_observation(self) -> Observation:
        row = np.random.default_rng(self.step).choice(self._logged.rows, 1)
        return {name: rows[0] for name, rows in self._logged.observe(row).items()}

    def pop_seconds(self) -> dict[str, float]:
        return {}

    def summaries(self) -> dict[str, float]:
        return {}

    def state(self) -> dict[str, Any]:
        return {"step": self.step}

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]

    def close(self) -> None:
        """It holds nothing open."""
