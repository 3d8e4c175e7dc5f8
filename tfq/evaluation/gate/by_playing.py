"""The gate by playing. The policy and each rival play the same fresh episodes."""

import logging
from contextlib import closing
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tfq.config.settings import Budget
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import open_turn_based
from tfq.evaluation.binding import bind, bind_rival
from tfq.evaluation.episodes import Spending, play, warn_of_cap
from tfq.evaluation.gate.requirements import FLOAT_MODEL, Bar, refusal, require_gain, require_no_loss, said
from tfq.evaluation.results import Evaluation, endings_of, unevenly_stopped
from tfq.policies.backends.baseline import CONSTANT, ConstantBackend
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import opened
from tfq.runs.environments import played_on
from tfq.utils.errors import TfqError
from tfq.utils.statistics import of_mean

log = logging.getLogger(__name__)

# A constant action is mostly far behind, and may never end an episode, so it first plays only a few.
_FIRST_EPISODES = 10


class _Played(NamedTuple):
    name: str
    result: Evaluation
    costs: list[float]


class _Episodes(NamedTuple):
    recipe: EnvRecipe
    seeds: list[int]
    cap: int | None
    budget: Budget | None

    def play(self, source: Any, is_rival: bool = True) -> _Played:
        spending = self.budget and Spending(self.budget)
        with opened(source) as policy, closing(open_turn_based(self.recipe)) as player:
            actor = bind_rival(policy, player, self.recipe) if is_rival else bind(policy, player)
            result = play(actor, player, self.seeds, self.cap, each_step=spending.see if spending else None)
            return _Played(policy.name, result, spending.totals if spending else [])


def by_playing(
    bar: Bar,
    recipe: EnvRecipe,
    seeds: list[int],
    cap: int | None,
    policy: InferencePolicy,
    unquantized: InferencePolicy | None,
) -> None:
    episodes = _Episodes(recipe, seeds, cap, bar.budget)
    _, ours, costs = episodes.play(policy, is_rival=False)
    warn_of_cap(ours, "eval_max_steps")
    played = f"{len(seeds)} fresh episodes of {played_on(recipe.env, recipe.kwargs)}"
    lengths = f"{endings_of(ours)}, after {ours.mean_length:.6g} steps on average"
    bar.require_return(
        ours.mean_return, f"The exported policy's mean return over {played} is {ours.mean_return:.6g} ({lengths})"
    )
    if bar.budget:
        _require_budget(bar.budget, costs)
    if unquantized:
        _require_no_loss(ours, episodes.play(unquantized, is_rival=False)._replace(name=FLOAT_MODEL), None)
    if bar.beat is not None:
        name, theirs, _ = episodes.play(bar.beat)
        if not ours.is_stopped_as(theirs):
            raise refusal(f"These episodes cannot tell it from {name}", f" {unevenly_stopped(ours, theirs)}")
        gains = np.subtract(ours.returns, theirs.returns)
        require_gain(name, gains.mean(), of_mean(gains))
    if bar.judges_return:
        _guard(bar, episodes, ours)


def _guard(bar: Bar, episodes: _Episodes, ours: Evaluation) -> None:
    if incumbent := bar.incumbent:
        try:
            theirs = episodes.play(incumbent)
        except TfqError as error:
            log.warning(f"It was not compared with {incumbent}, the version that it replaces. {error}")
        else:
            _require_no_loss(ours, theirs._replace(name=f"the version that it replaces ({incumbent})"), bar.budget)
    if bar.beat != CONSTANT:
        constant = InferencePolicy(ConstantBackend())
        theirs = episodes._replace(seeds=episodes.seeds[:_FIRST_EPISODES]).play(constant)
        gains = np.subtract(ours.returns[:_FIRST_EPISODES], theirs.result.returns)
        if len(episodes.seeds) > _FIRST_EPISODES and not of_mean(gains)[0] > gains.mean() / 2 > 0:
            theirs = episodes.play(constant)
        _require_no_loss(ours, theirs, bar.budget)


def _require_no_loss(ours: Evaluation, rival: _Played, budget: Budget | None) -> None:
    """An episode that tfq has stopped counts here as it stands, since this can only refuse."""
    if budget and fmean(rival.costs) > budget.limit:
        log.info(f"It need not match {rival.name}, whose mean cost of {fmean(rival.costs):.6g} breaks cost_limit.")
    elif len(rival.result.returns) > 1:
        gains = np.subtract(ours.returns[: len(rival.result.returns)], rival.result.returns)
        require_no_loss(rival.name, gains.mean(), of_mean(gains), fmean(map(abs, ours.returns)))


def _require_budget(budget: Budget, costs: list[float]) -> None:
    """The best policy lies at the limit, so an excess counts only if chance cannot explain it."""
    mean, interval, limit = fmean(costs), of_mean(np.array(costs)), budget.limit
    sentence = f"Its mean cost is {said(mean, interval)}"
    if mean <= limit:
        log.info(f"{sentence}, within cost_limit={limit:g}.")
    elif interval[0] <= limit:
        log.warning(f"{sentence}, above cost_limit={limit:g}, though within chance. More --episodes would tell.")
    else:
        raise refusal(f"{sentence}, above cost_limit={limit:g}")
