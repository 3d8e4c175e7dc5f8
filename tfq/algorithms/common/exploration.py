"""How a choice is drawn while training."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfq.config.groups import ContinuousSettings
from tfq.spaces.actions import ActionSpec
from tfq.spaces.propensities import epsilon_greedy
from tfq.utils.seeding import NumpyNoise

Random = np.random.Generator
Decide = Callable[[], Any]
"""Runs the network, and returns its distribution."""

State = dict[str, np.ndarray]

_COLOURED_STEPS = 1024


class GivenNoise(NumpyNoise):
    """A discrete leaf beside the Box draws as usual."""

    def __init__(self, random: np.random.Generator, draws: np.ndarray) -> None:
        super().__init__(random)
        self._draws = draws

    def normal(self, like: Any) -> np.ndarray:
        return self._draws


def _advance(state: State, period: int) -> int:
    """The place of this step in its period."""
    place = int(state.get("age", 0)) % period
    state["age"] = np.array(place + 1)
    return place


def state_dependent(loadings: np.ndarray, period: int, state: State, random: np.random.Generator) -> np.ndarray:
    """gSDE: for `period` steps, each environment's noise is a fixed linear function of the policy's features."""
    if not _advance(state, period):
        state["matrix"] = random.standard_normal(loadings.shape, np.float32)
    return (loadings * state["matrix"]).sum(1)


def coloured(shape: tuple[int, ...], beta: float, state: State, random: np.random.Generator) -> np.ndarray:
    """Its power falls with the frequency to the `beta`, which at 1 is pink noise (Eberhard et al. 2023)."""
    if not (place := _advance(state, _COLOURED_STEPS)):
        gains = np.maximum(np.abs(np.fft.fftfreq(_COLOURED_STEPS)), 1 / _COLOURED_STEPS) ** (-beta / 2)
        spectrum = np.fft.fft(random.standard_normal((*shape, _COLOURED_STEPS))) * gains / np.sqrt(np.mean(gains**2))
        state["series"] = np.fft.ifft(spectrum).real.astype(np.float32)
    return state["series"][..., place]


class Explorer:
    """Samples the policy's own distribution. What a subclass keeps in `state` is saved with the run."""

    def __init__(self) -> None:
        self.state: dict[str, np.ndarray] = {}

    def __call__(self, decide: Decide, mask: Any, first: np.ndarray, step: int, random: Random) -> np.ndarray:
        return decide().sample(NumpyNoise(random))

    def summaries(self, step: int) -> dict[str, float]:
        return {}


class StateDependentSampling(Explorer):
    def __init__(self, period: int) -> None:
        super().__init__()
        self._period = period

    def __call__(self, decide: Decide, mask: Any, first: np.ndarray, step: int, random: Random) -> np.ndarray:
        return _smooth_sample(decide(), self._period, self.state, random)


def _smooth_sample(distribution: Any, period: int, state: State, random: Random) -> np.ndarray:
    return distribution.sample(GivenNoise(random, state_dependent(distribution.loadings, period, state, random)))


class EpsilonGreedy(Explorer):
    """Takes a random legal action with a chance that falls from `start` to `end` over the first `steps` steps."""

    def __init__(self, actions: ActionSpec, start: float, end: float, steps: float) -> None:
        super().__init__()
        self._actions, self._start, self._end, self._duration = actions, start, end, steps

    def epsilon(self, step: int) -> float:
        return self._end if step >= self._duration else self._start + (self._end - self._start) * step / self._duration

    def __call__(self, decide: Decide, mask: Any, first: np.ndarray, step: int, random: Random) -> np.ndarray:
        def blind() -> np.ndarray:
            return self._actions.random_choice(len(first), mask, random)

        return epsilon_greedy(lambda: decide().greedy(), blind, self.epsilon(step), len(first), random)

    def summaries(self, step: int) -> dict[str, float]:
        return {"rollout/exploration_rate": self.epsilon(step)}


class ActionNoise(Explorer):
    """Adds noise to a continuous choice, in units of half the action's range.

    A policy that is sampled draws with the pink noise instead, or by gSDE if there is an `sde_period`.
    """

    # Stable-Baselines3's constants, so that `noise_std` means the same here.
    _THETA, _DT = 0.15, 0.01

    def __init__(self, settings: ContinuousSettings, width: int, sample: bool, sde_period: int = 0) -> None:
        self.state = {"drift": np.zeros((settings.n_envs, width), np.float32)}
        self._settings, self._sample, self._sde_period = settings, sample, sde_period
        self._adds_noise = settings.noise_type not in ("none", *["pink"] * sample)

    def std(self, step: int) -> float:
        start, end = self._settings.noise_std, self._settings.noise_std_final
        return start if end is None else start + (end - start) * min(1.0, step / self._settings.steps)

    def __call__(self, decide: Decide, mask: Any, first: np.ndarray, step: int, random: Random) -> np.ndarray:
        kind, shape, distribution = self._settings.noise_type, self.state["drift"].shape, decide()
        pink = coloured(shape, self._settings.noise_beta, self.state, random) if kind == "pink" else None
        if self._sde_period:
            choice = _smooth_sample(distribution, self._sde_period, self.state, random)
        elif self._sample:
            choice = distribution.sample(NumpyNoise(random) if pink is None else GivenNoise(random, pink))
        else:
            choice = distribution.greedy()
        if not self._adds_noise:
            return choice
        noise = self.std(step) * (random.standard_normal(choice.shape, np.float32) if pink is None else pink)
        if kind == "ornstein-uhlenbeck":
            drift = self.state["drift"] * ~first[:, None]
            noise = self.state["drift"] = (1 - self._THETA * self._DT) * drift + math.sqrt(self._DT) * noise
        return np.minimum(np.maximum(choice + noise, -1.0), 1.0)

    def summaries(self, step: int) -> dict[str, float]:
        return {"rollout/noise_std": self.std(step)} if self._adds_noise else {}


class WarmUp:
    """Random actions before learning starts. Holding some for a while reaches rewards that jitter never finds."""

    def __init__(self, actions: ActionSpec, n_envs: int, steps: int, repeat_prob: float, repeat_steps: int) -> None:
        self.steps, self._actions, self._repeat_prob, self._repeat_steps = steps, actions, repeat_prob, repeat_steps
        self.state = {"held": np.zeros((n_envs, actions.width), actions.choice_dtype), "left": np.zeros(n_envs, int)}

    def __call__(self, mask: np.ndarray | None, first: np.ndarray, random: Random) -> np.ndarray:
        rows, held, left = len(first), self.state["held"], self.state["left"]
        fresh = self._actions.random_choice(rows, mask, random)
        if not self._repeat_prob:
            return fresh
        holds = (left > 0) & ~first
        if mask is not None:
            holds &= mask[np.arange(rows), held[:, 0]] > 0
        repeats = (random.random(rows) < self._repeat_prob) * (self._repeat_steps - 1)
        self.state = {"held": np.where(holds[:, None], held, fresh), "left": np.where(holds, left - 1, repeats)}
        return self.state["held"]
