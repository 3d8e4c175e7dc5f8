"""The gate by playing. The policy and each rival play the same fresh episodes."""

import logging
from contextlib import chdir, closing
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tfq.config.settings import Budget
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import open_turn_based
from tfq.evaluation.binding import bind, bind_rival
from tfq.evaluation.episodes import play, warn_of_cap
from tfq.evaluation.gate.requirements import (
    FLOAT_MODEL,
    Requirements,
    format_estimate,
    refusal,
    require_gain,
    require_no_loss,
)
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


class _Episodes(NamedTuple):
    recipe: EnvRecipe
    seeds: list[int]
    cap: int | None
    budget: Budget | None

    def play(self, source: Any, is_rival: bool = True) -> Evaluation:
        # A step may change the working folder, which the next copy of the environment must not inherit.
        with chdir("."), opened(source) as policy, closing(open_turn_based(self.recipe)) as env:
            actor = bind_rival(policy, env, self.recipe) if is_rival else bind(policy, env)
            return replace(play(actor, env, self.seeds, self.cap, budget=self.budget), name=policy.name)


def by_playing(
    required: Requirements,
    recipe: EnvRecipe,
    seeds: list[int],
    cap: int | None,
    policy: InferencePolicy,
    unquantized: InferencePolicy | None,
) -> None:
    episodes = _Episodes(recipe, seeds, cap, required.budget)
    ours = episodes.play(policy, is_rival=False)
    warn_of_cap(ours, "eval_max_steps")
    played = f"{len(seeds)} fresh episodes of {played_on(recipe.env, recipe.kwargs)}"
    lengths = f"{endings_of(ours)}, after {ours.mean_length:.6g} steps on average"
    required.require_return(
        ours.mean_return, f"The exported policy's mean return over {played} is {ours.mean_return:.6g} ({lengths})"
    )
    if required.budget:
        _require_limit_kept(ours)
    if unquantized:
        _require_no_loss(ours, episodes.play(unquantized, is_rival=False), FLOAT_MODEL)
    if required.beat is not None:
        theirs = episodes.play(required.beat)
        if not ours.is_stopped_as(theirs):
            raise refusal(f"These episodes cannot tell it from {theirs.name}", f" {unevenly_stopped(ours, theirs)}")
        gains = np.subtract(ours.returns, theirs.returns)
        require_gain(theirs.name, gains.mean(), of_mean(gains))
    if required.judges_return:
        _require_no_regression(required, episodes, ours)


def _require_no_regression(required: Requirements, episodes: _Episodes, ours: Evaluation) -> None:
    if incumbent := required.incumbent:
        try:
            theirs = episodes.play(incumbent)
        except TfqError as error:
            log.warning(f"It was not compared with {incumbent}, the version that it replaces. {error}")
        else:
            _hold_against(ours, theirs, f"the version that it replaces ({incumbent})")
    if required.beat != CONSTANT:
        constant = InferencePolicy(ConstantBackend())
        theirs = episodes._replace(seeds=episodes.seeds[:_FIRST_EPISODES]).play(constant)
        gains = np.subtract(ours.returns[:_FIRST_EPISODES], theirs.returns)
        if len(episodes.seeds) > _FIRST_EPISODES and not of_mean(gains)[0] > gains.mean() / 2 > 0:
            theirs = episodes.play(constant)
        _hold_against(ours, theirs, theirs.name)


def _hold_against(ours: Evaluation, rival: Evaluation, name: str) -> None:
    """By the order of scores, a rival that breaks the limit is worse whatever its return."""
    if rival.score.keeps_limit:
        _require_no_loss(ours, rival, name)
    else:
        log.info(f"It need not match {name}, whose mean cost of {rival.mean_cost:.6g} breaks cost_limit.")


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
