"""All estimates of one policy on one log, and the reasons not to trust them."""

from collections.abc import Iterator

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.fqe import FittedQ, fitted_q
from tfq.evaluation.ope.holdout import Holdout
from tfq.evaluation.ope.importance_sampling import ImportanceWeights, PointEstimate, as_logged, pooled, ratios_of
from tfq.evaluation.ope.target_policy import TargetPolicy
from tfq.policies.backends.rule_rows import UNKNOWN
from tfq.spaces.actions import NEAR
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.factor import Factor
from tfq.utils.statistics import Interval

FEWEST_EFFECTIVE, FEWEST_EFFECTIVE_UNSEEN = 30, 10
_MOST_UNSUPPORTED = 0.001
# Of the spread of logged returns. Fitted values have a bias that their interval knows nothing of.
_LARGEST_DISAGREEMENT, _LARGEST_JUMP = 0.1, 0.25
_USUAL_DEVIATIONS = 4
# What never came up may have been due three times, and an interval reaches two errors far.
_RULE_OF_THREE = 3 / 2

_FEWEST_IN_A_QUARTER = 10


def largest_jump(log: Dataset, choice: np.ndarray, ratios: np.ndarray, fitted: FittedQ, gamma: float) -> float:
    """Returns how much near actions differ in what they earn, beyond what the fit accounts for."""
    rows = np.flatnonzero(ratios)
    earned = log.reward + gamma * (log.real & ~log.terminated) * np.roll(fitted.values, -1)
    errors = [(earned - expected)[rows] for expected in (fitted.values, fitted.q_values)]
    by_component = (np.digitize(each, (-NEAR / 2, 0, NEAR / 2)) for each in (log.choice[rows] - choice[rows]).T)
    return max(min(_sure_gap(each, ratios[rows], quarters) for each in errors) for quarters in by_component)


def _sure_gap(values: np.ndarray, weights: np.ndarray, quarters: np.ndarray) -> float:
    """Returns the gap between the highest and the lowest of the quarters' means, less three errors of each."""
    lows, highs = [-np.inf], [np.inf]
    for quarter in np.flatnonzero(np.bincount(quarters) >= _FEWEST_IN_A_QUARTER):
        own, shares = values[quarters == quarter], weights[quarters == quarter] / weights[quarters == quarter].sum()
        mean = shares @ own
        reach = 3 * np.linalg.norm(shares * (own - mean))
        lows.append(mean - reach)
        highs.append(mean + reach)
    return max(lows) - min(highs)


