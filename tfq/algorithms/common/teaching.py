"""Algorithms that work out the best action for each logged row, and then teach those actions to a network."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfq.algorithms.base import LogAlgorithm
from tfq.config.fields import Condition, Derived, setting
from tfq.config.groups import LogSettings
from tfq.config.settings import SwitchedOff
from tfq.config.types import Amount, Architecture, Count, Schedule, Size
from tfq.datasets.dataset import Dataset
from tfq.regression.features import MOST_INPUTS, count_inputs
from tfq.replay.lessons import Lesson, LessonMemory
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UnfitData
from tfq.utils.seeding import Stream, generator

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class TeachingSettings(LogSettings):
    """For an algorithm whose network imitates the choices of a model of the log."""

    switches_off: ClassVar[SwitchedOff] = {
        ("normalize_reward",): Condition("its model always standardises the rewards", lambda settings: True)
    }

    steps: Size = 4_000
    eval_freq: Count = setting(Derived("a quarter of `steps`", lambda given: max(1, given["steps"] // 4)))
    learning_rate: Schedule = "lin_5e-3"
    net_arch: Architecture = setting([128, 128])
    sparsity: Amount = setting(3e-4, "The higher this is, the more the network leaves out inputs that it hardly needs.")


class TeachingAlgorithm(LogAlgorithm):
    """The network, and so every export, stays as small as any other, whatever the model has taken to fit."""

    Settings: ClassVar[type[TeachingSettings]]

    @abstractmethod
    def lesson(self, settings: Any, memory: LessonMemory, random: np.random.Generator) -> Lesson:
        """Learns from the logged steps alone, and also chooses for those that are held out."""

    def memory_with(self, settings: Any, spec: EnvSpec, log: Dataset) -> LessonMemory:
        if reason := self.refuses_log(log):
            raise UnfitData(reason)
        memory = LessonMemory(settings, log)
        memory.teach(self.lesson(settings, memory, generator(settings.seed, Stream.LOGS, 2)))
        return memory

    def learner(self, settings: TeachingSettings, spec: EnvSpec) -> "Learner":
        from tfq.algorithms.common.student import Student

        return Student(settings, spec)

    def refuses(self, spec: EnvSpec) -> str | None:
        if spec.observations.lists:
            return "it cannot read a list in the observation"
        return f"it takes up to {MOST_INPUTS:,} inputs" if count_inputs(spec.observations) > MOST_INPUTS else None


def stakes_of(values: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """A row counts by how far its best option lies above the mean one, but none counts for nothing."""
    gaps = values.max(1, where=legal, initial=-1e6) - values.sum(1, where=legal) / np.maximum(legal.sum(1), 1)
    return np.asarray((gaps.clip(0) / max(gaps.clip(0).mean(), 1e-9)).clip(0.2, 5))


def standardised(rewards: np.ndarray) -> np.ndarray:
    return np.asarray((rewards - rewards.mean(dtype=float)) / (rewards.std(dtype=float) or 1), np.float32)
