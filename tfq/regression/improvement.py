"""From a reward model to a choice for each row, which leaves the best single action only on clear evidence."""

from typing import NamedTuple

import numpy as np

from tfq.regression.features import kernel_features
from tfq.regression.rewards import Decisions, feature_budget
from tfq.regression.ridge import Predictions, ridge

# The policy may stay with the single action in these shares of the rows where another seems better.
_KEPT_SHARES = (0.0, 0.25, 0.5, 0.75, 0.9)
_MOST_FEATURES = 300
# Of an action's rows. Situations in which it is less likely than in all but these are taken to lack it.
_STRAYS = 0.005
_LARGEST_WEIGHT = 200


class Logger(NamedTuple):
    """What the log shows of the policy behind it."""

    covers: np.ndarray  # [rows, options]: whether it takes the option in such a situation at all
    probability: np.ndarray  # of the group of each learned row's option


def fit_logger(decisions: Decisions, probability: np.ndarray | None, random: np.random.Generator) -> Logger:
    """Without logged probabilities, it estimates them."""
    groups = decisions.options.groups()
    is_taken = groups[decisions.places, None] == np.arange(groups.max() + 1)
    features = kernel_features(decisions.inputs.numbers, min(feature_budget(decisions), _MOST_FEATURES), random)
    fitted, crossed = ridge(features, is_taken.astype(np.float32))
    if probability is None:
        probability = np.maximum(crossed[is_taken], is_taken.mean(0)[groups[decisions.places]] / 4).clip(max=1)
    lowest = np.array(
        [
            np.quantile(own[rows], _STRAYS) if rows.any() else np.inf
            for own, rows in zip(crossed.T, is_taken.T, strict=True)
        ]
    )
    fitted[: len(crossed)] = crossed
    covers = (fitted >= lowest / 2) | (lowest <= 0)
    covers[np.arange(len(fitted)), fitted.argmax(1)] = True
    return Logger(covers[:, groups], probability)


def improve(
    decisions: Decisions, rewards: Predictions, logger: Logger, legal: np.ndarray, evidence: float
) -> np.ndarray:
    """Returns an option for each row: the best single one, unless others gain `evidence` standard errors over it.

    The gain is doubly robust (Dudík et al. 2011) and cross-fitted, so no row judges a choice that it has shaped.
    """
    places, options, count = decisions.places, decisions.options, len(decisions.places)
    groups, rows = options.groups(), np.arange(count)
    residuals = decisions.rewards - decisions.taken(rewards.crossed)
    corrections = residuals * np.minimum(1 / logger.probability, _LARGEST_WEIGHT * (groups.max() + 1))
    tries = np.bincount(groups[places], minlength=groups.max() + 1)[groups]
    # An option that was hardly tried does not win by its luck.
    caution = (residuals.std() / np.sqrt(np.maximum(tries, 1e-6))).astype(np.float32)
    # Where nothing that is legal is covered, what is legal comes first.
    barred = np.where(legal, np.where(logger.covers, 0, 1e3), 1e6)
    crossed, fitted = rewards.crossed - caution - barred[:count], rewards.fitted - caution - barred

    def scores(chosen: np.ndarray) -> np.ndarray:
        return np.asarray(rewards.crossed[rows, chosen] + corrections * (groups[chosen] == groups[places]))

    constant = (rewards.fitted.mean(0, dtype=float) - caution - barred).argmax(1)
    lead = crossed.max(1) - crossed[rows, constant[:count]]
    margins = [np.quantile(lead[lead > 0], share) * (share > 0) for share in _KEPT_SHARES] if lead.any() else []
    best, surest = np.inf, 0.0
    for margin in margins:
        gains = scores(np.where(lead > margin, crossed.argmax(1), constant[:count])) - scores(constant[:count])
        error = gains.std() / count**0.5
        if gains.mean() > evidence * error and gains.mean() - error > surest:
            best, surest = margin, gains.mean() - error
    lead = fitted.max(1) - fitted[np.arange(len(fitted)), constant]
    return np.where(lead > best, fitted.argmax(1), constant)
