"""What went wrong in a run, in plain words and with something to try. A healthy run has no finding."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfq.evaluation.playoff import earns_clearly_more
from tfq.evaluation.results import Evaluation
from tfq.runs.record import Finding
from tfq.spaces.actions import ActionSpec
from tfq.utils.statistics import of_mean

_FEWEST_DECISIONS, _FEWEST_EPISODES, _FEWEST_EVALUATIONS = 20, 20, 5
# In choices, which span -1 to 1.
_NARROW, _AT_A_BOUND = 0.01, 0.99
_NEARLY_ALWAYS = 0.98
_FEWEST_UPDATES = 100


def of_cost(ours: Evaluation) -> Iterator[Finding]:
    """The best policy lies right at its limit, so only a clear excess counts."""
    if ours.cost_limit is not None and len(ours.costs) > 1 and of_mean(np.array(ours.costs))[0] > ours.cost_limit:
        yield Finding(
            code="above_cost_limit",
            message="On fresh episodes the policy clearly breaks cost_limit, so `tfq export` will refuse it. Train "
            "with a lower limit, or with more eval_episodes.",
        )


def of_gain(ours: Evaluation, constant: Evaluation, rival: Evaluation | None) -> Iterator[Finding]:
    """Takes evaluations of the same episodes."""
    if not ours.is_stopped_as(constant):
        return
    if constant.score.keeps_limit and not earns_clearly_more(ours, constant):
        how = "clearly worse than" if earns_clearly_more(constant, ours) else "not clearly better than"
        yield Finding(
            code="no_gain",
            message=f"The policy is {how} the best constant action. Give the run more time, or let tfq choose the "
            "algorithm. If that changes nothing, check that the observation holds what the right action depends on.",
        )
    if rival and rival.score.keeps_limit and ours.is_stopped_as(rival) and earns_clearly_more(rival, ours):
        yield Finding(
            code="below_rival",
            message=f"The policy is clearly worse than {rival.name}. Give the run more time, or start from that "
            "with --init.",
        )


def of_choices(actions: ActionSpec, choices: np.ndarray) -> Iterator[Finding]:
    """Takes what the policy has chosen in play, as `[decisions, width]`."""
    if len(choices) < _FEWEST_DECISIONS:
        return
    amounts = choices[:, len(actions.sizes) :]
    rest = actions.box.resting_choice if actions.box else np.zeros(0)
    # Under a far ceiling, all sensible amounts lie in a small part of their range.
    sizes = np.append(np.ones(len(actions.sizes)), np.abs(amounts - rest).max(0).clip(0, 1))
    if (np.ptp(choices, axis=0) <= _NARROW * sizes).all():
        yield Finding(
            code="constant_action",
            message="The policy always takes the same action. That is right only if no situation calls for another. "
            "Otherwise check that the observation changes, and that other actions can pay within an episode.",
        )
    for side, sign in (("lower", -1), ("upper", 1)) if actions.is_bounded and amounts.size else ():
        # To order nothing is no extreme.
        is_extreme = (sign * amounts >= _AT_A_BOUND) & (sign * rest < 1)
        if len(stuck := np.flatnonzero(is_extreme.mean(0) >= _NEARLY_ALWAYS)):
            yield Finding(
                code="saturated_action",
                message=f"Component {stuck[0]} of the action nearly always sits at its {side} bound. If the bound is "
                "real, the reward may lack what that extreme costs. If it is not, widen it.",
            )


def of_episodes(episodes: np.ndarray, ours: Evaluation, constant: Evaluation) -> Iterator[Finding]:
    """Takes the return and the length of each training episode.

    Reaching a goal sooner also shortens episodes. But that takes skill, and no constant action ends them as soon.
    """
    if len(episodes) < _FEWEST_EPISODES or ours.success_rate:
        return
    count = max(len(episodes) // 50, _FEWEST_EPISODES // 2)
    (first_return, first_length), (last_return, last_length) = episodes[:count].mean(0), episodes[-count:].mean(0)
    has_shrunk = last_length < 0.7 * first_length and first_return < last_return < 0
    pays_no_more = last_return / last_length <= 0.9 * first_return / first_length
    if has_shrunk and pays_no_more and ours.terminated > 0.5 and constant.mean_length < 1.5 * ours.mean_length:
        yield Finding(
            code="shorter_episodes",
            message=f"The return rose only because episodes got shorter, from {first_length:.3g} steps to "
            f"{last_length:.3g}: every step costs, so ending early pays. Unless that is the aim, make an early end "
            "cost more than the steps that it saves.",
        )


def of_values(mean_value: float | None, episodes: np.ndarray, gamma: float) -> Iterator[Finding]:
    """Takes the critic's latest mean value, and the return and the length of each training episode."""
    if mean_value is None or not len(episodes):
        return
    returns, lengths = np.abs(episodes[:, 0]), episodes[:, 1]
    # A value may look beyond the time limit, as far as the discount lets it.
    most = max(returns.max(), (returns / lengths).max() * min(1 / max(1 - gamma, 1e-9), 100 * lengths.max()))
    if abs(mean_value) > 10 * most > 0:
        yield Finding(
            code="diverging_values",
            message=f"The learned values have run away to {mean_value:.3g}, where the rewards allow about {most:.3g}. "
            "Try layer_norm=true, a lower gamma or a lower learning_rate.",
        )


def of_time(updates: int) -> Iterator[Finding]:
    """Takes the updates that a run had made when its time ran out. So few leave no curve that could still be rising."""
    if updates < _FEWEST_UPDATES:
        yield Finding(
            code="barely_trained",
            message=f"The time ran out after only {updates} updates. Give the run more --time, or a machine that is "
            "less busy.",
        )


def of_curve(scores: Sequence[float], floor: float) -> Iterator[Finding]:
    """Takes the evaluations in their order, and the return of the best constant action."""
    if len(scores) < _FEWEST_EVALUATIONS:
        return
    late = max(2, len(scores) // 4)
    before, now = max(scores[:-late]), scores[-1]
    if now >= max(scores[-late:]) and now - before > 0.15 * (now - min(floor, scores[0])):
        yield Finding(
            code="still_rising",
            message=f"The return was still rising at the end, from {before:.6g} to {now:.6g} in the last quarter. "
            "More --time or more --steps should give a better policy.",
        )
