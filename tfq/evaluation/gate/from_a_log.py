"""The gate by off-policy evaluation. What a log leaves open counts against the policy."""

import logging
from contextlib import ExitStack
from functools import partial

from tfq.envs.factory import EnvRecipe
from tfq.evaluation.gate.requirements import (
    FLOAT_MODEL,
    Requirements,
    not_compared,
    refusal,
    require_gain,
    require_no_loss,
)
from tfq.evaluation.ope.estimate import EvaluationData, is_logged, spaces_for
from tfq.evaluation.ope.estimator import Difference, Estimator
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import opened
from tfq.utils.errors import TfqError

log = logging.getLogger(__name__)


def from_a_log(
    required: Requirements,
    evidence: EvaluationData,
    env: EnvRecipe | None,
    policy: InferencePolicy,
    unquantized: InferencePolicy | None,
) -> None:
    with ExitStack() as stack:
        rival = (
            None if required.beat is None or is_logged(required.beat) else stack.enter_context(opened(required.beat))
        )
        spaces = spaces_for(env, [policy, *filter(None, [rival])])
        data = evidence.read(spaces, rival)
        for remark in data.remarks:
            log.warning(remark)
        against = partial(Estimator, data, spaces, evidence.gamma, policy, False)
        if unquantized:
            pair = against((FLOAT_MODEL, unquantized))
            _require_no_loss(pair, pair.against_rival())
        if not required.judges_return:
            return
        estimator = against((rival.name, rival) if rival else None)
        _require_met(required, estimator, estimator.against_rival() if rival else estimator.against_logged(), evidence)
    if incumbent := required.incumbent:
        try:
            with opened(incumbent) as serving:
                pair = against((f"the version that it replaces ({incumbent})", serving))
                difference = pair.against_rival()
        except TfqError as error:
            remedy = (
                "If that version is damaged, restore it from a copy. If it observes other columns, give --columns the "
                "inputs of both policies."
            )
            raise not_compared(incumbent, error, remedy) from error
        if difference.doubts:
            raise not_compared(incumbent, "\n  ".join(difference.doubts), "Give a log that can judge both.")
        _require_no_loss(pair, difference)
    alone = against(None) if rival else estimator
    _require_no_loss(alone, alone.against_constant()[1])


def _require_met(
    required: Requirements, estimator: Estimator, difference: Difference, evidence: EvaluationData
) -> None:
    missing = estimator.holdout.missing
    doubts = difference.doubts or [missing.doubt] * (required.beat is not None and difference.is_open)
    if doubts:
        raise refusal(f"The estimate from {evidence.data} is not trusted", "".join(f"\n  {each}" for each in doubts))
    for note in (*estimator.holdout.notes, *estimator.estimates.notes):
        log.info(note)
    value, (low, high) = estimator.value, estimator.value.ci95
    # With the estimate itself, a log that says little would pass half the time.
    required.require_return(
        low,
        f"The exported policy's estimated return is {value.estimate:.6g}: at most {high:.6g}, and at least {low:.6g}",
    )
    if required.beat is not None:
        require_gain(difference.rival.name, difference.estimate, difference.ci95)


def _require_no_loss(estimator: Estimator, difference: Difference) -> None:
    if difference.doubts:
        log.warning(f"This log cannot compare it with {difference.rival.name}. {difference.doubts[0]}")
        return
    missing, worst = estimator.holdout.missing, difference.at_worst
    details = f" {missing.doubt}" if difference.ci95[1] >= 0 else ""
    require_no_loss(difference.rival.name, worst.estimate, worst.ci95, estimator.value.estimate, details)
