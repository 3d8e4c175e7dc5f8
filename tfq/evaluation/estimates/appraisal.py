"""All estimates of one policy on one log, and the reasons not to trust them."""

from collections.abc import Iterator

import numpy as np

from tfq.core.actions import DiscreteActions
from tfq.core.chances import NEAR, is_continuous
from tfq.data.logs.log import Log
from tfq.evaluation.asking import UNKNOWN
from tfq.evaluation.estimates.figure import Figure
from tfq.evaluation.estimates.fitted_q import Fitted, fitted_q
from tfq.evaluation.estimates.jumps import largest_jump
from tfq.evaluation.estimates.target import Target
from tfq.evaluation.estimates.weighting import Weights

FEWEST_EFFECTIVE, FEWEST_EFFECTIVE_UNSEEN = 30, 10
_MOST_UNSUPPORTED, _MOST_UNPAID = 0.001, 0.1
# Of the spread of logged returns. Fitted values have a bias that their interval knows nothing of.
_LARGEST_DISAGREEMENT, _LARGEST_JUMP = 0.1, 0.25
_USUAL_DEVIATIONS = 4
# What never came up may have been due three times, and an interval reaches two errors far.
_RULE_OF_THREE = 3 / 2


def discounted_returns(log: Log, gamma: float) -> np.ndarray:
    return log.sum_by_episode(log.reward * gamma ** log.ages.astype(float))


