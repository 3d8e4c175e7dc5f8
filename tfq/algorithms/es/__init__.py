"""Evolution strategies (Salimans et al. 2017): a search among weights, scored by the returns of whole episodes.

It needs no discount and no value function, so it finds rewards that come hundreds of steps after their cause. Each
perturbation and its mirror image play the same episode, which takes most of the luck out of their difference.
"""

from typing import TYPE_CHECKING, Any, ClassVar

from tfq.algorithms.base import Algorithm, SearchSpace
from tfq.algorithms.es.memory import PairMemory
from tfq.algorithms.es.settings import ESSettings
from tfq.algorithms.fitting import Effort, Fitted
from tfq.envs.profile import TaskProfile, power_of_two
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.es.population import Population
    from tfq.algorithms.learner import Learner
    from tfq.nn.policy import Policy

_GENERATIONS = 200


class ES(Algorithm):
    Settings, rank = ESSettings, 6
    episodes_for_a_seed = 2
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": {"low": 5e-3, "high": 0.2, "log": True, "linear": True},
        "perturbation_std": {"low": 0.02, "high": 0.5, "log": True},
        "pairs": [8, 16, 32, 64],
        "net_arch": [[], [16], [32, 32]],
    }

    def refuses(self, spec: EnvSpec) -> str | None:
        actions, observations = spec.actions, spec.observations
        if actions.is_mixed or not (actions.is_discrete or actions.is_bounded):
            return "it needs discrete actions, or a bounded Box"
        if spec.agents or observations.lists or any(len(leaf.frame_shape) > 2 for leaf in observations.leaves):
            return "it needs one agent, which sees neither lists nor images"
        return "a batch has one seed for all its copies, so no two episodes can be paired" if spec.is_batched else None

    def learner(self, settings: ESSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.es.learner import ESLearner

        return ESLearner(settings, spec)

    def memory(self, settings: ESSettings, spec: EnvSpec) -> PairMemory:
        return PairMemory(settings.n_envs, settings.pairs)

    def actor(self, settings: ESSettings, policy: "Policy") -> "Population":
        from tfq.algorithms.es.population import Population

        return Population(policy, settings.n_envs, settings.perturbation_std, settings.seed)

    def fitted(self, settings: Any, task: TaskProfile, effort: Effort) -> Fitted:
        pairs = power_of_two(effort.steps / (2 * _GENERATIONS * task.horizon), 8, 1_024)
        return Fitted(batches={"pairs": pairs, "n_envs": min(2 * pairs, 64) if task.can_be_copied else 1})
