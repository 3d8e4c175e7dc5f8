"""The gate by playing. The policy and each rival play the same fresh episodes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, chdir, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from tfq.config.scenarios import Scenario
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import open_turn_based
from tfq.evaluation.best_constant import find_constant
from tfq.evaluation.binding import bind, bind_rival
from tfq.evaluation.episodes import play, warn_of_cap
from tfq.evaluation.gate.bounds import Bound
from tfq.evaluation.gate.requirements import (
    FLOAT_MODEL,
    Requirements,
    format_estimate,
    not_compared,
    refusal,
    require_gain,
    require_no_loss,
)
from tfq.evaluation.info_metrics import InfoMetrics, require_numbers
from tfq.evaluation.results import Evaluation, endings_of, unevenly_stopped
from tfq.evaluation.scenario_table import ScenarioTable
from tfq.policies.backends.baseline import ConstantBackend
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import opened
from tfq.runs.environments import played_on
from tfq.utils.errors import TfqError
from tfq.utils.statistics import of_mean

log = logging.getLogger(__name__)

# A constant action is mostly far behind, and may never end an episode, so it first plays only a few.
_FIRST_EPISODES = 10


@dataclass(frozen=True)
class _Episodes:
    """The fresh episodes of one environment, which is that of a scenario if there are any."""

    recipe: EnvRecipe
    seeds: list[int]
    cap: int | None
    required: Requirements
    all_metrics: list[InfoMetrics]  # of all scenarios, since a key may come up in only one
    scenario: Scenario | None = None

    def play(self, policy: InferencePolicy, is_rival: bool = True) -> Evaluation:
        metrics = InfoMetrics([each.key for each in self.required.bounds if each.is_from_info])
        with _opened_env(self.recipe) as env:
            actor = bind_rival(policy, env, self.recipe) if is_rival else bind(policy, env)
            result = play(actor, env, self.seeds, self.cap, metrics=metrics, budget=self.required.budget)
        self.all_metrics.append(metrics)
        return replace(result, name=policy.name)

    def paired(self, policy: InferencePolicy, rival: InferencePolicy | None) -> Evaluation:
        with self.named_in_errors():
            ours = self.play(policy, is_rival=False)
            settings = self.scenario.settings if self.scenario else {}
            return replace(ours, against=self.play(rival) if rival else None, settings=settings)

    def named_in_errors(self) -> AbstractContextManager[None]:
        return self.scenario.named_in_errors() if self.scenario else nullcontext()


@contextmanager
def _opened_env(recipe: EnvRecipe) -> Iterator[CheckedEnv]:
    # A step may change the working folder, which the next copy of the environment must not inherit.
    with chdir("."), closing(open_turn_based(recipe)) as env:
        yield env


def by_playing(
    required: Requirements,
    recipe: EnvRecipe,
    scenarios: Sequence[Scenario],
    seeds: list[int],
    cap: int | None,
    policy: InferencePolicy,
    unquantized: InferencePolicy | None,
) -> None:
    usual = _Episodes(recipe, seeds, cap, required, [])
    cells = [replace(usual, recipe=each.applied_to(recipe), scenario=each) for each in scenarios] or [usual]
    with ExitStack() as stack:
        rival = None if required.beat is None else stack.enter_context(opened(required.beat))
        constant = rival if rival and isinstance(rival.backend, ConstantBackend) else InferencePolicy(ConstantBackend())
        if scenarios and required.judges_return:
            # One action serves all scenarios, since the policy is not told which it is in either.
            with _opened_env(recipe) as env:
                find_constant(constant, env)
        results = [each.paired(policy, rival) for each in cells]
        require_numbers(usual.all_metrics, len(seeds), "--require")
        if scenarios:
            log.info(f"Every scenario has to pass. The worst comes first:\n{ScenarioTable.of(results)}")
        judged = sorted(zip(cells, results, strict=True), key=lambda pair: pair[1].score)
        incumbent = _opened_incumbent(required, stack) if required.judges_return else None
        for episodes, ours in judged:
            if episodes.scenario:
                log.info(f"In the scenario {episodes.scenario}:")
            with episodes.named_in_errors():
                _require_met(episodes, ours, unquantized)
                if incumbent:
                    _require_no_regression(episodes, ours, incumbent)
                if required.judges_return and constant is not rival:
                    _require_no_loss_to_constant(episodes, ours, constant)


def _require_met(episodes: _Episodes, ours: Evaluation, unquantized: InferencePolicy | None) -> None:
    required, recipe = episodes.required, episodes.recipe
    warn_of_cap(ours, "eval_max_steps")
    played = f"{len(episodes.seeds)} fresh episodes of {played_on(recipe.env, recipe.kwargs)}"
    lengths = f"{endings_of(ours)}, after {ours.mean_length:.6g} steps on average"
    required.require_return(
        ours.mean_return, f"The exported policy's mean return over {played} is {ours.mean_return:.6g} ({lengths})"
    )
    for bound in required.bounds:
        if not bound.is_kept_by(ours):
            raise refusal(f"{bound.finding(ours)}, which breaks {bound}")
        log.info(f"{bound.finding(ours)}, which keeps {bound}.")
    if required.budget:
        _require_limit_kept(ours)
    if unquantized:
        _require_no_loss(ours, episodes.play(unquantized, is_rival=False), FLOAT_MODEL)
    if theirs := ours.against:
        if not ours.is_stopped_as(theirs):
            raise refusal(f"These episodes cannot tell it from {theirs.name}", f" {unevenly_stopped(ours, theirs)}")
        gains = np.subtract(ours.returns, theirs.returns)
        require_gain(theirs.name, gains.mean(), of_mean(gains))


def _opened_incumbent(required: Requirements, stack: ExitStack) -> InferencePolicy | None:
    try:
        return stack.enter_context(opened(required.incumbent)) if required.incumbent else None
    except TfqError as error:
        raise not_compared(required.incumbent, error, "If that version is damaged, restore it from a copy.") from error


def _require_no_regression(episodes: _Episodes, ours: Evaluation, incumbent: InferencePolicy) -> None:
    try:
        theirs = episodes.play(incumbent)
    except TfqError as error:
        raise not_compared(incumbent.name, error, "Give an environment that both can play.") from error
    _hold_against(ours, theirs, f"the version that it replaces ({incumbent.name})", episodes.required.bounds)


def _require_no_loss_to_constant(episodes: _Episodes, ours: Evaluation, constant: InferencePolicy) -> None:
    theirs = replace(episodes, seeds=episodes.seeds[:_FIRST_EPISODES]).play(constant)
    gains = np.subtract(ours.returns[:_FIRST_EPISODES], theirs.returns)
    if len(episodes.seeds) > _FIRST_EPISODES and not of_mean(gains)[0] > gains.mean() / 2 > 0:
        theirs = episodes.play(constant)
    _hold_against(ours, theirs, theirs.name, episodes.required.bounds)


def _hold_against(ours: Evaluation, rival: Evaluation, name: str, bounds: Sequence[Bound]) -> None:
    """By the order of scores, a rival that breaks a limit is worse whatever its return."""
    if not rival.score.keeps_limit:
        log.info(f"It need not match {name}, whose mean cost of {rival.mean_cost:.6g} breaks cost_limit.")
    elif broken := [each for each in bounds if not each.is_kept_by(rival)]:
        log.info(f"It need not match {name}, which breaks {broken[0]}.")
    else:
        _require_no_loss(ours, rival, name)


def _require_no_loss(ours: Evaluation, rival: Evaluation, name: str) -> None:
    """An episode that tfq has stopped counts here as it stands, since this can only refuse."""
    if len(rival.returns) > 1:
        gains = np.subtract(ours.returns[: len(rival.returns)], rival.returns)
        require_no_loss(name, gains.mean(), of_mean(gains), fmean(map(abs, ours.returns)))


def _require_limit_kept(result: Evaluation) -> None:
    """The best policy lies at the limit, so an excess counts only if chance cannot explain it."""
    score = result.score
    interval = of_mean(np.array(result.costs))
    sentence = f"Its mean cost is {format_estimate(fmean(result.costs), interval)}"
    limit = f"cost_limit={score.cost_limit:g}"
    if score.keeps_limit:
        log.info(f"{sentence}, within {limit}.")
    elif replace(score, cost=interval[0]).keeps_limit:
        log.warning(f"{sentence}, above {limit}, though within chance. More --episodes would tell.")
    else:
        raise refusal(f"{sentence}, above {limit}")
