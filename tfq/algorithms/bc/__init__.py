"""Behaviour cloning: do what the log did."""

from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.base import LogAlgorithm, SearchSpace
from tfq.config.fields import Condition, setting
from tfq.config.groups import LogSettings
from tfq.config.settings import SwitchedOff
from tfq.config.types import Architecture
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class BCSettings(LogSettings):
    uses_rewards: ClassVar[bool] = False
    switches_off: ClassVar[SwitchedOff] = {
        ("gamma", "normalize_reward", "clip_rewards"): Condition("bc does not look at rewards", lambda settings: True)
    }

    net_arch: Architecture = setting([128, 128])


class BC(LogAlgorithm):
    Settings, rank = BCSettings, 7
    search_space: ClassVar[SearchSpace] = LogAlgorithm.search_space | {"layer_norm": [False, True]}

    def learner(self, settings: BCSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.bc.learner import BCLearner

        return BCLearner(settings, spec)
