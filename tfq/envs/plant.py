"""What sets a real plant apart from its simulator: uncertain arguments, noisy sensors and actions that come late.

Each is a wrapper that draws from the episode's seed, on a stream of its own. So an episode can be played again, and two
policies on one seed meet the same plant.
"""

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.envs.constructor_errors import is_batched, is_team
from tfq.spaces.observations import MASK
from tfq.spaces.paths import Path, dotted, walk
from tfq.utils.errors import UnfitEnvironment, UsageError, suggestion
from tfq.utils.seeding import Stream, generator

Deviations = float | Sequence[Any]
Noise = Deviations | Mapping[str, Deviations]
Make = Callable[[Mapping[str, float]], gym.Env]
"""It makes the environment with these arguments in place of its usual ones."""

NO_TEAM = "tfq applies it to one agent alone"
NO_BATCH = "tfq applies it to each copy and episode by itself"
MAY_TURN_ILLEGAL = "an action may be illegal by the time that it takes effect"

_ARGUMENTS, _SENSORS, _DELAY = range(3)


@dataclass(frozen=True)
class Plant:
    """It holds the settings of these names."""

    randomize: Mapping[str, Sequence[float]] = field(default_factory=dict)
    observation_noise: Noise | None = None
    action_delay: int | Sequence[int] = 0

    @property
    def keys(self) -> list[str]:
        """The settings that are switched on."""
        return [each.name for each in fields(self) if getattr(self, each.name)]

    def __bool__(self) -> bool:
        return bool(self.keys)

    def build(self, make: Make, usual: Mapping[str, object]) -> gym.Env:
        """`usual` holds the values that the environment's arguments have where they are not drawn."""
        ranges = {name: Range.of(ends, usual.get(name)) for name, ends in self.randomize.items()}
        env = make(_drawn(ranges, generator(0, Stream.PLANT, _ARGUMENTS)))
        with ExitStack() as unless_wrapped:
            unless_wrapped.callback(env.close)
            if self and is_team(env):
                raise UsageError(f"{self.keys[0]} cannot be combined with a team, since {NO_TEAM}.")
            if self and is_batched(env):
                raise UsageError(f"{self.keys[0]} cannot be combined with a batched environment, since {NO_BATCH}.")
            if ranges:
                env = Randomized(env, make, ranges)
            if self.observation_noise:
                env = NoisySensors(env, self.observation_noise)
            if self.action_delay:
                env = DelayedActions(env, Range.of(np.broadcast_to(self.action_delay, 2).tolist()))
            unless_wrapped.pop_all()
        return env


IDEAL = Plant()


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_whole: bool

    @classmethod
    def of(cls, ends: Sequence[float], usual: object = None) -> "Range":
        """`[8, 12]` stands for whole numbers, unless the argument is usually a float."""
        low, high = ends
        return cls(low, high, isinstance(low, int) and isinstance(high, int) and not isinstance(usual, float))

    def draw(self, random: np.random.Generator) -> float:
        if self.is_whole:
            return int(random.integers(int(self.low), int(self.high), endpoint=True))
        return float(random.uniform(self.low, self.high))


def _drawn(ranges: Mapping[str, Range], random: np.random.Generator) -> dict[str, float]:
    # A file may list the names in any order.
    return {name: ranges[name].draw(random) for name in sorted(ranges)}


class _Seeded(gym.Wrapper):
    def __init__(self, env: gym.Env, stream: int) -> None:
        super().__init__(env)
        self._stream = stream
        self._random = generator(0, Stream.PLANT, stream)

    def _reseed(self, seed: int | None) -> None:
        if seed is not None:
            self._random = generator(seed, Stream.PLANT, self._stream)


