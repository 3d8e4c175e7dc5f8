"""Conservative Q-learning (Kumar et al. 2020) for discrete actions: Double DQN that distrusts what the log lacks."""

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from tfq.algorithms.base import LogAlgorithm, SearchSpace
from tfq.config.fields import setting
from tfq.config.groups import CriticLogSettings
from tfq.config.types import Positive, Size
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class CQLSettings(CriticLogSettings):
    steps: Size = 50_000
    # Without it, about one seed in three learns a far worse policy from the same log.
    layer_norm: bool = True
    conservatism: Positive = setting(0.2, "The higher this is, the closer the policy keeps to the logged actions.")
    n_critics: Annotated[Size, Field(le=16)] = setting(2, "This many Q-networks are learned side by side.")


class CQL(LogAlgorithm):
    Settings, rank = CQLSettings, 9
    search_space: ClassVar[SearchSpace] = LogAlgorithm.search_space | {
        "conservatism": {"low": 0.03, "high": 3.0, "log": True}
    }

    def learner(self, settings: CQLSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.cql.learner import CQLLearner

        return CQLLearner(settings, spec)

    def refuses(self, spec: EnvSpec) -> str | None:
        if spec.observations.chosen:
            return "it cannot choose from a list"
        return None if spec.actions.space == "Discrete" else "it needs Discrete actions"
