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
from tfq.evaluation.info_metrics import InfoTally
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


class Moment(NamedTuple):
    """An observation, and what the step that led to it gave."""

    step: int
    observation: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


def moments(
    act: Callable[[Observation], Any], player: CheckedEnv, seed: int, cap: int | None, name: str
) -> Iterator[Moment]:
    """Yields one episode, from its reset to its final observation."""
    step, action = 0, None
    while True:
        try:
            moment = Moment(step, *(player.step(action) if step else player.reset(seed)))
            player.spec.observations.require_finite(moment.observation)
        except Exception as error:
            raise blamed(error, f"step {step} of {name}") from error.__cause__
        yield moment
        if moment.terminated or moment.truncated or step == cap:
            return
        action, step = act(moment.observation), step + 1


def play(
    actor: Actor,
    player: CheckedEnv,
    seeds: Sequence[int],
    max_steps: int | None = None,
    each_step: Callable[[Moment], None] | None = None,
    tally: InfoTally | None = None,
    each_decision: Callable[[Decision], None] | None = None,
    budget: Budget | None = None,
    needs_costs: bool = True,
) -> Evaluation:
    """Plays one episode after another. Taking the first to finish among several environments would favour short ones.

    With a `budget`, it adds up each episode's cost. A step without one is an error, unless `needs_costs` is false.
    """

    def act(observation: Observation) -> Any:
        decision = actor.decide(observation, player.raw_observation, player.turn)
        if each_decision:
            each_decision(decision)
        return decision.actions[0]

    cap = max_steps or default_cap(player)
    tally = tally or InfoTally()
    returns, costs, lengths, successes, endings = list[float](), [], [], [], list[Ending]()
    for seed in seeds:
        actor.reset()
        total = cost = 0.0
        for moment in moments(act, player, seed, cap, f"evaluation episode {len(returns) + 1}"):
            total += moment.reward
            if each_step:
                each_step(moment)
            if moment.step:
                tally.add(moment.info)
                if budget:
                    cost += _cost_in(moment.info, budget, needs_costs)
        tally.end_episode()
        endings.append("terminated" if moment.terminated else "truncated" if moment.truncated else "stopped")
        returns.append(total)
        costs.append(cost)
        lengths.append(moment.step)
        successes += [success] if math.isfinite(success := success_in(moment.info)) else []
    success_rate = float(np.mean(successes)) if successes else None
    result = Evaluation(returns, lengths, endings, success_rate, info=tally.means)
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


def default_cap(player: CheckedEnv) -> int | None:
    if player.spec.agents:
        return DEFAULT_CAP * player.spec.agents
    if has_time_limit(player.env):
        return None
    return atari.MAX_GAME_STEPS if hasattr(player.env.unwrapped, "ale") else DEFAULT_CAP
