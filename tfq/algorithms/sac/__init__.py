"""Soft actor-critic (Haarnoja et al. 2018), and by its switches TQC (Kuznetsov et al. 2020) and CrossQ."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.base import ReplayAlgorithm, SearchSpace
from tfq.algorithms.common.exploration import ActionNoise, Explorer, WarmUp
from tfq.algorithms.fitting import Effort, Fitted, replay_batches
from tfq.algorithms.sac.settings import SACSettings
from tfq.envs.profile import TaskProfile
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class SAC(ReplayAlgorithm):
    """Soft actor-critic (Haarnoja et al. 2018) learns a stochastic policy with an entropy bonus, from replay."""

    Settings, rank = SACSettings, 4
    fitted_steps = 120_000
    presets = Path(__file__).with_name("presets.yaml")
    search_space: ClassVar[SearchSpace] = ReplayAlgorithm.search_space | {
        "batch_size": [64, 128, 256],
        "n_steps": [1, 3, 5],
        "tau": {"low": 0.002, "high": 0.05, "log": True},
    }

    def fitted(self, settings: SACSettings, task: TaskProfile, effort: Effort) -> Fitted:
        learning, _, network = super().fitted(settings, task, effort)
        if task.has_images:
            return Fitted(learning, {}, network)
        learning = {**learning, "policy_delay": 2}
        # Values are near 1 in size. A higher temperature would outweigh them, and take a short run to fall.
        network = {**network, "layer_norm": not settings.crossq, "ent_coef": "auto_0.01"}
        if not task.is_small:
            return Fitted({**learning, "learning_rate": "lin_6e-4"}, {}, network)
        # Returns of several steps blame an action for the exploring that followed it, which matters beside a cliff.
        learning |= {"learning_rate": "lin_2e-3", "tau": 0.02, "n_steps": 1 if task.ends_early else 3}
        learning |= {"target_entropy": -2 * task.spec.actions.width} if task.spec.actions.box else {}
        batches = replay_batches(task, effort, max(30_000, effort.steps // 4), 8, 128)
        return Fitted(learning, batches, {**network, "net_arch": [64, 64]})

    def learner(self, settings: SACSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.sac.learner import SACLearner

        return SACLearner(settings, spec)

    def refuses(self, spec: EnvSpec) -> str | None:
        is_bounded = not spec.actions.discrete and spec.actions.is_bounded
        return None if is_bounded or spec.actions.space == "Discrete" else "it needs a bounded Box, or Discrete"

    def misfit(self, settings: SACSettings, spec: EnvSpec) -> str | None:
        if spec.actions.space != "Discrete":
            is_usual = settings.entropy_share == SACSettings.model_fields["entropy_share"].default
            return super().misfit(settings, spec) if is_usual else "entropy_share needs a Discrete action"
        if settings.target_entropy is not None and settings.target_entropy <= 0:
            return "For a Discrete action, target_entropy must be above 0"
        return super().misfit(settings, spec)

    def explorer(self, settings: SACSettings, spec: EnvSpec) -> Explorer:
        if spec.actions.space == "Discrete":
            return Explorer()
        period = settings.use_sde * (max(settings.sde_sample_freq, 0) or settings.train_freq)
        return ActionNoise(settings, spec.actions.width, sample=True, sde_period=period)

    def warm_up(self, settings: SACSettings, spec: EnvSpec) -> WarmUp | None:
        return None if settings.use_sde and settings.use_sde_at_warmup else super().warm_up(settings, spec)
