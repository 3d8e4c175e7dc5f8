"""Playing whole episodes to score a policy."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    """One episode, from its reset to its final observation."""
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
) -> Evaluation:
    """One episode after another. Taking the first to finish among several environments would favour short ones."""

    def act(observation: Observation) -> Any:
        decision = actor.decide(observation, player.raw_observation, player.turn)
        if each_decision:
            each_decision(decision)
        return decision.actions[0]

    cap, returns, tally = max_steps or default_cap(player), list[float](), tally or InfoTally()
    lengths, successes, endings = [], [], list[Ending]()
    for seed in seeds:
        actor.reset()
        total = 0.0
        for moment in moments(act, player, seed, cap, f"evaluation episode {len(returns) + 1}"):
            total += moment.reward
            if each_step:
                each_step(moment)
            if moment.step:
                tally.add(moment.info)
        tally.end_episode()
        endings.append("terminated" if moment.terminated else "truncated" if moment.truncated else "stopped")
        returns.append(total)
        lengths.append(moment.step)
        successes += [success] if math.isfinite(success := success_in(moment.info)) else []
    success_rate = float(np.mean(successes)) if successes else None
    return Evaluation(returns, lengths, endings, success_rate, info=tally.means)


class Played(Protocol):
    @property
    def capped(self) -> int: ...

    @property
    def lengths(self) -> list[int]: ...


def warn_of_cap(result: Played, option: str) -> None:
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


class Spending:
    """Where a step gives no cost, that is an error, or without `is_strict` it makes the total NaN."""

    def __init__(self, budget: Budget, is_strict: bool = True) -> None:
        self._budget, self._is_strict, self.totals = budget, is_strict, list[float]()

    def see(self, moment: Moment) -> None:
        if not moment.step:
            self.totals.append(0.0)
        elif math.isfinite(cost := info_number(moment.info, self._budget.key)) or not self._is_strict:
            self.totals[-1] += cost
        else:
            raise RunError(self._budget.lack)
