"""An operations problem, written once as array code. That gives its environment, its optimum and a fast score."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from scipy import ndimage, stats

State = tuple[Any, ...]
"""Numbers for one episode, or arrays that broadcast for many."""
Luck = tuple[np.ndarray, np.ndarray]
"""The values of one random input, and their probabilities."""
Rule = Callable[[int, State, np.ndarray], np.ndarray]
"""From the time, the states and the observations of many episodes to their actions."""


def poisson(mean: float) -> Luck:
    values = np.arange(stats.poisson.ppf(0.9995, mean) + 1)
    chances = stats.poisson.pmf(values, mean)
    return values, chances / chances.sum()


def normal(points: int = 7) -> Luck:
    values, weights = np.polynomial.hermite_e.hermegauss(points)
    return values, weights / weights.sum()


def uniform(points: int) -> Luck:
    return (np.arange(points) + 0.5) / points, np.full(points, 1 / points)


class Task(gym.Env):
    horizon: ClassVar[int]
    # Whether the horizon is part of the problem. Otherwise it only cuts off a process that would go on.
    ends_for_good: ClassVar[bool] = False
    luck: ClassVar[Sequence[Luck]] = ()
    # Evenly spaced values of each part of the state. Dynamic programming interpolates between them.
    grid: ClassVar[Sequence[np.ndarray]]
    useless_inputs: ClassVar[int] = 0
    is_held_out: ClassVar[bool] = False
    # Enough for a score to be right to about 0.01.
    episodes: ClassVar[int] = 1000
    legal: Callable[[State], np.ndarray] | None = None

    def __init__(self) -> None:
        self._seen = len(self.observe(0, self.start(np.random.default_rng(0))))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self._seen + self.useless_inputs,))
        self._thresholds = [np.cumsum(chances)[:-1] for _, chances in self.luck]
        self._is_scalar = self.action_space.shape == (1,)
        if legal := self.legal:
            self.action_masks = lambda: legal(self._state)

    def start(self, random: np.random.Generator) -> State:
        raise NotImplementedError

    def move(self, time: int, state: State, action: Any, *luck: Any) -> tuple[State, Any, Any]:
        """Returns the next state, the reward, and whether the episode has ended."""
        raise NotImplementedError

    def observe(self, time: int, state: State) -> Sequence[Any]:
        return (*state, self.horizon - time) if self.ends_for_good else state

    def _draw(self, random: np.random.Generator) -> tuple[State, np.ndarray, np.ndarray]:
        """All of an episode's luck, so that it does not depend on the actions."""
        state, draws = self.start(random), random.random((len(self.luck), self.horizon))
        for row, (values, _), thresholds in zip(draws, self.luck, self._thresholds, strict=True):
            row[:] = values[thresholds.searchsorted(row)]
        return state, draws.T, random.standard_normal((self.horizon + 1, self.useless_inputs))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state, luck, useless = self._draw(self.np_random)
        self._time, self._luck, self._useless = 0, luck.tolist(), useless.tolist()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        action = action.item() if self._is_scalar else action if self.action_space.shape else int(action)
        self._state, reward, has_ended = self.move(self._time, self._state, action, *self._luck[self._time])
        self._time += 1
        is_over = self._time == self.horizon
        terminated = bool(has_ended) or (is_over and self.ends_for_good)
        return self._observation(), float(reward), terminated, is_over and not terminated, {}

    def _observation(self) -> np.ndarray:
        return np.array([*self.observe(self._time, self._state), *self._useless[self._time]], np.float32)

    def returns(self, rule: Rule, episodes: int | None = None) -> np.ndarray:
        """Plays the same episodes for every rule, all at once."""
        random = np.random.default_rng(2027)
        starts, luck, useless = zip(*(self._draw(random) for _ in range(episodes or self.episodes)), strict=True)
        state, luck_by_time, useless_by_time = tuple(np.transpose(starts)), np.stack(luck, -1), np.stack(useless, -1)
        total, is_open = np.zeros(len(starts)), np.ones(len(starts), bool)
        for time in range(self.horizon):
            seen = np.broadcast_arrays(*self.observe(time, state), *useless_by_time[time], total)[:-1]
            action = np.asarray(rule(time, state, np.stack(seen, 1).astype(np.float32)))
            action = action.reshape(len(total)) if action.size == len(total) else action.T
            after, reward, has_ended = self.move(time, state, action, *luck_by_time[time])
            total += is_open * reward
            is_open &= np.logical_not(has_ended)
            state = tuple(np.where(is_open, new, old) for new, old in zip(after, state, strict=True))
        return total

    @property
    def options(self) -> np.ndarray:
        """The actions among which the optimum and the best constant are sought."""
        space = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            return np.arange(space.n)
        assert isinstance(space, gym.spaces.Box)
        points = np.array(list(itertools.product(*np.linspace(space.low, space.high, 41 // space.shape[0] ** 2).T)))
        return points[:, 0] if self._is_scalar else points

    def optimum(self, time: int, state: State, observation: np.ndarray) -> np.ndarray:
        return self.options[self._action_values(time, state, self._values[time + 1]).argmax(-1)]

    @functools.cached_property
    def _values(self) -> list[np.ndarray]:
        """Backward induction on the grid."""
        points = tuple(np.meshgrid(*self.grid, indexing="ij"))
        values = [np.zeros(points[0].shape)]
        for time in reversed(range(self.horizon)):
            values.insert(0, self._action_values(time, points, values[0]).max(-1))
        return values

    def _action_values(self, time: int, state: State, later: np.ndarray) -> np.ndarray:
        options, expanded = self.options, tuple(np.asarray(part, float)[..., None] for part in state)
        total = np.zeros((*np.shape(state[0]), len(options)))
        for draws in itertools.product(*(zip(*each, strict=True) for each in self.luck)):
            after, reward, has_ended = self.move(time, expanded, options, *(value for value, _ in draws))
            places = [
                (part - axis[0]) / (axis[1] - axis[0]) + 0 * total for part, axis in zip(after, self.grid, strict=True)
            ]
            rest = ndimage.map_coordinates(later, places, order=1, mode="nearest") if later.any() else 0
            total += np.prod([chance for _, chance in draws]) * (reward + np.logical_not(has_ended) * rest)
        return np.where(self.legal(state), total, -np.inf) if self.legal else total

    def constant(self, action: Any) -> Rule:
        """Where a mask forbids the action, the nearest legal one takes its place."""

        def rule(time: int, state: State, observation: np.ndarray) -> np.ndarray:
            if self.legal:
                return np.where(self.legal(state), np.abs(self.options - action), np.inf).argmin(-1)
            return np.repeat([action], len(observation), 0)

        return rule

    def at_random(self) -> Rule:
        random, options = np.random.default_rng(0), self.options

        def rule(time: int, state: State, observation: np.ndarray) -> np.ndarray:
            draws = random.random((len(observation), len(options)))
            return options[(draws * (self.legal(state) if self.legal else 1)).argmax(1)]

        return rule


class LinearQuadratic(Task):
    """Its optimum is the law of Riccati's equation, clipped to the bounds, which it seldom reaches."""

    dynamics: ClassVar[np.ndarray]
    control: ClassVar[np.ndarray]
    state_cost: ClassVar[np.ndarray]
    action_cost: ClassVar[np.ndarray]

    @functools.cached_property
    def _gains(self) -> list[np.ndarray]:
        a, b, cost_to_go, gains = self.dynamics, self.control, self.state_cost, list[np.ndarray]()
        for _ in range(self.horizon):
            gains.insert(0, np.linalg.solve(self.action_cost + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a))
            cost_to_go = self.state_cost + a.T @ cost_to_go @ (a - b @ gains[0])
        return gains

    def optimum(self, time: int, state: State, observation: np.ndarray) -> np.ndarray:
        assert isinstance(self.action_space, gym.spaces.Box)
        return np.clip(-(self._gains[time] @ np.array(state)).T, self.action_space.low, self.action_space.high)
