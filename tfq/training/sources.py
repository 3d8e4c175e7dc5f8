"""Where the loop's experience comes from."""

import math
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from tfq.algorithms.common.exploration import Explorer
from tfq.algorithms.registry import find
from tfq.config.settings import Settings
from tfq.envs.multi_agent import one_deciding
from tfq.envs.public_collector import collector_for
from tfq.envs.transforms import LIVES, Transform, clip_rewards, end_at_life_loss
from tfq.envs.vector.last_actions import charge_for_changes, with_last_actions
from tfq.envs.vector.sync import Envs
from tfq.nn.policy import Policy
from tfq.replay.memory import Segment
from tfq.replay.transitions import Transitions
from tfq.runs.state import ActorState, SourceState
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.spaces.rollout import CHOICE, Episode, Rollout
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream, generator


class Actor:
    def __init__(self, policy: Policy, settings: Settings) -> None:
        algorithm, self._policy, self._n_envs = find(settings.algo), policy, settings.n_envs
        self.explore = algorithm.explorer(settings, policy.spec)
        # A policy that is given plays better than chance.
        self._warm_up = None if settings.init else algorithm.warm_up(settings, policy.spec)
        if type(self.explore) is Explorer and not policy.can_sample:
            raise UsageError(f"The head of {settings.algo} cannot be sampled, so it needs a method explorer.")
        self._scheduled_step: Any = settings.scheduled_step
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
            choice = self.explore(decide, mask, first, self._scheduled_step(step), self._random)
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

    def summaries(self, step: int) -> dict[str, float]:
        return self.explore.summaries(self._scheduled_step(step))

    def state(self) -> ActorState:
        return {
            "random": self._random.bit_generator.state,
            "recurrent": self._state,
            "explore": self.explore.state,
            "warm_up": self._warm_up.state if self._warm_up else None,
        }

    def restore(self, state: ActorState) -> None:
        self._random.bit_generator.state = state["random"]
        self._state, self.explore.state = state["recurrent"], state["explore"]
        if self._warm_up:
            self._warm_up.state = state["warm_up"]


class Source(Protocol):
    @property
    def step(self) -> int: ...

    @property
    def is_between_segments(self) -> bool: ...

    def collect(self, segment: Segment, seconds: float) -> Rollout | None:
        """Returns the segment, or None if time runs out first. The next call then goes on with it."""

    def pop_episodes(self) -> list[Episode]: ...

    def playing_observation(self) -> Observation | None:
        """Returns a recent observation that is not a final one, if there is any."""

    def pop_seconds(self) -> dict[str, float]:
        """Returns where the time since the last call went."""

    def summaries(self) -> dict[str, float]: ...

    def state(self) -> SourceState: ...

    def restore(self, state: SourceState) -> None: ...

    def close(self) -> None: ...


class LocalSource:
    """Collects from environments that this process steps."""

    def __init__(self, settings: Settings, policy: Policy, envs: Envs) -> None:
        self.actor, info_keys = (
            find(settings.algo).actor(settings, policy) or Actor(policy, settings.by_seat(envs.spec.agents)),
            settings.last_info_keys,
        )
        transforms: list[Transform] = [clip_rewards] if settings.clip_rewards else []
        if budget := settings.enforced_budget:
            info_keys = [*info_keys, budget.key]
        if settings.terminal_on_life_loss:
            transforms, info_keys = [end_at_life_loss, *transforms], [*info_keys, LIVES]
        memory = policy.body.action_memory
        if memory and settings.action_change_cost:
            transforms.append(partial(charge_for_changes, memory, settings.action_change_cost))
        envs = with_last_actions(envs, memory)
        kind = collector_for(envs)
        self.collector = kind(
            envs,
            self.actor,
            transforms=transforms,
            info_keys=info_keys,
            seed=settings.seed,
            episodes_for_a_seed=find(settings.algo).episodes_for_a_seed,
        )

    @property
    def step(self) -> int:
        return self.collector.step

    @property
    def is_between_segments(self) -> bool:
        return self.collector.is_between_rollouts

    def collect(self, segment: Segment, seconds: float) -> Rollout | None:
        return self.collector.advance(segment.rows or math.inf, segment.until_step or math.inf, seconds)

    def pop_episodes(self) -> list[Episode]:
        return self.collector.pop_episodes()

    def playing_observation(self) -> Observation | None:
        observation = self.collector.playing_observation()
        return observation and one_deciding(observation)

    def pop_seconds(self) -> dict[str, float]:
        return self.collector.pop_seconds()

    def summaries(self) -> dict[str, float]:
        return self.actor.summaries(self.step)

    def state(self) -> SourceState:
        return {"actor": self.actor.state(), "collector": self.collector.state()}

    def restore(self, state: SourceState) -> None:
        self.actor.restore(state["actor"])
        self.collector.restore(state["collector"])

    def replay(self) -> None:
        self.collector.replay()

    def close(self) -> None:
        self.collector.close()


class NoSource:
    """Stands in where a run learns from a log. Its segments are empty, and its steps count the updates."""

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

    def state(self) -> SourceState:
        return {"step": self.step}

    def restore(self, state: SourceState) -> None:
        self.step = state["step"]

    def close(self) -> None:
        """It holds nothing open."""
