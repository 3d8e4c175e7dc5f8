"""Soft actor-critic (Haarnoja et al. 2018), and with quantile critics TQC (Kuznetsov et al. 2020)."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.algorithm import ReplayAlgorithm, SearchSpace
from tfq.algorithms.exploration import ActionNoise, Explorer
from tfq.algorithms.sac.settings import SACSettings
from tfq.core.actions import BoxActions
from tfq.core.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class SAC(ReplayAlgorithm):
    Settings, rank = SACSettings, 4
    presets = Path(__file__).with_name("presets.yaml")
    search_space: ClassVar[SearchSpace] = ReplayAlgorithm.search_space | {
        "batch_size": [64, 128, 256],
        "n_steps": [1, 3, 5],
        "tau": {"low": 0.002, "high": 0.05, "log": True},
    }

    def learner(self, settings: SACSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.sac.learner import SACLearner

        return SACLearner(settings, spec)

    def refuses(self, spec: EnvSpec) -> str | None:
        return None if isinstance(spec.actions, BoxActions) and spec.actions.is_bounded else "it needs a bounded Box"

    def explorer(self, settings: SACSettings, spec: EnvSpec) -> Explorer:
        return ActionNoise(settings, spec.actions.width, sample=True)
