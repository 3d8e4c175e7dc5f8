"""Playing whole episodes to score a policy."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfq.config.settings import Budget
from tfq.envs import atari
from tfq.envs.checked_env import CheckedEnv, blamed
from tfq.envs.episodes import info_number, success_in
from tfq.envs.factory import has_time_limit
from tfq.evaluation.info_metrics import InfoMetrics
from tfq.evaluation.results import Ending, Evaluation
from tfq.policies.actor import Actor
from tfq.policies.backends.base import Decision
from tfq.spaces.observations import Observation
from tfq.utils.errors import RunError, UsageError
from tfq.utils.seeding import Stream, episode_seed, generator

log = logging.getLogger(__name__)


DEFAULT_CAP = 10_000
MOST_EPISODES = 1_000_000


def episode_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    if count > MOST_EPISODES:
        raise UsageError(f"episodes is {count:,}, and the limit is {MOST_EPISODES:,}.")
    random = generator(seed, stream)
    return [episode_seed(random, stream) for _ in range(count)]


class TimeStep(NamedTuple):
    """An observation, and what the step that led to it gave."""

    step: int
    observation: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


def time_steps(
    act: Callable[[Observation], Any], env: CheckedEnv, seed: int, cap: int | None, name: str
) -> Iterator[TimeStep]:
    """Yields one episode, from its reset to its final observation."""
    step, action = 0, None
    while True:
        try:
            time_step = TimeStep(step, *(env.step(action) if step else env.reset(seed)))
            env.spec.observations.require_finite(time_step.observation)
        except Exception as error:
            raise blamed(error, f"step {step} of {name}") from error.__cause__
        yield time_step
        if time_step.terminated or time_step.truncated or step == cap:
            return
        action, step = act(time_step.observation), step + 1


def play(
    actor: Actor,
    env: CheckedEnv,
    seeds: Sequence[int],
    max_steps: int | None = None,
    each_step: Callable[[TimeStep], None] | None = None,
    metrics: InfoMetrics | None = None,
    each_decision: Callable[[Decision], None] | None = None,
    budget: Budget | None = None,
    needs_costs: bool = True,
) -> Evaluation:
    """Plays one episode after another. Taking the first to finish among several environments would favour short ones.

    With a `budget`, it adds up each episode's cost. A step without one is an error, unless `needs_costs` is false.
    """

    def act(observation: Observation) -> Any:
        decision = actor.decide(observation, env.raw_observation, env.turn)
        if each_decision:
            each_decision(decision)
        return decision.actions[0]

    cap = max_steps or default_cap(env)
    metrics = metrics or InfoMetrics()
    returns, costs, lengths, successes, endings = list[float](), [], [], [], list[Ending]()
    for seed in seeds:
        actor.reset()
        total = cost = 0.0
        for time_step in time_steps(act, env, seed, cap, f"evaluation episode {len(returns) + 1}"):
            total += time_step.reward
            if each_step:
                each_step(time_step)
            if time_step.step:
                metrics.add(time_step.info)
                if budget:
                    cost += _cost_in(time_step.info, budget, needs_costs)
        metrics.end_episode()
        endings.append("terminated" if time_step.terminated else "truncated" if time_step.truncated else "stopped")
        returns.append(total)
        costs.append(cost)
        lengths.append(time_step.step)
        successes += [success] if math.isfinite(success := success_in(time_step.info)) else []
    success_rate = float(np.mean(successes)) if successes else None
    result = Evaluation(returns, lengths, endings, success_rate, info=metrics.means)
    if budget and all(map(math.isfinite, costs)):
        return replace(result, costs=costs, cost_limit=budget.limit)
    return result


def _cost_in(info: Mapping[str, Any], budget: Budget, is_needed: bool) -> float:
    cost = info_number(info, budget.key)
    if is_needed and not math.isfinite(cost):
        raise RunError(budget.lack)
    return cost


class HasEpisodes(Protocol):
    @property
    def capped(self) -> int: ...

    @property
    def lengths(self) -> list[int]: ...


def warn_of_cap(result: HasEpisodes, option: str) -> None:
    if result.capped:
        log.warning(
            f"{result.capped} of {len(result.lengths)} evaluation episodes had not ended after {max(result.lengths):,} "
            f"steps, and were stopped there. Give the environment a time limit, or move the cap with {option}."
        )


def default_cap(env: CheckedEnv) -> int | None:
    if env.spec.agents:
        return DEFAULT_CAP * env.spec.agents
    if has_time_limit(env.env):
        return None
    return atari.MAX_GAME_STEPS if hasattr(env.env.unwrapped, "ale") else DEFAULT_CAP
