"""A test for training rows among rows that all look alike, as those of a table with a few categories do.

A logger draws its actions at random, so by luck each situation gets a little too much of some action. A new log has
luck of its own. One that holds the training rows, in any order and with any reward, repeats theirs.
"""

from typing import NamedTuple, Self

import numpy as np

from tfq.datasets.leakage.grid import found_in


class ActionFrequencies(NamedTuple):
    """By how much each action's share of a situation exceeded its probability, and each situation's sum of that."""

    decisions: np.ndarray
    excess: np.ndarray
    situations: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(cls, situations: np.ndarray, decisions: np.ndarray, probability: np.ndarray | None) -> Self:
        """Takes each row's hash without its action, and with it."""
        situation_keys, situation_of, visits = np.unique(situations, return_inverse=True, return_counts=True)
        keys, first, decision_of, counts = np.unique(
            decisions, return_index=True, return_inverse=True, return_counts=True
        )
        owners = situation_of[first]
        excess = counts / visits[owners]
        if probability is not None:
            excess -= counts / np.bincount(decision_of, 1 / probability)
        return cls(keys, excess.astype(np.float32), situation_keys, np.bincount(owners, excess).astype(np.float32))

    def resemblance(self, situations: np.ndarray, decisions: np.ndarray, probability: np.ndarray) -> float:
        """Returns a standard normal number for rows that were drawn anew, and a larger one for the training rows.

        Whatever `excess` is, E[excess(x, a) / p(a | x)] is the sum of excess(x, a) over the actions.
        """
        places, is_known = found_in(self.decisions, decisions)
        terms = self.excess[places] * is_known / probability
        places, is_known = found_in(self.situations, situations)
        terms -= self.totals[places] * is_known
        return float(terms.sum() / np.linalg.norm(terms)) if terms.any() else 0.0
