"""Playing whole episodes to score a policy."""

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfq.config.settings import Budget
from tfq.envs import atari
from tfq.envs.checked_env import CheckedEnv, Steps, blamed
from tfq.envs.factory import has_time_limit
from tfq.envs.infos import Infos, info_numbers, successes_in
from tfq.envs.vector.lockstep import Lockstep, locksteps
from tfq.evaluation.info_metrics import InfoMetrics
from tfq.evaluation.results import Evaluation
from tfq.policies.actor import Actor
from tfq.policies.backends.base import Decision, Model
from tfq.policies.backends.baseline import ConstantBackend
from tfq.policies.limits import FELL_BACK
from tfq.spaces.observations import Observation
from tfq.utils.errors import RunError, UsageError
from tfq.utils.seeding import Stream, episode_seed, generator

log = logging.getLogger(__name__)


DEFAULT_CAP = 10_000
MOST_EPISODES = 1_000_000
_RESULT = np.dtype(
    [("return", float), ("cost", float), ("length", int), ("terminated", bool), ("truncated", bool), ("success", float)]
)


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
    on_progress: Callable[[int], None] | None = None,
    metrics: InfoMetrics | None = None,
    *,
    each_step: Callable[[TimeStep], None] | None = None,
    each_decision: Callable[[Decision], None] | None = None,
    budget: Budget | None = None,
    needs_costs: bool = True,
) -> Evaluation:
    """Plays an episode for each seed, and many in lockstep where that gives the same episodes sooner.

    `on_progress` is told of each step of the lockstep, by the number of episodes that took it. `each_step` and
    `each_decision` follow one episode after another, so with either of them the episodes are played in that way.
    With a `budget`, it adds up each episode's cost. A step without one is an error, unless `needs_costs` is false.
    """
    metrics = metrics or InfoMetrics()
    cap = max_steps or default_cap(env)
    player = _Player(actor, env, cap, metrics, budget, needs_costs, on_progress, each_step, each_decision)
    for lockstep in locksteps(env, seeds, _takes_batches(actor, env) and not (each_step or each_decision)):
        player.play(lockstep)
    return player.result()


def _takes_batches(actor: Actor, env: CheckedEnv) -> bool:
    if actor.backend.has_hidden_state:
        return False
    if env.spec.is_batched:
        return True
    # Random draws would fall to other episodes, and a rule may remember its last step without saying so.
    return isinstance(actor.backend, Model | ConstantBackend) and not actor.samples


@dataclass
class _Player:
    """Plays one batch of episodes after another, and keeps their results in the order of their seeds."""

    actor: Actor
    env: CheckedEnv
    cap: int | None
    metrics: InfoMetrics
    budget: Budget | None
    needs_costs: bool
    on_progress: Callable[[int], None] | None
    each_step: Callable[[TimeStep], None] | None
    each_decision: Callable[[Decision], None] | None
    batches: list[np.ndarray] = field(default_factory=list)
    played: int = 0
    fallbacks: int | None = None  # of an export with limits

    def play(self, lockstep: Lockstep) -> None:
        results, rows = np.zeros(lockstep.size, _RESULT), np.arange(lockstep.size)
        returns, costs = np.zeros((2, lockstep.size))
        self.actor.reset()
        self.metrics.begin(lockstep.size)
        observation = self._checked(lockstep.reset, 0, rows)[0]
        for step in itertools.count(1):
            move = partial(lockstep.step, self._decide(observation, lockstep).actions)
            observation, rewards, terminated, truncated, infos = self._checked(move, step, rows)
            returns += rewards
            self.metrics.add(infos, rows)
            if self.budget:
                costs += _costs_in(infos, self.budget, self.needs_costs)
            if not (True in terminated or True in truncated or step == self.cap):
                continue
            # Those that go on are written again when they end.
            goes_on = ~np.logical_or(terminated, truncated) & (step != self.cap)
            columns = returns, costs, step, terminated, truncated, successes_in(infos)
            for name, column in zip(_RESULT.names or (), columns, strict=True):
                results[name][rows] = column
            if not goes_on.any():
                break
            rows, returns, costs = rows[goes_on], returns[goes_on], costs[goes_on]
            observation = {name: values[goes_on] for name, values in observation.items()}
            lockstep.keep(goes_on)
            self.actor.history.keep_rows(goes_on)
        self.metrics.end()
        self.batches.append(results)
        self.played += lockstep.size

    def _decide(self, observation: Observation, lockstep: Lockstep) -> Decision:
        if self.env.turn:
            decision = self.actor.decide(_first_row(observation), self.env.raw_observation, self.env.turn)
        else:
            decision = self.actor.decide_batch(observation, None, lockstep.raw)
        if FELL_BACK in decision.outputs:
            self.fallbacks = (self.fallbacks or 0) + int(decision.outputs[FELL_BACK].sum())
        if self.each_decision:
            self.each_decision(decision)
        return decision

    def _checked(self, move: Callable[[], Steps], step: int, rows: np.ndarray) -> Steps:
        try:
            steps = observation, rewards, terminated, truncated, infos = move()
            self.env.spec.observations.require_finite(observation)
        except Exception as error:
            first, last = rows[[0, -1]] + self.played + 1
            which = f"evaluation episode {first}" if first == last else f"one of evaluation episodes {first} to {last}"
            raise blamed(error, f"step {step} of {which}") from error.__cause__
        if self.on_progress:
            self.on_progress(len(rows))
        if self.each_step:
            self.each_step(TimeStep(step, _first_row(observation), rewards[0], terminated[0], truncated[0], infos[0]))
        return steps

    def result(self) -> Evaluation:
        results = np.concatenate(self.batches)
        endings = np.select([results["terminated"], results["truncated"]], ["terminated", "truncated"], "stopped")
        successes = results["success"][np.isfinite(results["success"])]
        rate = float(successes.mean()) if len(successes) else None
        returns, lengths = results["return"].tolist(), results["length"].tolist()
        fell_back = None if self.fallbacks is None else self.fallbacks / sum(lengths)
        result = Evaluation(returns, lengths, endings.tolist(), rate, info=self.metrics.means, fell_back=fell_back)
        if self.budget and np.isfinite(results["cost"]).all():
            return replace(result, costs=results["cost"].tolist(), cost_limit=self.budget.limit)
        return result


def _first_row(observation: Observation) -> Observation:
    return {name: rows[0, ...] for name, rows in observation.items()}


def _costs_in(infos: Infos, budget: Budget, are_needed: bool) -> np.ndarray:
    costs = info_numbers(infos, budget.key)
    if are_needed and not np.isfinite(costs).all():
        raise RunError(budget.lack)
    return costs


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