def _never_logged(factor: Factor, logged: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Flags each component of `choices` that lies outside what the log holds."""
    if not isinstance(factor, DiscreteFactor):
        return np.asarray((choices < logged.min(0) - NEAR) | (choices > logged.max(0) + NEAR))
    is_logged = np.bincount((logged.astype(int) + factor.offsets).ravel(), minlength=sum(factor.sizes)) > 0
    return np.asarray((choices == UNKNOWN) | ~is_logged[choices.astype(int) + factor.offsets])


class PolicyEstimates:
    """Runs every estimator that the log allows. Each of its `doubts` is a reason not to trust the result."""

    def __init__(self, holdout: Holdout, log: Dataset, target: TargetPolicy, selection_bias: float = 0.0) -> None:
        """`log` is the holdout's, in the policy's terms. `selection_bias` is as `PointEstimate.raised`."""
        self._holdout, self.log, self.target, self._returns = holdout, log, target, holdout.all_returns
        self.notes: list[str] = []
        self.doubts = list(self._of_strange_actions())
        self.effective_episodes: float | None = None
        self.is_weighted = False
        fitted = fitted_q(log, np.where(target.choices == UNKNOWN, *self._stand_ins()), holdout.gamma)
        self.possible = self._possible(fitted)
        self.by_method = {"fqe": self._within_reach(fitted.figure)}
        if not fitted.is_sound:
            self.doubts.append("Fitted Q evaluation ran away, as it does where the log is thin.")
        if log.probability is None:
            self.doubts.append(self._without_probabilities())
        else:
            self._weigh(fitted, selection_bias)

    def _weigh(self, fitted: FittedQ, selection_bias: float) -> None:
        log, gamma, rows = self.log, self._holdout.gamma, self.log.has_action
        ratios = ratios_of(log, self.target.probability)
        weights = ImportanceWeights(ratios[rows], log.ages[rows], gamma, log.clusters)
        self.effective_episodes = weights.effective_episodes
        leverage = weights.leverage(np.flatnonzero(log.is_unpaid[rows]))
        for name, figure in (
            ("wis", weights.importance_sampling(log.reward[rows])),
            ("dr", weights.doubly_robust(log.reward[rows], fitted.q_values[rows], fitted.values[rows])),
        ):
            unseen = self._unseen(figure.estimate, weights)
            self.by_method[name] = self._within_reach(
                figure._replace(unseen=unseen, leverage=leverage, raised=selection_bias)
            )
        of_weights = [
            *self._of_certainty(as_logged(log, self.target.probability)),
            *self._of_weights(ratios[rows], weights),
        ]
        self.is_weighted = not of_weights
        self.doubts += [*of_weights, *self._of_disagreement()]
        if log.spec.actions.has_floats:
            self.doubts += self._of_jumps(ratios, fitted, gamma)
            self.notes.append(
                f"A logged action within {NEAR / 2:.0%} of its range of the policy's counts as the policy's."
            )

    @property
    def headline(self) -> PointEstimate:
        return self.by_method["dr" if self.is_weighted else "fqe"]

    def is_checked(self, name: str) -> bool:
        """The interval of a fit leaves out its bias, so it means something only where the weights agree."""
        return name != "fqe" or not self.doubts

    def interval(self, figure: PointEstimate) -> Interval:
        low, high = np.clip(self._holdout.missing.bounds(figure), *self.possible).tolist()
        return low, high

    def _possible(self, fitted: FittedQ) -> Interval:
        """Returns the lowest and the highest mean return that the rewards allow."""
        seen = [self._returns.min(), self._returns.max()]
        if self.log.ages[self.log.has_action].any():
            seen += fitted.possible
        if len(self._holdout.missing.rows):
            seen += self._holdout.missing.rewards
        return float(min(seen)), float(max(seen))

    def _within_reach(self, figure: PointEstimate) -> PointEstimate:
        return figure._replace(estimate=float(np.clip(figure.estimate, *self.possible)))

    def _without_probabilities(self) -> str:
        cause = "is wrong if the old policy knew something that the log lacks"
        if self.log.ages[self.log.has_action].any():
            cause = (
                "guesses what follows the actions that the log seldom took, and adds up those errors over an episode's "
                "steps. It may be off by any amount, and rank policies backwards"
            )
        return f"The log has no probabilities, so nothing can check fitted Q evaluation, which {cause}."

    def _unseen(self, estimate: float, weights: ImportanceWeights) -> float:
        """A return far beyond the usual ones is rare, so the few episodes that weigh most may well have missed it."""
        extreme = np.abs(self._returns - estimate).max()
        rare = np.abs(self._returns - self._returns.mean()).max() - _USUAL_DEVIATIONS * self._returns.std()
        final = pooled(weights.final, self.log.clusters)
        heaviest = final.max() / final.sum() if final.any() else 1
        whole = weights.effective_episodes / self._holdout.share
        return float(max(extreme / max(whole, 1), _RULE_OF_THREE * rare * heaviest))

    def _stand_ins(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the choices that stand in for a category which the log lacks, and those for all else."""
        choices, actions = self.target.choices, self.log.spec.actions
        is_category = np.arange(actions.width) < len(actions.categories_by_output)
        return np.where(is_category, self.log.choice[:, None], choices), choices

    def _of_strange_actions(self) -> Iterator[str]:
        log, actions = self.log, self.log.spec.actions
        # An index says nothing of its item. The weights show whether such items were ever chosen.
        if log.spec.observations.chosen:
            return
        logged, choices = log.choice[log.has_action], self.target.choices[log.has_action]
        is_strange = np.zeros(choices.shape, bool)
        for factor, at in zip(actions.factors, actions.columns, strict=True):
            is_strange[..., at] = _never_logged(factor, logged[:, at], choices[..., at])
        if share := is_strange.any(2).mean():
            sentence = f"In {100 * share:.3g}% of the decisions, the policy takes an action that was never logged."
            yield from self._beyond(share, sentence)

    def _beyond(self, share: float, sentence: str) -> Iterator[str]:
        if share > _MOST_UNSUPPORTED:
            yield sentence
        elif share:
            self.notes.append(sentence)

    def _of_certainty(self, probability: np.ndarray) -> Iterator[str]:
        log = self.log
        share = ((log.probability == 1) * (1 - probability))[log.has_action].mean()
        yield from self._beyond(
            share * (share > 1e-6),
            f"In {100 * share:.3g}% of the decisions, the log's action had the probability 1 and the policy takes "
            "another, which was never logged there. Log a policy that explores."
            + " If that 1 is a density, write it as 0.999999."
            * log.spec.actions.has_floats,
        )

    def _of_weights(self, ratios: np.ndarray, weights: ImportanceWeights) -> Iterator[str]:
        share, worth = self._holdout.share, weights.effective_episodes
        needed = max(FEWEST_EFFECTIVE * share, FEWEST_EFFECTIVE_UNSEEN)
        if worth < needed:
            judged, remedy = "of the log", ""
            if share < 1:
                judged, remedy = "that it has not learned from", " Train with a higher held_out, or give a newer log."
            yield (
                f"Too few effective episodes: of the {self.log.episodes:,} {judged}, about {worth:.3g} did throughout "
                f"what this policy would do, and {needed:.3g} are needed.{remedy}"
            )
            return
        for values in (ratios, weights.final):
            if abs(values.mean() - 1) > 0.02 + 3.5 * values.std() * (self.log.design_effect / len(values)) ** 0.5:
                yield (
                    f"The importance weights have a mean of {values.mean():.3g}, and should have 1. The policy does "
                    "what was never logged in such situations, or the logged probabilities are wrong."
                )
                return

    def _of_jumps(self, ratios: np.ndarray, fitted: FittedQ, gamma: float) -> Iterator[str]:
        choices, allowed = self.target.choices, self._negligible(_LARGEST_JUMP)
        if choices.shape[1] == 1 and largest_jump(self.log, choices[:, 0], ratios, fitted, gamma) > allowed:
            yield (
                f"The reward is steep within {NEAR / 2:.0%} of the range from the policy's action, as at a "
                "threshold, so the logged actions near it cannot stand for it."
            )

    def _negligible(self, share: float) -> float:
        return share * self._returns.std() + 1e-6 * np.abs(self._returns).max()

    def _of_disagreement(self) -> Iterator[str]:
        names = list(self.by_method)
        lows, highs = np.transpose([self.by_method[name].ci95 for name in names])
        if lows.max() - highs.min() > self._negligible(_LARGEST_DISAGREEMENT):
            said = (
                f"{name} gives {self.by_method[name].estimate:.6g}"
                for name in (names[highs.argmin()], names[lows.argmax()])
            )
            yield f"The estimators disagree beyond their intervals: {' and '.join(said)}."
