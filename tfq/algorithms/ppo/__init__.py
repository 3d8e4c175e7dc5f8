"""Proximal policy optimization (Schulman et al. 2017)."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.base import RolloutAlgorithm, SearchSpace
from tfq.algorithms.ppo.settings import PPOSettings
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class PPO(RolloutAlgorithm):
    """Proximal policy optimisation (Schulman et al. 2017) takes several passes of clipped updates over a rollout."""

    Settings, rank = PPOSettings, 3
    presets = Path(__file__).with_name("presets.yaml")
    search_space: ClassVar[SearchSpace] = RolloutAlgorithm.search_space | {
        "n_steps": [32, 64, 128, 256, 512],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "ent_coef": {"low": 1e-5, "high": 0.05, "log": True},
        "batch_size": [64, 128, 256],
        "n_epochs": [4, 10, 20],
        "clip_range": [0.1, 0.2, 0.3],
    }

    def learner(self, settings: PPOSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.ppo.learner import PPOLearner

        return PPOLearner(settings, spec)
