"""Standard normal draws that resemble the last ones, for exploring without jitter."""

from typing import Any

import numpy as np

from tfq.core.seeding import NumpyNoise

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
