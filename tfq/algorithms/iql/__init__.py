"""Implicit Q-learning (Kostrikov et al. 2022), which never values an action that the log did not take."""

from typing import TYPE_CHECKING, ClassVar

from tfq.algorithms.base import LogAlgorithm, SearchSpace
from tfq.algorithms.iql.settings import IQLSettings
from tfq.spaces.spec import EnvSpec

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class IQL(LogAlgorithm):
    Settings, rank = IQLSettings, 8
    search_space: ClassVar[SearchSpace] = LogAlgorithm.search_space | {
        "expectile": [0.6, 0.7, 0.8, 0.9],
        "temperature": {"low": 0.1, "high": 3.0, "log": True},
    }

    def learner(self, settings: IQLSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.iql.learner import IQLLearner

        return IQLLearner(settings, spec)

    def refuses(self, spec: EnvSpec) -> str | None:
        if spec.observations.chosen:
            return "it cannot choose from a list"
        return "it needs leaves of one kind" if spec.actions.is_mixed else None
