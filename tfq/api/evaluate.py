"""`tfq.evaluate`: a policy's score, beside a rival's, from playing or from a log."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, overload

from tfq.config.settings import Budget
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.envs.turns import open_turn_based
from tfq.evaluation.binding import bind, bind_rival
from tfq.evaluation.episodes import Moment, Spending, episode_seeds, play, warn_of_cap
from tfq.evaluation.info_metrics import InfoTally, info_arguments, require_numbers
from tfq.evaluation.ope.estimate import Estimate, EvaluationData, estimate, require_data_for
from tfq.evaluation.report.trace import Watched
from tfq.evaluation.results import Evaluation
from tfq.evaluation.video import Video
from tfq.policies.environments import with_lists
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import Source, opened
from tfq.runs.environments import recipe_for, stored_name
from tfq.utils.arguments import path_of
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)

FEWEST_PAIRED_EPISODES = 2


@overload
def evaluate(policy: Source, env: EnvSource | None = ..., *, data: None = ..., **options: Any) -> Evaluation: ...
@overload
def evaluate(policy: Source, env: EnvSource | None = ..., *, data: Any, **options: Any) -> Estimate: ...
def evaluate(  # type: ignore[misc]
    policy: Source,
    env: EnvSource | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    stochastic: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    max_steps: int | None = None,
    render: bool = False,
    video: str | Path | None = None,
    timeout: float = 10.0,
    against: Source | None = None,
    info: str | Sequence[str] = (),
    report: str | Path | None = None,
    data: Any = None,
    columns: Any = None,
    outcomes: Any = None,
    missing_reward: float | None = None,
    gamma: float | None = None,
    choose_from: str | None = None,
    max_items: int | None = None,
) -> Evaluation | Estimate:
    """Scores a loaded policy, or any source of `tfq.load`, on `episodes` (10) that training has never seen.

    Without `env`, it plays the environment that the policy was trained on. `against` plays the same episodes. With
    `data`, nothing is played: the score is estimated from that log.
    """
    count, kwargs, info = 10 if episodes is None else episodes, env_kwargs or {}, info_arguments(info)
    if count < 1 or seed < 0 or (max_steps is not None and max_steps < 1):
        raise UsageError("episodes and max_steps must be at least 1, and seed at least 0.")
    evidence = EvaluationData.of(data, columns, outcomes, gamma, missing_reward)
    require_data_for(against, evidence)
    if evidence:
        playing: dict[str, Any] = {"episodes": episodes, "max_steps": max_steps, "render": render, "video": video}
        playing |= {"choose_from": choose_from, "max_items": max_items, "info": info, "report": report, "seed": seed}
        playing |= {"env_kwargs": kwargs, "wrappers": wrappers} if env is None else {}
        for name in filter(playing.get, playing):
            raise UsageError(f"With --data nothing is played, so it cannot be combined with {name}.")
    elif against is not None and count < FEWEST_PAIRED_EPISODES:
        raise UsageError(f"A difference has no interval on fewer than {FEWEST_PAIRED_EPISODES} episodes.")
    if render and video:
        raise UsageError("An environment has one render mode at a time. Choose render or video.")
    page = None if report is None else _page_path(report)

    with ExitStack() as stack:
        recording = stack.enter_context(closing(Video(Path(video)))) if video else None
        loaded = stack.enter_context(opened(policy, timeout))
        loaded.backend.signature(stochastic)
        if evidence:
            spaces = None if env is None else EnvRecipe(env, kwargs, wrappers or ())
            return estimate(loaded, evidence, spaces, stochastic, against, timeout)
        rival = None if against is None else stack.enter_context(opened(against, timeout))
        # A rule has no environment of its own, but its rival may.
        is_homeless = not loaded.description and loaded.env is None and env is None
        recipe = recipe_for(*((rival, against) if rival and is_homeless else (loaded, policy)), env, kwargs, wrappers)
        recipe = with_lists(recipe, choose_from, max_items, loaded, rival)
        seeds = episode_seeds(seed, Stream.EVALUATION, count)
        table = _Table(recipe, seeds, seed, max_steps, info, bool(page), _budget_of(loaded))
        result = table.play(loaded, stochastic, render, recording)
        if rival:
            result = replace(result, against=table.play(rival, is_rival=True))
        require_numbers(table.tallies, count)
        if page:
            from tfq.evaluation.report.page import write_page

            write_page(page, result, table.watched, stochastic, table.is_team)
    return result


def _budget_of(policy: InferencePolicy) -> Budget | None:
    scores = policy.description.scores if policy.description else {}
    return Budget(scores.get("cost_key", "cost"), scores["cost_limit"]) if "cost_limit" in scores else None


def _page_path(report: Any) -> Path:
    """Absolute, since an environment may change the working folder."""
    path = path_of(report, "report")
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"--report must be a file that ends in .html, not {str(path)!r}.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {nearest} is no folder that may be written to.")
    return path.absolute()


class _Table:
    """The same episodes for each policy, in a new environment for each."""

    def __init__(
        self,
        recipe: EnvRecipe,
        seeds: list[int],
        seed: int,
        cap: int | None,
        info: list[str],
        is_watched: bool,
        budget: Budget | None,
    ) -> None:
        self._recipe, self._seeds, self._seed, self._cap = recipe, seeds, seed, cap
        self._info, self._is_watched, self.is_team = info, is_watched, False
        self._budget = budget
        self.tallies, self.watched = list[InfoTally](), list[Watched]()

    def play(
        self,
        policy: InferencePolicy,
        stochastic: bool = False,
        render: bool = False,
        video: Video | None = None,
        is_rival: bool = False,
    ) -> Evaluation:
        recipe, tally = self._recipe, InfoTally(self._info)
        if render or video:
            recipe = replace(recipe, kwargs={**recipe.kwargs, "render_mode": "human" if render else "rgb_array"})
        with closing(open_turn_based(recipe, watches=True)) as player:
            for hazard in () if is_rival else player.hazards:
                log.warning(hazard)
            self.is_team = bool(player.spec.agents)
            if is_rival:
                actor = bind_rival(policy, player, recipe, self._seed)
            else:
                actor = bind(policy, player, stochastic, self._seed)
            watched = Watched(actor, is_detailed=not is_rival) if self._is_watched else None
            # Another environment may have no costs.
            spending = self._budget and Spending(self._budget, is_strict=False)

            def each_step(moment: Moment) -> None:
                if spending:
                    spending.see(moment)
                if watched:
                    watched.see(moment)
                if video and (player.turn is None or player.turn.opens_step):
                    with player.surroundings:
                        video.add(player.env)

            result = play(actor, player, self._seeds, self._cap, each_step, tally, watched.note if watched else None)
        warn_of_cap(result, "--max-steps")
        self.tallies.append(tally)
        self.watched += [watched] if watched else []
        if self._budget and spending and math.isfinite(cost := fmean(spending.totals)):
            result = replace(result, mean_cost=cost, cost_limit=self._budget.limit)
        return replace(result, env=stored_name(recipe.env), env_kwargs=self._recipe.kwargs, name=policy.name)
