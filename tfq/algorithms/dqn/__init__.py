"""Deep Q-learning (Mnih et al. 2015). With every switch on, it is Rainbow (Hessel et al. 2018)."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.base import ReplayAlgorithm, SearchSpace
from tfq.algorithms.common.exploration import EpsilonGreedy, Explorer
from tfq.algorithms.dqn.settings import DQNSettings
from tfq.algorithms.fitting import Effort, Fitted, replay_batches
from tfq.envs.profile import TaskProfile
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class DQN(ReplayAlgorithm):
    """Deep Q-learning (Mnih et al. 2015) learns the value of each discrete action from a replay buffer."""

    Settings, rank = DQNSettings, 1
    fitted_steps = 300_000
    presets = Path(__file__).with_name("presets.yaml")
    search_space: ClassVar[SearchSpace] = ReplayAlgorithm.search_space | {
        "layer_norm": [False, True],
        "batch_size": [32, 64, 128, 256],
        "n_steps": [1, 3, 5, 10],
        "target_update_interval": {"low": 50, "high": 5000, "log": True},
        "exploration_fraction": {"low": 0.02, "high": 0.5, "log": True},
        "exploration_final_eps": {"low": 0.01, "high": 0.2, "log": True},
    }

    def fitted(self, settings: DQNSettings, task: TaskProfile, effort: Effort) -> Fitted:
        """Huber's loss would learn a median, and miss a rare, large loss. Normalised layers keep values bounded."""
        learning, _, network = super().fitted(settings, task, effort)
        learning = {**learning, "loss": "mse"}
        if task.has_images:
            return Fitted(learning, {}, network)
        batches = replay_batches(task, effort, max(20_000, effort.steps // 16), 16, 256)
        steps_for_an_update = batches["train_freq"] * batches["n_envs"] // batches["gradient_steps"]
        learning |= {
            "weight_decay": 0.3,
            "exploration_fraction": 0.1,
            "target_update_interval": 32 * max(steps_for_an_update, 4),
        }
        learning |= {"learning_rate": "lin_2e-3"} if task.is_small else {}
        network = {**network, "layer_norm": True, "net_arch": [64, 64] if task.is_small else [128, 128]}
        return Fitted(learning, batches, network)

    def learner(self, settings: DQNSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.dqn.learner import DQNLearner

        return DQNLearner(settings, spec)

    def refuses(self, spec: EnvSpec) -> str | None:
        return None if spec.actions.space == "Discrete" else "it needs Discrete actions"

    def explorer(self, settings: DQNSettings, spec: EnvSpec) -> Explorer:
        start, end = settings.exploration_initial_eps, settings.exploration_final_eps
        return EpsilonGreedy(spec.actions, start, end, settings.exploration_fraction * settings.steps)
