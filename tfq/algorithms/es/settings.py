"""The settings of evolution strategies."""

from typing import ClassVar, Literal

from tfq.config.fields import Condition, setting
from tfq.config.settings import Activation, Settings, SwitchedOff
from tfq.config.types import Architecture, Count, Positive, Schedule, Size


class ESSettings(Settings):
    switches_off: ClassVar[SwitchedOff] = {
        ("gamma", "normalize_reward", "center_rewards"): Condition(
            "es compares whole returns as they are", lambda settings: True
        )
    }

    steps: Size = 2_000_000
    n_envs: Size = 32
    catch_up_steps: Literal[0] = 0
    checkpoint_freq: Count = 500_000
    net_arch: Architecture = setting([16])
    activation: Activation = "tanh"
    learning_rate: Schedule = "lin_3e-2"
    pairs: Size = setting(
        16, "Each update learns from this many pairs of episodes, played with opposite perturbations.", most=10_000
    )
    perturbation_std: Positive = setting(0.1, "This is the standard deviation of the noise on each weight.")