class Appraisal:
    def __init__(self, log: Log, target: Target, gamma: float, is_unseen: np.ndarray) -> None:
        """`is_unseen` flags the episodes that the policy has not learned from."""
        self._log, self._target, self._returns = log, target, discounted_returns(log, gamma)
        self.is_judged = is_unseen if is_unseen.any() else ~is_unseen
        self.notes: list[str] = []
        self.doubts = [*self._of_the_log(is_unseen), *self._of_strange_actions()]
        fitted = fitted_q(log, np.where(target.choices == UNKNOWN, *self._stand_ins()), gamma)
        self.figures, self.effective_episodes = {"fqe": fitted.figure}, None
        self.is_weighted, self._possible = False, fitted.possible
        if not fitted.is_sound:
            self.doubts.append("Fitted Q evaluation ran away, as it does where the log is thin.")
        if log.probability is None:
            self.doubts.append(
                "The log has no probabilities, so only fitted Q evaluation can be used, and nothing can check it. It "
                "is wrong if the old policy knew something that the log lacks."
            )
            return
        # An action that was certain is no point in a density.
        chance = (
            np.where(log.probability == 1, target.chance > 0, target.chance) if self._is_continuous else target.chance
        )
        ratios = np.divide(chance, log.probability, np.zeros(len(chance)), where=log.has_action)
        rows = log.has_action & self.is_judged.repeat(np.diff(log.starts))
        weights = Weights(ratios[rows], log.ages[rows], gamma)
        whole = weights if self.is_judged.all() else Weights(ratios[log.has_action], log.ages[log.has_action], gamma)
        self.effective_episodes = weights.effective_episodes
        for name, figure in (
            ("wis", weights.importance_sampling(log.reward[rows])),
            ("dr", weights.doubly_robust(log.reward[rows], fitted.q_values[rows], fitted.values[rows])),
        ):
            self.figures[name] = figure._replace(unseen=self._unseen(figure.estimate, weights, whole))
        of_weights = [*self._of_certainty(chance), *self._of_weights(ratios[rows], weights, whole)]
        self.is_weighted = not of_weights
        self.doubts += [*of_weights, *self._of_disagreement()]
        if self._is_continuous:
            self.doubts += self._of_jumps(ratios, fitted, gamma)
            self.notes.append(
                f"A logged action within {NEAR / 2:.0%} of its range of the policy's counts as the policy's."
            )

    @property
    def _is_continuous(self) -> bool:
        return is_continuous(self._log.spec.actions)

    @property
    def headline(self) -> Figure:
        return self.figures["dr" if self.is_weighted else "fqe"]

    def interval(self, figure: Figure) -> tuple[float, float]:
        lowest, highest = min(self._possible[0], self._returns.min()), max(self._possible[1], self._returns.max())
        low, high = figure.ci95
        return min(max(low, float(lowest)), figure.estimate), max(min(high, float(highest)), figure.estimate)

    def _unseen(self, estimate: float, weights: Weights, whole: Weights) -> float:
        """A return far beyond the usual ones is rare, so the few episodes that weigh most may well have missed it."""
        extreme = np.abs(self._returns - estimate).max()
        rare = np.abs(self._returns - self._returns.mean()).max() - _USUAL_DEVIATIONS * self._returns.std()
        heaviest = weights.final.max() / weights.final.sum() if weights.final.any() else 1
        return float(max(extreme / max(whole.effective_episodes, 1), _RULE_OF_THREE * rare * heaviest))

    def _stand_ins(self) -> tuple[np.ndarray, np.ndarray]:
        """For a category that the log lacks, and for all else."""
        choices = self._target.choices
        return self._log.choice[:, None] if self._log.spec.actions.categories else choices, choices

    def _of_the_log(self, is_unseen: np.ndarray) -> Iterator[str]:
        if not is_unseen.any():
            yield (
                "The policy or a rival has learned from episodes of this log, which flatter it, and none is known to "
                "be held out. Give a log that it has not seen, or the very one that it was trained on with held_out."
            )
        elif not is_unseen.all():
            self.notes.append(
                f"The policy has learned from this log, which flatters it in fqe. The rest is from "
                f"{is_unseen.sum():,} later or held-out episodes alone."
            )
        if self._log.unpaid > _MOST_UNPAID:
            yield (
                f"{self._log.unpaid:.0%} of the earlier decisions have no outcome, and those that have may be the "
                "better ones. If none means a reward of 0, give them that."
            )

    def _of_strange_actions(self) -> Iterator[str]:
        log, actions = self._log, self._log.spec.actions
        logged, choices = log.choice[log.has_action], self._target.choices[log.has_action]
        if isinstance(actions, DiscreteActions):
            is_logged = np.bincount((logged + actions.offsets).ravel(), minlength=sum(actions.sizes)) > 0
            is_strange = (choices == UNKNOWN) | ~is_logged[choices + actions.offsets]
        else:
            is_strange = (choices < logged.min(0) - NEAR) | (choices > logged.max(0) + NEAR)
        if share := is_strange.any(2).mean():
            sentence = f"In {100 * share:.3g}% of the decisions, the policy takes an action that was never logged."
            yield from self._beyond(share, sentence)

    def _beyond(self, share: float, sentence: str) -> Iterator[str]:
        if share > _MOST_UNSUPPORTED:
            yield sentence
        elif share:
            self.notes.append(sentence)

    def _of_certainty(self, chance: np.ndarray) -> Iterator[str]:
        log = self._log
        share = ((log.probability == 1) * (1 - chance))[log.has_action].mean()
        yield from self._beyond(
            share * (share > 1e-6),
            f"In {100 * share:.3g}% of the decisions, the log's action had the probability 1 and the policy takes "
            "another, which was never logged there. Log a policy that explores."
            + " If that 1 is a density, write it as 0.999999."
            * self._is_continuous,
        )

    def _of_weights(self, ratios: np.ndarray, weights: Weights, whole: Weights) -> Iterator[str]:
        if whole.effective_episodes < FEWEST_EFFECTIVE:
            yield (
                f"Too few effective episodes: the {self._log.episodes:,} of the log are worth "
                f"{whole.effective_episodes:.3g} of this policy's, and it takes {FEWEST_EFFECTIVE}."
            )
            return
        if weights.effective_episodes < FEWEST_EFFECTIVE_UNSEEN:
            yield (
                f"Too few effective episodes: the held-out ones are worth {weights.effective_episodes:.3g}, and it "
                f"takes {FEWEST_EFFECTIVE_UNSEEN}. Train with a higher held_out, or give a newer log."
            )
            return
        for values in (ratios, weights.final):
            if abs(values.mean() - 1) > 0.02 + 3.5 * values.std() / len(values) ** 0.5:
                yield (
                    f"The importance weights have a mean of {values.mean():.3g}, and should have 1. The policy does "
                    "what was never logged in such situations, or the logged probabilities are wrong."
                )
                return

    def _of_jumps(self, ratios: np.ndarray, fitted: Fitted, gamma: float) -> Iterator[str]:
        choices, allowed = self._target.choices, self._negligible(_LARGEST_JUMP)
        if choices.shape[1] == 1 and largest_jump(self._log, choices[:, 0], ratios, fitted, gamma) > allowed:
            yield (
                f"The reward is steep within {NEAR / 2:.0%} of the range from the policy's action, as at a "
                "threshold, so the logged actions near it cannot stand for it."
            )

    def _negligible(self, share: float) -> float:
        return share * self._returns.std() + 1e-6 * np.abs(self._returns).max()

    def _of_disagreement(self) -> Iterator[str]:
        # The fit takes in all episodes, so it is bound to differ for a policy that has learned some of them.
        names = [name for name in self.figures if name != "fqe" or self.is_judged.all()]
        lows, highs = np.transpose([self.figures[name].ci95 for name in names])
        if lows.max() - highs.min() > self._negligible(_LARGEST_DISAGREEMENT):
            said = (
                f"{name} gives {self.figures[name].estimate:.6g}"
                for name in (names[highs.argmin()], names[lows.argmax()])
            )
            yield f"The estimators disagree beyond their intervals: {' and '.join(said)}."
