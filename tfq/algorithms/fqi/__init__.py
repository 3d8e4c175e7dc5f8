"""Pessimistic fitted Q iteration on fixed features, which is planning in a linear model of the log."""

from typing import ClassVar

import numpy as np

from tfq.algorithms.base import SearchSpace
from tfq.algorithms.common.teaching import TeachingAlgorithm, TeachingSettings, stakes_of
from tfq.config.fields import setting
from tfq.config.types import Amount, Fraction
from tfq.datasets.dataset import Dataset
from tfq.regression.action_values import LinearQ, Steps
from tfq.regression.features import Inputs, count_inputs
from tfq.regression.iteration import pessimistic_values
from tfq.regression.options import Options
from tfq.replay.lessons import Lesson, LessonMemory
from tfq.replay.transitions import Transitions
from tfq.spaces.observations import MASK

# The model is fitted to a sample of a log that is larger than any of these: in steps, times inputs, and times backups.
_MOST_STEPS, _MOST_INPUT_CELLS, _MOST_BACKED_UP = 200_000, 30_000_000, 20_000_000
_MOST_HELD_OUT, _MOST_BACKUPS = 5_000, 400
# A sample is drawn in runs of this many steps, so that most successors are the states of other steps.
_STRETCH = 50


class FQISettings(TeachingSettings):
    gamma: Fraction = 1.0
    pessimism: Amount = setting(3.0, "Each action's value is lowered by this many of its standard errors.")


class FQI(TeachingAlgorithm):
    Settings, rank = FQISettings, 11
    search_space: ClassVar[SearchSpace] = TeachingAlgorithm.search_space | {
        "pessimism": {"low": 0.5, "high": 8.0, "log": True}
    }

    def lesson(self, settings: FQISettings, memory: LessonMemory, random: np.random.Generator) -> Lesson:
        logged, log = memory.logged, memory.logged.log
        observations = log.spec.with_frames(settings.frame_stack).observations
        backups = _backups(log)
        most = min(_MOST_STEPS, _MOST_INPUT_CELLS // max(count_inputs(observations), 1), _MOST_BACKED_UP // backups)
        rows = _stretches(logged, most, random)
        held_out = memory.held_out.rows[:_MOST_HELD_OUT]
        goes_on = ~log.terminated[rows]
        states = np.unique(np.concatenate([rows, rows[goes_on] + 1, held_out]))
        rewards = logged.rewards[rows] / (logged.rewards[rows].std(dtype=float) or 1)
        steps = Steps(states.searchsorted(rows), log.choice[rows], rewards, settings.gamma * goes_on)
        observation, options = logged.observe(states), Options(log.spec.actions, log.choice[rows], random)
        q = LinearQ(Inputs.of(observations, observation).numbers, steps, options, random)
        legal = options.legal(observation.get(MASK), len(states))
        values = pessimistic_values(q, steps, options, legal, backups, settings.pessimism)
        is_asked = log.real[states]
        values, legal = values[is_asked], legal[is_asked]
        return Lesson(states[is_asked], options.choices[values.argmax(1)], stakes_of(values, legal))


def _backups(log: Dataset) -> int:
    """Returns how many steps an episode may have. If all ended by themselves, another policy's may last longer."""
    lengths = log.sum_by_episode(log.has_action)
    is_open_ended = log.terminated.sum() == log.episodes and lengths.min() < lengths.max()
    return min(int(lengths.max()) * (3 if is_open_ended else 1), _MOST_BACKUPS)


def _stretches(logged: Transitions, most: int, random: np.random.Generator) -> np.ndarray:
    """Returns all rows, or about `most` of them in runs of neighbours."""
    stretch = np.arange(len(logged.rows)) // _STRETCH
    return np.asarray(logged.rows[random.permutation(stretch[-1] + 1)[stretch] <= most // _STRETCH])
