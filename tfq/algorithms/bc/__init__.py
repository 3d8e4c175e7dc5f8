"""Behaviour cloning: do what the log did."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from tfq.algorithms.base import LogAlgorithm, SearchSpace
from tfq.config.groups import LogSettings
from tfq.config.settings import because
from tfq.config.types import Architecture
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class BCSettings(LogSettings):
    uses_rewards: ClassVar[bool] = False

    net_arch: Architecture = Field(default=[128, 128])

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        yield from because("bc does not look at rewards", "gamma normalize_reward clip_rewards")


class BC(LogAlgorithm):
    Settings, rank = BCSettings, 6
    search_space: ClassVar[SearchSpace] = LogAlgorithm.search_space | {"layer_norm": [False, True]}

    def learner(self, settings: BCSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.bc.learner import BCLearner

        return BCLearner(settings, spec)
