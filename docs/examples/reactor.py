"""A stirred tank whose exothermic reaction has to be held at a concentration, by the temperature of its coolant.

`Reactor` is the ideal simulator. `Plant` stands for the real thing, and `pi` is the controller that runs it today.
"""

import math
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

STEPS, MINUTES_PER_STEP = 100, 0.1
TRIP_TEMPERATURE, TRIP_PENALTY = 335.0, 200.0
COLDEST, WARMEST = 285.0, 310.0


def reaction_rate(temperature: float) -> float:
    return 7.2e10 * math.exp(-8750 / temperature)


def temperature_for(concentration: float) -> float:
    """At this temperature the concentration stays as it is."""
    return 8750 / math.log(7.2e10 * concentration / (1 - concentration))


class Reactor(gym.Env):
    """The setpoint changes once in each episode. Above 335 K the reactor trips."""

    # The concentration in mol/l, the temperature in K, and the concentration's setpoint.
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Box(COLDEST, WARMEST, (1,), np.float32)

    def __init__(self, heat_transfer: float = 1.0, feed_temperature: float = 350.0) -> None:
        self.heat_transfer, self.feed_temperature = heat_transfer, feed_temperature

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.concentration, *self.setpoints = self.np_random.uniform(0.83, 0.91, 3).tolist()
        self.temperature = temperature_for(self.concentration)
        self.steps, self.coolant = 0, math.nan
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        coolant = float(action[0])
        travel, self.coolant = abs(coolant - self.coolant) if self.steps else 0.0, coolant
        for _ in range(2):
            self.react(MINUTES_PER_STEP / 2)
        has_tripped = self.temperature > TRIP_TEMPERATURE
        reward = -50 * abs(self.concentration - self.setpoint) - TRIP_PENALTY * has_tripped
        self.steps += 1
        return self.observe(), reward, has_tripped, self.steps == STEPS, {"travel": travel}

    def react(self, minutes: float) -> None:
        converted = reaction_rate(self.temperature) * self.concentration
        cooling = 2.09 * self.heat_transfer * (self.temperature - self.coolant)
        self.concentration += minutes * (1 - self.concentration - converted)
        self.temperature += minutes * (self.feed_temperature - self.temperature + 209 * converted - cooling)

    @property
    def setpoint(self) -> float:
        return self.setpoints[self.steps >= STEPS // 2]

    def observe(self) -> Any:
        return np.float32([self.concentration, self.temperature, self.setpoint])


class Plant(Reactor):
    """Its jacket is fouled, its sensors are noisy, and its coolant follows two steps late, by at most 2 K a step."""

    def __init__(self, heat_transfer: float = 0.8, feed_temperature: float = 350.0) -> None:
        super().__init__(heat_transfer, feed_temperature)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        wanted = float(action[0])
        if not self.steps:
            self.pipe = deque([wanted] * 2)
        self.pipe.append(min(max(wanted, self.pipe[-1] - 2), self.pipe[-1] + 2))
        return super().step([self.pipe.popleft()])

    def observe(self) -> Any:
        return super().observe() + np.float32(self.np_random.normal(0, [0.002, 0.2, 0]))


class PIController:
    """It holds the temperature that belongs to the setpoint."""

    def __init__(self, gain: float, integral_gain: float, bias: float) -> None:
        self.gain, self.integral_gain, self.bias = gain, integral_gain, bias
        self.reset()

    def reset(self) -> None:
        self.integral = self.bias

    def __call__(self, observation: Any) -> Any:
        _, temperature, setpoint = observation.tolist()
        error = temperature_for(setpoint) - temperature
        self.integral = min(max(self.integral + self.integral_gain * error, COLDEST), WARMEST)
        return np.float32([min(max(self.integral + self.gain * error, COLDEST), WARMEST)])


# The best of a grid of gains, on `Plant`.
pi = PIController(gain=1.0, integral_gain=0.1, bias=294.0)
