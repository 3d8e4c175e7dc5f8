"""The episodes of a log that a policy may be judged on: those that it has not learned from."""

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.missing_outcomes import MissingOutcomes

_MOST_UNPLACED = 0.001
GIVE_NEW_ROWS = "Give a log of newer rows alone, or the very one that it was trained on."


def discounted_returns(log: Dataset, gamma: float) -> np.ndarray:
    return log.sum_by_episode(log.reward * gamma ** log.ages.astype(float))


class Holdout:
    """What was learned from never counts for a policy. It still shows how high and how low a return can be."""

    def __init__(self, whole: Dataset, is_learned: np.ndarray, gamma: float) -> None:
        self.doubts, self.notes = list[str](), list[str]()
        self.gamma, self.log = gamma, whole
        is_learned = np.bincount(whole.clusters, is_learned)[whole.clusters] > 0
        self.all_returns = discounted_returns(whole, gamma)
        self.all_rewards = whole.reward[whole.has_action & ~whole.is_unpaid]
        is_paid = whole.sum_by_episode(whole.real & ~whole.is_unpaid) > 0
        if not (is_paid & ~is_learned).any():
            self.doubts.append(f"The policy or its rival has learned from every episode of this log. {GIVE_NEW_ROWS}")
        elif is_learned.any():
            self.log = whole.of_episodes(~is_learned)
            self.notes.append(
                f"The policy or its rival has learned from {is_learned.sum():,} episodes of this log, which do not "
                f"count. The estimate is from the {self.log.episodes:,} newer or held-out episodes alone."
            )
        if whole.unplaced > _MOST_UNPLACED:
            self.doubts.append(
                f"{whole.unplaced:.1%} of the decisions have no outcome, and so no episode. Those that have one may be "
                "the better ones. Give each decision a row in the outcomes, with its episode."
            )
        self.share = self.log.episodes / whole.episodes
        self.returns = discounted_returns(self.log, gamma)
        self.missing = MissingOutcomes(self.log, self.all_rewards)
