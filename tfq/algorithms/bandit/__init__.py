"""For decisions that stand alone: a cross-fitted model of the reward, and a policy that follows it where it is sure."""

from functools import partial
from typing import ClassVar

import numpy as np

from tfq.algorithms.base import SearchSpace
from tfq.algorithms.common.teaching import TeachingAlgorithm, TeachingSettings, stakes_of, standardised
from tfq.config.fields import Condition, setting
from tfq.config.settings import SwitchedOff
from tfq.config.types import Amount
from tfq.datasets.dataset import Dataset
from tfq.regression.features import Inputs, count_inputs
from tfq.regression.improvement import fit_logger, improve
from tfq.regression.options import Options
from tfq.regression.rewards import Decisions, DeepModel, fit_rewards
from tfq.replay.lessons import Lesson, LessonMemory
from tfq.spaces.observations import MASK
from tfq.utils.errors import UnfitData

# The model is fitted to a sample of a log that is larger than any of these: in rows, times inputs, and times options.
_MOST_ROWS, _MOST_INPUT_CELLS, _MOST_OPTION_CELLS = 500_000, 60_000_000, 8_000_000
_MOST_HELD_OUT = 5_000
_FEWEST_ROWS, _FEWEST_FOR_NETWORKS = 10, 1_000


class BanditSettings(TeachingSettings):
    switches_off: ClassVar[SwitchedOff] = {("gamma",): Condition("each decision stands alone", lambda settings: True)}

    evidence: Amount = setting(
        2.0, "The policy leaves the best single action only if its estimated gain is this many standard errors."
    )
    deep_model: bool = setting(True, "Adds neural networks to the reward model, on a log of at least 1,000 rows.")


class BANDIT(TeachingAlgorithm):
    Settings, rank = BanditSettings, 10
    search_space: ClassVar[SearchSpace] = TeachingAlgorithm.search_space | {"evidence": [0.0, 1.0, 2.0, 3.0]}

    def refuses_log(self, log: Dataset) -> str | None:
        if log.is_one_step:
            return None
        return (
            f"bandit takes each decision alone, and {log.name} has episodes of several. Use fqi or iql, or leave "
            "`episode` and `terminated` out of the columns file."
        )

    def lesson(self, settings: BanditSettings, memory: LessonMemory, random: np.random.Generator) -> Lesson:
        steps, log = memory.logged, memory.logged.log
        if len(steps.rows) < _FEWEST_ROWS:
            raise UnfitData(f"bandit needs {_FEWEST_ROWS} rows to learn from, and {log.name} has {len(steps.rows)}.")
        observations = log.spec.with_frames(settings.frame_stack).observations
        rows = random.permutation(steps.rows)[
            : min(_MOST_ROWS, _MOST_INPUT_CELLS // max(count_inputs(observations), 1))
        ]
        options = Options(log.spec.actions, log.choice[rows], random)
        rows = rows[: _MOST_OPTION_CELLS // len(options)]
        places = options.nearest(log.choice[rows])
        rows, places = rows[places >= 0], places[places >= 0]
        asked = np.append(rows, memory.held_out.rows[:_MOST_HELD_OUT])
        observation = steps.observe(asked)
        decisions = Decisions(Inputs.of(observations, observation), options, places, standardised(steps.rewards[rows]))
        rewards = fit_rewards(decisions, _deep_model(settings, len(rows), random), random)
        # A density says nothing of a whole group of amounts.
        probability = log.probability[rows] if log.probability is not None and log.spec.actions.is_discrete else None
        logger = fit_logger(decisions, probability, random)
        legal = options.legal(observation.get(MASK), len(asked))
        chosen = improve(decisions, rewards, logger, legal, settings.evidence)
        return Lesson(asked, options.choices[chosen], stakes_of(rewards.fitted, legal))


def _deep_model(settings: BanditSettings, rows: int, random: np.random.Generator) -> DeepModel | None:
    from tfq.algorithms.bandit.network import fit_networks
    from tfq.nn.runtime.compile import choose_xla

    if not settings.deep_model or rows < _FEWEST_FOR_NETWORKS:
        return None
    return partial(fit_networks, xla=choose_xla(settings.uses_xla, False), random=random)
