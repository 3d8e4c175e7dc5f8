"""`tfq.evaluate`: a policy's score, beside a rival's, from playing or from a log."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

from tfq.config.scenarios import Scenario, ScenarioGrid, read_scenarios
from tfq.config.settings import Budget
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.envs.turns import open_turn_based
from tfq.evaluation.binding import bind, bind_rival
from tfq.evaluation.episodes import TimeStep, episode_seeds, play, warn_of_cap
from tfq.evaluation.info_metrics import InfoMetrics, info_arguments, require_numbers
from tfq.evaluation.ope.estimate import Estimate, EvaluationData, analyse, require_data_for
from tfq.evaluation.report.names import GivenNames, Names
from tfq.evaluation.report.trace import PolicyTrace
from tfq.evaluation.results import Evaluation
from tfq.evaluation.video import Video
from tfq.policies.environments import with_lists
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import Source, opened
from tfq.runs.environments import recipe_for, stored_name
from tfq.utils.arguments import Count, Seed, checked, path_of
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)

FEWEST_PAIRED_EPISODES = 2


@overload
def evaluate(policy: Source, env: EnvSource | None = ..., *, data: None = ..., **options: Any) -> Evaluation: ...
@overload
def evaluate(policy: Source, env: EnvSource | None = ..., *, data: Any, **options: Any) -> Estimate: ...
@checked  # type: ignore[misc]
def evaluate(
    policy: Source,
    env: EnvSource | None = None,
    *,
    episodes: Count | None = None,
    seed: Seed = 0,
    stochastic: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    max_steps: Count | None = None,
    render: bool = False,
    video: str | Path | None = None,
    timeout: float = 10.0,
    against: Source | None = None,
    scenarios: ScenarioGrid | None = None,
    info: str | Sequence[str] = (),
    report: str | Path | None = None,
    input_names: str | Sequence[str] = (),
    action_names: str | Sequence[str] = (),
    data: Any = None,
    columns: Any = None,
    outcomes: Any = None,
    missing_reward: float | None = None,
    gamma: float | None = None,
    choose_from: str | None = None,
    max_items: int | None = None,
) -> Evaluation | Estimate:
    """Scores a policy on episodes that training has never seen, or estimates its score from a log.

    Args:
        policy: A loaded policy, or any source of `load`.
        env: The environment to play. By default, it is the one that the policy was trained on. With `data`, it only
            gives the spaces.
        episodes: How many episodes to play. By default, it is 10.
        seed: Chooses the episodes.
        stochastic: Whether to sample actions instead of taking the best.
        env_kwargs: Arguments for the environment, on top of those that it was trained with.
        wrappers: Wrappers for the environment, in place of those that it was trained with.
        max_steps: Stops an episode at this step. By default, it is 10,000 where the environment has no time limit.
        render: Whether to show the episodes in a window.
        video: An `.mp4` or `.gif` file to record the episodes in.
        timeout: The seconds to wait for a served policy's answer.
        against: A rival that plays the same episodes, which is any source of `load`. With `data`, it may be
            `"logged"`, the policy behind the log.
        scenarios: A grid of scenarios to play as well, as a dict or a YAML file. It maps `env_kwargs.NAME`,
            `observation_noise`, `action_delay` or `randomize` to a list of values.
        info: Numbers from the environment's `info` to report, each as `KEY`, or as `KEY:last`, `KEY:sum`, `KEY:mean`
            or `KEY:max`.
        report: An `.html` file for a page that shows what the policy does, from playing or from `data`.
        input_names: What the report calls the numbers of the observation, in their order.
        action_names: What the report calls the options of a Discrete action, or the components of any other.
        data: A log to estimate the score from, by off-policy evaluation. Nothing is played then.
        columns: What the columns of `data` mean, as a dict or a YAML file.
        outcomes: A table of id and reward, for a decision log.
        missing_reward: The reward of a logged decision that has no outcome.
        gamma: The discount of an estimate. By default, it is 1.
        choose_from: The list in the observation that the action indexes, for a rule. A model knows its own.
        max_items: The most items in a list, for a rule. A model knows its own.

    Returns:
        An `Evaluation`, or with `data` an `Estimate`.
    """
    count = episodes or 10
    kwargs = env_kwargs or {}
    info = info_arguments(info)
    grid = read_scenarios(scenarios)
    evidence = EvaluationData.of(data, columns, outcomes, gamma, missing_reward)
    require_data_for(against, evidence)
    if evidence:
        playing: dict[str, Any] = {"episodes": episodes, "max_steps": max_steps, "render": render, "video": video}
        playing |= {"choose_from": choose_from, "max_items": max_items, "info": info, "seed": seed, "scenarios": grid}
        playing |= {"env_kwargs": kwargs, "wrappers": wrappers} if env is None else {}
        if name := next(filter(playing.get, playing), None):
            raise UsageError(f"With --data nothing is played, so it cannot be combined with {name}.")
    elif against is not None and count < FEWEST_PAIRED_EPISODES:
        raise UsageError(f"A difference has no interval on fewer than {FEWEST_PAIRED_EPISODES} episodes.")
    if render and video:
        raise UsageError("An environment has one render mode at a time. Choose render or video.")
    page = None if report is None else _page_path(report)
    names = GivenNames.of(input_names, action_names)
    if any(names) and not page:
        raise UsageError("--input-names and --action-names only serve --report. Add that, or leave them out.")

    with ExitStack() as stack:
        recording = stack.enter_context(closing(Video(Path(video)))) if video else None
        loaded = stack.enter_context(opened(policy, timeout))
        loaded.backend.signature(stochastic)
        if evidence:
            spaces = None if env is None else EnvRecipe(env, kwargs, wrappers or ())
            analysis = analyse(loaded, evidence, spaces, stochastic, against, timeout)
            if page:
                from tfq.evaluation.report.log_page import write_log_page

                write_log_page(page, analysis, loaded, names, evidence.columns or {})
            return analysis.estimate
        rival = None if against is None else stack.enter_context(opened(against, timeout))
        # A rule has no environment of its own, but its rival may.
        takes_rivals_env = not loaded.description and loaded.env is None and env is None
        recipe = recipe_for(
            *((rival, against) if rival and takes_rivals_env else (loaded, policy)), env, kwargs, wrappers
        )
        recipe = with_lists(recipe, choose_from, max_items, loaded, rival)
        seeds = episode_seeds(seed, Stream.EVALUATION, count)
        evaluator = _Evaluator(recipe, seeds, seed, max_steps, info, names if page else None, _budget_of(loaded))
        result = evaluator.play(loaded, stochastic, render, recording)
        if rival:
            result = replace(result, against=evaluator.play(rival, is_rival=True))
        result = replace(result, scenarios=[evaluator.play_in(each, loaded, stochastic, rival) for each in grid])
        require_numbers(evaluator.all_metrics, count)
        if page:
            from tfq.evaluation.report.page import write_page

            write_page(page, result, evaluator.traces, stochastic, evaluator.is_team, evaluator.play_aside)
    return result


def _budget_of(policy: InferencePolicy) -> Budget | None:
    scores = policy.description.scores if policy.description else {}
    return Budget(scores.get("cost_key", "cost"), scores["cost_limit"]) if "cost_limit" in scores else None


def _page_path(report: Any) -> Path:
    """Returns it as an absolute path, since an environment may change the working folder."""
    path = path_of(report, "report")
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"--report must be a file that ends in .html, not {str(path)!r}.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {nearest} is no folder that may be written to.")
    return path.absolute()


@dataclass
class _Evaluator:
    """Plays the same episodes with each policy, in a new environment for each."""

    recipe: EnvRecipe
    seeds: list[int]
    acting_seed: int
    cap: int | None
    info: list[str]
    report_names: GivenNames | None  # only a report needs traces
    budget: Budget | None
    is_team: bool = False
    all_metrics: list[InfoMetrics] = field(default_factory=list)
    traces: list[PolicyTrace] = field(default_factory=list)

    def play_aside(self, policy: InferencePolicy) -> Evaluation:
        """Plays a policy that leaves no trace and no numbers from `info`."""
        return replace(self, info=[], report_names=None, all_metrics=[]).play(policy, is_rival=True)

    def play_in(
        self, scenario: Scenario, policy: InferencePolicy, stochastic: bool, rival: InferencePolicy | None
    ) -> Evaluation:
        """Plays the policy and any rival in a scenario, which leaves no trace."""
        there = replace(self, recipe=scenario.applied_to(self.recipe), report_names=None)
        with scenario.named_in_errors():
            result = there.play(policy, stochastic)
            against = there.play(rival, is_rival=True) if rival else None
        return replace(result, against=against, settings=scenario.settings)

    def play(
        self,
        policy: InferencePolicy,
        stochastic: bool = False,
        render: bool = False,
        video: Video | None = None,
        is_rival: bool = False,
    ) -> Evaluation:
        recipe = self.recipe
        metrics = InfoMetrics(self.info)
        if render or video:
            recipe = replace(recipe, kwargs={**recipe.kwargs, "render_mode": "human" if render else "rgb_array"})
        with closing(open_turn_based(recipe, watches=True)) as env:
            for hazard in () if is_rival or self.all_metrics else env.hazards:
                log.warning(hazard)
            self.is_team = bool(env.spec.agents)
            if is_rival:
                actor = bind_rival(policy, env, recipe, self.acting_seed)
            else:
                actor = bind(policy, env, stochastic, self.acting_seed)
            trace = None
            if self.report_names:
                trace = PolicyTrace(actor, Names.of(env.spec, self.report_names), self.traces[0] if is_rival else None)

            def each_step(time_step: TimeStep) -> None:
                if trace:
                    trace.see(time_step)
                if video and (env.turn is None or env.turn.opens_step):
                    with env.surroundings:
                        video.add(env.env)

            result = play(
                actor,
                env,
                self.seeds,
                self.cap,
                metrics=metrics,
                # A window should show one episode after another too.
                each_step=each_step if trace or video or render else None,
                each_decision=trace.note if trace else None,
                budget=self.budget,
                # Another environment may have no costs.
                needs_costs=False,
            )
        warn_of_cap(result, "--max-steps")
        self.all_metrics.append(metrics)
        if trace:
            self.traces.append(trace)
        return replace(result, env=stored_name(recipe.env), env_kwargs=self.recipe.kwargs, name=policy.name)
