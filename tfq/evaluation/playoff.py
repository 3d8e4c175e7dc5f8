"""Choosing among a few policies on as many paired episodes as the task's noise calls for."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfq.evaluation.episodes import MOST_EPISODES
from tfq.evaluation.results import Evaluation
from tfq.utils.statistics import of_mean

Player = Callable[[Sequence[int]], Evaluation]
"""Plays the episodes of these seeds."""

# With fewer, a rare loss or a rare prize may not have come up at all.
_FEWEST_TO_TELL = 100


def playoff(
    players: Sequence[Player], next_seed: Callable[[], int], first: int, share_used: Callable[[list[Evaluation]], float]
) -> list[Evaluation]:
    """Lets all play the same episodes, `first` of them and then more, until the best is clear or the budget is gone.

    `share_used` says how much of the budget the results so far have taken.
    """
    seeds = [next_seed() for _ in range(first)]
    results = [player(seeds) for player in players]
    while not _is_settled(results):
        played, used = len(results[0].returns), share_used(results)
        more = min(played, int(played * (1 - used) / max(used, 1e-9)), MOST_EPISODES - played)
        if more < max(1, played // 8):
            break
        seeds = [next_seed() for _ in range(more)]
        results = [_joined(result, player(seeds)) for result, player in zip(results, players, strict=True)]
    return results


def steps_in(results: Sequence[Evaluation]) -> int:
    return sum(sum(each.lengths) for each in results)


def is_clearly_better(one: Evaluation, other: Evaluation) -> bool:
    """Goes by the order of scores, and by the paired interval where both keep their limit."""
    if not (one.score.keeps_limit and other.score.keeps_limit):
        return other.score < one.score
    return earns_clearly_more(one, other)


def earns_clearly_more(one: Evaluation, other: Evaluation) -> bool:
    return len(one.returns) > 1 and of_mean(np.subtract(one.returns, other.returns))[0] > 0


def _is_settled(results: list[Evaluation]) -> bool:
    # The best policy lies at its cost limit, where only more episodes tell on which side.
    if len(results[0].returns) < _FEWEST_TO_TELL or results[0].costs:
        return False
    best = max(results, key=lambda each: each.score)
    leads = [np.subtract(best.returns, each.returns) for each in results if each is not best]
    # Twice the usual margin, since it is asked again after every round.
    return all(of_mean(lead)[0] >= lead.mean() / 2 for lead in leads)


def _joined(one: Evaluation, other: Evaluation) -> Evaluation:
    return replace(
        one,
        returns=one.returns + other.returns,
        lengths=one.lengths + other.lengths,
        endings=one.endings + other.endings,
        costs=one.costs + other.costs,
    )
