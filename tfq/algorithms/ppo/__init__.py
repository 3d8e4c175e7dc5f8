"""Proximal policy optimization (Schulman et al. 2017)."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.base import RolloutAlgorithm, SearchSpace
from tfq.algorithms.fitting import Effort, Fitted
from tfq.algorithms.ppo.settings import PPOSettings
from tfq.envs.profile import TaskProfile, power_of_two
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class PPO(RolloutAlgorithm):
    """Proximal policy optimisation (Schulman et al. 2017) takes several passes of clipped updates over a rollout."""

    Settings, rank = PPOSettings, 3
    fitted_steps = 1_000_000
    presets = Path(__file__).with_name("presets.yaml")
    search_space: ClassVar[SearchSpace] = RolloutAlgorithm.search_space | {
        "n_steps": [32, 64, 128, 256, 512],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "ent_coef": {"low": 1e-5, "high": 0.05, "log": True},
        "batch_size": [64, 128, 256],
        "n_epochs": [4, 10, 20],
        "clip_range": [0.1, 0.2, 0.3],
    }

    def fitted(self, settings: PPOSettings, task: TaskProfile, effort: Effort) -> Fitted:
        """Noise in the rewards calls for rollouts as large as still leave the run some hundreds of them."""
        fitted = super().fitted(settings, task, effort)
        if task.has_images:
            return fitted
        rows = power_of_two(effort.steps / 200, 128, 8_192)
        n_envs = min(task.copies(effort.steps, 64), rows // 32)
        batches = {
            "n_envs": n_envs,
            "n_steps": max(rows // n_envs // max(task.spec.agents, 1), 16),
            "batch_size": min(max(rows // 4, 64), 1_024),
            "n_epochs": 6 if rows >= 1_024 else 10,
        }
        learning = {**fitted.learning, "forgetting": 4.0, "learning_rate": "lin_2e-3" if task.is_small else "lin_1e-3"}
        network = dict(fitted.network)
        if settings.action_rate_limit is not None:
            # The limit is the outputs' unit, and an episode's first action, which is free, should not be wild.
            network["log_std_init"] = -1.5 if settings.enforced_budget else -1.0
        elif task.action_scale < 1:
            network["action_scale"] = task.action_scale
        return Fitted(learning, batches, network)

    def learner(self, settings: PPOSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.ppo.learner import PPOLearner

        return PPOLearner(settings, spec)
