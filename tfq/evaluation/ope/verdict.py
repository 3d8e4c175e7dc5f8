"""What a run's log says of the policy that it has taught, in the words of the run's last message."""

import math
from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.splits import held_out_part
from tfq.evaluation.ope.estimator import Difference, Estimator
from tfq.evaluation.ope.log_model import LogModel, affordable_part
from tfq.evaluation.ope.target_policy import target_of
from tfq.evaluation.results import BETTER, UNCLEAR, verdict_of
from tfq.policies.policy import InferencePolicy
from tfq.utils.statistics import Interval

_LOGGER = "the logged policy"
# A gain shows four times in five if it is 2.8 standard errors, and an interval reaches 1.96 of them far.
_FOR_POWER = (2.8 / 1.96) ** 2
_HOPELESS = 1000
_CANNOT_TELL = "The log cannot tell for sure how good the policy is."
# Each step of the longest episode costs the estimators a pass, and no weight survives that many.
_LONGEST_EPISODE = 2_000


class LogVerdict(NamedTuple):
    """Holds the `lines` that sum a policy up, and by its code each finding that speaks against deploying it."""

    lines: list[str]
    findings: dict[str, str]


def verdict_from(log: Dataset, policy: InferencePolicy, held_out: float) -> LogVerdict:
    """Judges as `tfq evaluate --data` does, on the episodes that the policy has not learned from."""
    if log.ages.max() > _LONGEST_EPISODE:
        said = f"{_CANNOT_TELL} Its episodes are too long. {_needed(log)}"
        return LogVerdict([_guess(held_out_part(log, held_out), policy, "episode")], {"log_cannot_tell": said})
    estimator = Estimator(log, None if log.spec.is_table else log.spec, 1.0, policy)
    unseen, from_logger = estimator.holdout.log, estimator.against_logged()
    unit = "decision" if log.is_one_step else "episode"
    if from_logger.doubts:
        said = f"{_CANNOT_TELL} {from_logger.doubts[0]} {_needed(log)}"
        is_unseen = unseen.episodes < log.episodes
        return LogVerdict([_guess(unseen, policy, unit)] if is_unseen else [], {"log_cannot_tell": said})
    action, from_constant = estimator.against_constant()
    lines, findings = [f"Estimated gain for each {unit}, from {unseen.episodes:,} held-out ones:"], {}
    for rival, difference in ((_LOGGER, from_logger), (f"always {action!r:.80}", from_constant)):
        if difference.doubts:
            lines.append(f"  over {rival}: the log cannot tell, since it seldom did that for a whole {unit}")
        elif not difference.figure.shares.any():
            lines.append(f"  over {rival}: none, since the policy does just that")
            if rival != _LOGGER:
                findings["constant_action"] = f"The log shows no clear gain from anything but {rival}."
        else:
            lines.append(f"  over {rival}: {_signed(difference.estimate, difference.ci95)}")
            if verdict_of(difference.ci95) != BETTER:
                findings.setdefault("no_clear_gain", _without_gain(rival, difference, unseen.episodes, unit))
    return LogVerdict(lines, findings)


def _signed(estimate: float, interval: Interval) -> str:
    return f"{estimate:+.3g} (95% interval {interval[0]:+.3g} to {interval[1]:+.3g})"


def _without_gain(rival: str, difference: Difference, episodes: int, unit: str) -> str:
    if verdict_of(difference.ci95) != UNCLEAR:
        return f"The policy is clearly worse than {rival}."
    said = f"The held-out {unit}s cannot tell the policy from {rival}."
    gain, reach = difference.estimate, difference.estimate - difference.ci95[0]
    if gain <= 0 or (factor := _FOR_POWER * (reach / gain) ** 2) > _HOPELESS:
        return said
    needed = round(factor * episodes, 1 - int(math.log10(factor * episodes)))
    return f"{said} To show a gain of this size, give `tfq evaluate --data` about {needed:,.0f} new ones."


def _needed(log: Dataset) -> str:
    if log.probability is None:
        return "It would need the `probability` of each logged action, from a policy that explores."
    if log.is_one_step:
        return "It would need more decisions, from a policy that explores more."
    return "To be sure, try the policy on a small share of new episodes, and log those."


def _guess(unseen: Dataset, policy: InferencePolicy, unit: str) -> str:
    model = LogModel(affordable_part(unseen), 1.0)
    gain = model.gain(np.asarray(target_of(policy, model.log, False).choices[:, 0]))
    return (
        f"A model of {model.log.episodes:,} held-out {unit}s guesses the gain over {_LOGGER} at "
        f"{_signed(gain.estimate, gain.ci95)} for each. The interval leaves out the model's own error."
    )
