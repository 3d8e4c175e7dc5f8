"""The single action that a log shows to earn most."""

import math

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.hashing import row_hashes
from tfq.evaluation.best_constant import diagonal
from tfq.evaluation.ope.holdout import discounted_returns
from tfq.evaluation.ope.importance_sampling import ImportanceWeights, ratios_of
from tfq.evaluation.ope.target_policy import constant_target
from tfq.spaces.actions import ActionSpec

_MOST_CANDIDATES, _LEVELS, _MOST_PICKS = 32, 21, 8
_MOST_ROWS = 200_000


def best_constant(log: Dataset, gamma: float) -> tuple[np.ndarray, float]:
    """Returns its choice, and by how many standard errors being the best of several may flatter it."""
    if len(log.reward) > _MOST_ROWS:
        share = max(_MOST_ROWS / len(log.reward), 1 / log.episodes)
        log = log.of_episodes(np.random.default_rng(0).permutation(log.episodes) < share * log.episodes)
    candidates = _candidates(log, discounted_returns(log, gamma))
    if log.probability is None:
        return candidates[0], 0.0
    rows, spread = log.has_action, float(log.reward.std())
    estimates, errors = np.zeros((2, len(candidates)))
    for place, choice in enumerate(candidates):
        weights = ImportanceWeights(
            ratios_of(log, constant_target(choice, log).probability)[rows], log.ages[rows], gamma, log.clusters
        )
        figure = weights.importance_sampling(log.reward[rows])
        estimates[place] = figure.estimate if figure.worth else -np.inf
        errors[place] = figure.error + spread / max(figure.worth, 1)
    # An action that was hardly tried does not win by its luck.
    best = int((estimates - errors).argmax())
    contenders = int((estimates + 2 * np.hypot(errors, errors[best]) > estimates[best]).sum())
    return candidates[best], 0.75 * math.sqrt(2 * math.log(max(contenders, 1)))


def _candidates(log: Dataset, returns: np.ndarray) -> np.ndarray:
    """Ranks them by the returns of the episodes that began with them."""
    actions, firsts = log.spec.actions, log.choice[log.starts[:-1]]
    if actions.is_discrete:
        _, places, kinds = np.unique(row_hashes([firsts]), return_index=True, return_inverse=True)
        choices, counts, sums = firsts[places], np.bincount(kinds), np.bincount(kinds, returns)
    else:
        drawn = firsts[:: 1 + len(firsts) // _MOST_CANDIDATES] if actions.width > 1 else firsts[:0]
        choices = np.concatenate([_grid(actions, firsts), drawn])
        taken = actions.to_env(firsts, np)
        are_near = [actions.near(actions.to_env(each[None], np)).log_prob(taken) > -np.inf for each in choices]
        counts, sums = np.sum(are_near, 1), np.array([returns[each].sum() for each in are_near])
    scores = np.where(counts, (sums - returns.std() * np.sqrt(counts)) / np.maximum(counts, 1), -np.inf)
    return choices[np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]]


def _grid(actions: ActionSpec, logged: np.ndarray) -> np.ndarray:
    """Returns the levels of a Box, from its lowest to its highest, beside each of the commonest discrete picks."""
    levels = actions.choices_at(diagonal(actions, _LEVELS))
    if not actions.discrete:
        return levels
    picks, counts = np.unique(logged[:, actions.columns[0]], axis=0, return_counts=True)
    commonest = picks[np.argsort(-counts, kind="stable")[:_MOST_PICKS]]
    grid = np.tile(levels, (len(commonest), 1))
    grid[:, actions.columns[0]] = commonest.repeat(_LEVELS, 0)
    return grid