class Randomized(_Seeded):
    """It makes the environment anew for each episode, since a constructor may derive anything from its arguments."""

    def __init__(self, env: gym.Env, make: Make, ranges: Mapping[str, Range]) -> None:
        super().__init__(env, _ARGUMENTS)
        self._make, self._ranges = make, ranges
        # It stays alive, since `OpenedEnv` tells environments apart by the address of the first.
        self._first = env

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._reseed(seed)
        arguments = _drawn(self._ranges, self._random)
        self.env.close()
        self.env = self._make(arguments)
        if self.env.action_space != self._first.action_space:
            raise UnfitEnvironment(
                f"randomize changes the action space, which is {self.env.action_space} with {arguments}. "
                "One policy needs the same actions in every episode."
            )
        return self.env.reset(seed=seed, options=options)


class NoisySensors(_Seeded):
    """It adds independent Gaussian noise to each reading. Rewards and `info` stay true."""

    def __init__(self, env: gym.Env, noise: Noise) -> None:
        super().__init__(env, _SENSORS)
        self._deviations = _by_path(noise, env.observation_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._reseed(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._measured(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return None if observation is None else self._measured(observation), *rest

    def _measured(self, observation: Any) -> Any:
        for path, deviations in self._deviations.items():
            noise = deviations * self._random.standard_normal(deviations.shape)
            observation = _with_added(observation, path, noise.astype(deviations.dtype))
        return observation


def _by_path(noise: Noise, space: gym.Space) -> dict[Path, np.ndarray]:
    arrays = {dotted(path): (path, part) for path, part in walk(space)}
    if not isinstance(noise, Mapping):
        if len(arrays) > 1:
            raise UsageError(
                f"The observation has the arrays {', '.join(arrays):.200}, so observation_noise has to name those that "
                f"get noise, as in {{{next(iter(arrays))}: 0.1}}."
            )
        noise = dict.fromkeys(arrays, noise)
    found = {}
    for key in sorted(noise):
        if key not in arrays:
            raise UsageError(f"observation_noise names {key!r}, which is not observed.{suggestion(key, arrays)}")
        path, part = arrays[key]
        if not (isinstance(part, gym.spaces.Box) and part.dtype and part.dtype.kind == "f"):
            raise UsageError(f"observation_noise needs a Box of floats, and {key!r} is {part!s:.200}.")
        if (shape := np.shape(noise[key])) not in ((), part.shape):
            raise UsageError(
                f"observation_noise has the shape {list(shape)}, and {key!r} has {list(part.shape)}. Give one "
                "deviation for each element, or one for all."
            )
        found[path] = np.broadcast_to(np.array(noise[key], part.dtype), part.shape)
    return found


def _with_added(value: Any, path: Path, noise: np.ndarray) -> Any:
    """Returns a copy, since the observation may be the environment's own state."""
    if not path:
        # A wrong shape must reach the check that names it, and not be broadcast.
        return np.asarray(value + noise) if np.shape(value) == noise.shape else value
    key, inner = path[0], _with_added(value[path[0]], path[1:], noise)
    if isinstance(value, Mapping):
        return {**value, key: inner}
    return tuple(inner if index == key else each for index, each in enumerate(value))


class DelayedActions(_Seeded):
    """Each action takes effect some steps later. Until then, the episode's first action holds."""

    def __init__(self, env: gym.Env, steps: Range) -> None:
        super().__init__(env, _DELAY)
        self._steps, self._delay = steps, 0
        self._under_way: deque[Any] = deque()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._reseed(seed)
        self._delay = int(self._steps.draw(self._random))
        self._under_way.clear()
        observation, info = self.env.reset(seed=seed, options=options)
        is_in_observation = isinstance(observation, Mapping) and MASK in observation
        if is_in_observation or (info or {}).get(MASK) is not None or self.env.has_wrapper_attr("action_masks"):
            raise UnfitEnvironment(f"action_delay cannot be combined with an action mask, since {MAY_TURN_ILLEGAL}.")
        return observation, info

    def step(self, action: Any) -> Any:
        # Both the caller and the environment may change an action in place.
        self._under_way.append(copy.deepcopy(action))
        is_due = len(self._under_way) > self._delay
        return self.env.step(self._under_way.popleft() if is_due else copy.deepcopy(self._under_way[0]))
