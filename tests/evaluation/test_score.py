"""The one order of scores."""

import itertools
import random

from tfq.evaluation.score import Score
from tfq.experiments.tuning.study import trial_score

WORST_FIRST = [Score(9e9, 7, 4), Score(-5, 4.001, 4), Score(-3e38, 4, 4), Score(1, 0, 4), Score(2, 4, 4)]


def test_keeping_the_limit_comes_first_and_then_the_return_or_else_the_cost():
    assert sorted(random.Random(0).sample(WORST_FIRST, len(WORST_FIRST))) == WORST_FIRST
    for worse, better in itertools.combinations(WORST_FIRST, 2):
        assert (worse < better, better >= worse, worse >= better, worse.rank < better.rank) == (True, True, False, True)
    assert [each.keeps_limit for each in WORST_FIRST] == [False, False, True, True, True]


def test_without_a_limit_or_a_cost_a_score_is_its_value():
    assert [Score(-2).rank, Score(-2, 9).rank, Score(-2, None, 0).rank] == [-2] * 3
    assert Score.held_out(error=1) > Score.held_out(error=2)
    assert Score.held_out(error=1, gain=0.1) < Score.held_out(error=2, gain=0.2)


def test_a_trial_counts_only_the_later_policies_that_it_could_export():
    early = [Score(100, 0, 4)] * 3
    assert trial_score([*early, Score(9, 8, 4), Score(2, 3, 4), Score(4, 4, 4)]) == Score(3, 3.5, 4)
    assert trial_score([*early[:2], Score(9, 8, 4), Score(7, 6, 4)]) == Score(8, 7, 4)
