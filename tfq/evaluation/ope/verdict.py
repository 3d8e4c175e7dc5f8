"""What a run's log says of the policy that it has taught, in the words of the run's last message."""

import math
from typing import Any, NamedTuple

from tfq.datasets.dataset import Dataset
from tfq.datasets.splits import held_out_part
from tfq.evaluation.ope.estimator import Difference, Estimator
from tfq.evaluation.ope.log_model import LogModel, affordable_part
from tfq.evaluation.results import BETTER, UNCLEAR, verdict_of
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import opened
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


def verdict_from(log: Dataset, policy: InferencePolicy, held_out: float, against: Any = None) -> LogVerdict:
    """Judges as `tfq evaluate --data` does, on the episodes that the policy has not learned from."""
    if log.ages.max() > _LONGEST_EPISODE:
        said = f"{_CANNOT_TELL} Its episodes are too long. {_needed(log)}"
        return LogVerdict(_guesses(held_out_part(log, held_out), policy, against), {"log_cannot_tell": said})
    spaces = None if log.spec.is_table else log.spec
    estimator = Estimator(log, spaces, 1.0, policy)
    unseen, from_logger, unit = estimator.holdout.log, estimator.against_logged(), _unit_of(log)
    if from_logger.doubts:
        said = f"{_CANNOT_TELL} {from_logger.doubts[0]} {_needed(log)}"
        is_unseen = unseen.episodes < log.episodes
        return LogVerdict(_guesses(unseen, policy, against) if is_unseen else [], {"log_cannot_tell": said})
    action, from_constant = estimator.against_constant()
    constant = f"always {action!r:.80}"
    differences = {_LOGGER: from_logger, constant: from_constant}
    if against:
        with opened(against) as rival:
            differences[rival.name] = Estimator(log, spaces, 1.0, policy, rival=(rival.name, rival)).against_rival()
    lines, findings = [f"Estimated gain for each {unit}, from {unseen.episodes:,} held-out ones:"], {}
    for name, difference in differences.items():
        if difference.doubts:
            lines.append(f"  over {name}: the log cannot tell, since it seldom did that for a whole {unit}")
        elif not difference.figure.shares.any():
            lines.append(f"  over {name}: none, since the policy does just that")
            if name == constant:
                findings["constant_action"] = f"The log shows no clear gain from anything but {name}."
        else:
            lines.append(f"  over {name}: {_signed(difference.estimate, difference.ci95)}")
            if verdict_of(difference.ci95) != BETTER:
                findings.setdefault("no_clear_gain", _without_gain(name, difference, unseen.episodes, unit))
    return LogVerdict(lines, findings)


def _unit_of(log: Dataset) -> str:
    return "decision" if log.is_one_step else "episode"


def _signed(estimate: float, interval: Interval) -> str:
    return f"{_short(estimate)} (95% interval {_short(interval[0])} to {_short(interval[1])})"


def _short(gain: float) -> str:
    return f"{float(f'{gain:.3g}'):+,.12g}"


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


def _guesses(unseen: Dataset, policy: InferencePolicy, against: Any) -> list[str]:
    model = LogModel(affordable_part(unseen), 1.0)
    gain = model.gain(model.choices_of(policy))
    guesses = {_LOGGER: gain}
    if against:
        with opened(against) as rival:
            guesses[rival.name] = gain.minus(model.gain(model.choices_of(rival, rival.name)))
    unit = _unit_of(unseen)
    lines = [f"A model of {model.log.episodes:,} held-out {unit}s guesses the gain for each, and often overstates it:"]
    for name, each in guesses.items():
        # Its interval leaves out the model's own error, and so would promise too much.
        shown = "none that is clear" if verdict_of(each.ci95) == UNCLEAR else _short(each.estimate)
        lines.append(f"  over {name}: {shown}")
    return lines
