"""A log in which a teacher's choices have taken the place of the logged ones."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfq.config.groups import LogSettings
from tfq.datasets.dataset import Dataset
from tfq.replay.batches import Batch, for_learner
from tfq.replay.offline import LogMemory, transitions_of


class Lesson(NamedTuple):
    """Holds what a policy should choose in some rows of a log, and how much that matters in each."""

    rows: np.ndarray
    choices: np.ndarray
    stakes: np.ndarray


class LessonMemory(LogMemory):
    """Once it is taught, its batches and its held-out steps have the lesson's choices as their actions."""

    def __init__(self, settings: LogSettings, log: Dataset) -> None:
        super().__init__(settings, log)
        self._stakes = np.zeros(len(log.reward), np.float32)

    def teach(self, lesson: Lesson) -> None:
        log, is_taught = self.logged.log, np.zeros(len(self._stakes), bool)
        choice = log.choice.copy()
        choice[lesson.rows], self._stakes[lesson.rows], is_taught[lesson.rows] = lesson.choices, lesson.stakes, True
        is_held_out = np.zeros_like(is_taught)
        is_held_out[self.held_out.rows] = True
        taught = replace(log, choice=choice)
        self._taught = transitions_of(self._settings, taught, is_taught & ~is_held_out)
        self.held_out = transitions_of(self._settings, taught, is_taught & is_held_out)

    def draw(self) -> Batch:
        shape = self._updates, self._settings.batch_size
        batch = self._taught.at(self._taught.draw(self._random, shape[0] * shape[1]))
        return for_learner(batch._replace(weight=self._stakes[batch.slot]), shape, self.reward_scale.units)
