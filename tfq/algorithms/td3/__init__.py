"""Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018)."""

from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.base import ReplayAlgorithm, SearchSpace
from tfq.algorithms.common.exploration import ActionNoise, Explorer
from tfq.algorithms.td3.settings import TD3Settings
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class TD3(ReplayAlgorithm):
    """Twin delayed DDPG (Fujimoto et al. 2018) learns a deterministic policy for continuous actions, from replay."""

    Settings, rank = TD3Settings, 5
    search_space: ClassVar[SearchSpace] = ReplayAlgorithm.search_space | {
        "batch_size": [64, 128, 256],
        "n_steps": [1, 3, 5],
        "tau": {"low": 0.002, "high": 0.05, "log": True},
        "noise_type": ["normal", "ornstein-uhlenbeck"],
        "noise_std": {"low": 0.03, "high": 0.6, "log": True},
    }

    def learner(self, settings: TD3Settings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.td3.learner import TD3Learner

        return TD3Learner(settings, spec)

    def refuses(self, spec: EnvSpec) -> str | None:
        return None if not spec.actions.discrete and spec.actions.is_bounded else "it needs a bounded Box"

    def explorer(self, settings: TD3Settings, spec: EnvSpec) -> Explorer:
        return ActionNoise(settings, spec.actions.width, sample=False)
