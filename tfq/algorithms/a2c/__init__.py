"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.a2c.settings import A2CSettings
from tfq.algorithms.base import RolloutAlgorithm, SearchSpace
from tfq.algorithms.fitting import Effort, Fitted
from tfq.envs.profile import TaskProfile
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class A2C(RolloutAlgorithm):
    """Advantage actor-critic (Mnih et al. 2016) takes one policy gradient step for each short rollout."""

    Settings, rank = A2CSettings, 2
    presets = Path(__file__).with_name("presets.yaml")
    search_space: ClassVar[SearchSpace] = RolloutAlgorithm.search_space | {
        "n_steps": [5, 8, 16, 32, 64],
        "gae_lambda": [0.8, 0.9, 0.95, 1.0],
        "ent_coef": {"low": 1e-5, "high": 0.05, "log": True},
        "normalize_advantage": [False, True],
    }

    def fitted(self, settings: A2CSettings, task: TaskProfile, effort: Effort) -> Fitted:
        """Until a reward changes, centred advantages are magnified noise, in which a discrete policy would settle."""
        fitted = super().fitted(settings, task, effort)
        return fitted._replace(learning={**fitted.learning, "ent_coef": 0.01}) if task.spec.actions.discrete else fitted

    def learner(self, settings: A2CSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.a2c.learner import A2CLearner

        return A2CLearner(settings, spec)
