"""The best constant action, as found by playing. A policy that does not beat it has learned nothing of use."""

import itertools
import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfq.config.settings import Budget
from tfq.envs.batched.episodes import FEW_COPIES
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.infos import info_numbers
from tfq.evaluation.episodes import default_cap, episode_seeds, play, time_steps
from tfq.evaluation.score import Score
from tfq.policies.backends.baseline import ConstantBackend, constant_action
from tfq.policies.policy import InferencePolicy
from tfq.spaces.actions import ActionSpec
from tfq.spaces.observations import MASK, Observation
from tfq.utils.seeding import Stream, episode_seed, generator
from tfq.utils.statistics import of_mean

_MOST_LISTED, _LEVELS, _DRAWN = 128, 9, 16
# Of each component's range. Each step searches around the best action of the step before.
_REFINEMENTS = (1 / 8, 1 / 32)
_STEPS, _FEWEST_EPISODES, _SHORTEST_EPISODE, _FEWEST_TO_TELL = 60_000, 30, 10, 16
_FOR_A_FAILURE = -1e38


def diagonal(actions: ActionSpec, levels: int) -> np.ndarray:
    """Returns points from all components at their lowest to all at their highest."""
    return np.linspace(0, 1, levels)[:, None].repeat(actions.width, 1)


def find_constant(policy: InferencePolicy, env: CheckedEnv, steps: int = _STEPS, budget: Budget | None = None) -> None:
    """Gives `constant` the best action of the first environment that it is to play. Others need nothing."""
    if isinstance(policy.backend, ConstantBackend) and policy.backend.choice is None:
        policy.backend.settle_on(search_by_playing(env, steps, budget=budget), env.spec.actions)


def search_by_playing(
    env: CheckedEnv,
    steps: int = _STEPS,
    cap: int | None = None,
    deadline: float = math.inf,
    budget: Budget | None = None,
) -> np.ndarray:
    """Returns the best choice. Its episodes are of the kind that chooses a policy, so no score is played on them.

    It plays about `steps` steps, or fewer to end by the monotonic `deadline`. One that keeps the `budget` comes first.
    """
    actions, random = env.spec.actions, generator(0, Stream.SELECTION, 1)
    steps = min(steps, _STEPS, _steps_until(deadline, env))
    longest = max(steps // _FEWEST_EPISODES, _SHORTEST_EPISODE)
    race = partial(_race, env, random, min(cap or default_cap(env) or longest, longest), budget)
    if actions.is_discrete and math.prod(actions.sizes) <= min(_MOST_LISTED, max(steps // _SHORTEST_EPISODE, _LEVELS)):
        choices = np.array(list(itertools.product(*map(range, actions.sizes))))
        return choices[race(choices, steps)]
    steps //= 1 + len(_REFINEMENTS)
    points = np.concatenate([diagonal(actions, _LEVELS), random.random((_DRAWN * (actions.width > 1), actions.width))])
    best = points[race(actions.choices_at(points), steps)]
    for reach in _REFINEMENTS:
        if time.monotonic() < deadline:
            points = np.array([best, *_neighbours(best, reach, random)]).clip(0, 1)
            best = points[race(actions.choices_at(points), steps)]
    return actions.choices_at(best[None])[0]


def _steps_until(deadline: float, env: CheckedEnv) -> int:
    if deadline == math.inf:
        return _STEPS
    began = time.monotonic()
    middle = env.spec.actions.choices_at(diagonal(env.spec.actions, 3))[1]
    played = _episodes(env, middle, episode_seeds(0, Stream.SELECTION, 1), _SHORTEST_EPISODE, None).steps
    played *= FEW_COPIES if env.spec.is_batched else 1
    return max(int(played * (deadline - began) / max(time.monotonic() - began, 1e-9)), 1)


def _neighbours(point: np.ndarray, reach: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    for component in random.permutation(len(point))[: _DRAWN // 4]:
        for step in (-reach, -reach / 2, reach / 2, reach):
            yield point + step * (np.arange(len(point)) == component)


def _race(
    env: CheckedEnv, random: np.random.Generator, cap: int, budget: Budget | None, choices: np.ndarray, steps: int
) -> int:
    """Sequential halving (Karnin et al. 2013), in which all choices play the same episodes."""
    alive, returns, costs = np.arange(len(choices)), np.zeros((len(choices), 0)), np.zeros(len(choices))
    rounds, limit = math.ceil(math.log2(len(choices))), budget.limit if budget else None
    for _ in range(rounds):
        played, columns = 0, list(returns.T)
        while played <= steps / rounds and not _is_settled(columns):
            seeds = [episode_seed(random, Stream.SELECTION) for _ in range(FEW_COPIES if env.spec.is_batched else 1)]
            results = [_episodes(env, choices[each], seeds, cap, budget) for each in alive]
            columns += list(np.transpose([each.returns for each in results]))
            costs[alive] += [each.cost for each in results]
            played += sum(each.steps for each in results)
        returns = np.transpose(columns)
        ranks = [Score(*each, limit).rank for each in zip(returns.mean(1), costs[alive] / len(columns), strict=True)]
        kept = np.argsort(np.negative(ranks), kind="stable")[: math.ceil(len(alive) / 2)]
        alive, returns = alive[kept], returns[kept]
    return int(alive[0])


def _is_settled(columns: list[np.ndarray]) -> bool:
    """Says whether the leader is clearly ahead of all others. Asking at every power of two keeps that cheap."""
    if len(columns) < _FEWEST_TO_TELL or len(columns) & (len(columns) - 1):
        return False
    returns = np.transpose(columns)
    leads = returns[returns.mean(1).argmax()] - returns
    # Equal returns may only mean that a rare reward has not come up yet.
    are_tied = ~leads.any(1)
    if are_tied.sum() > 1 and len(columns) < 16 * _FEWEST_TO_TELL:
        return False
    return all(of_mean(lead)[0] > lead.mean() / 2 for lead in leads[~are_tied])


class _Played(NamedTuple):
    returns: list[float]
    cost: float  # of all episodes together
    steps: int  # that the environment has made for them


def _episodes(env: CheckedEnv, choice: np.ndarray, seeds: list[int], cap: int, budget: Budget | None) -> _Played:
    if env.spec.is_batched:
        backend = ConstantBackend()
        backend.settle_on(choice, env.spec.actions)
        result = play(InferencePolicy(backend).bind(env.spec), env, seeds, cap, budget=budget)
        return _Played(result.returns, sum(result.costs), (max(result.lengths) + 1) * len(seeds))

    def act(observation: Observation) -> Any:
        return constant_action(env.spec.actions, choice, observation.get(MASK))

    rewards, cost = [], 0.0
    try:
        for time_step in time_steps(act, env, seeds[0], cap, "the search for the best constant action"):
            rewards.append(time_step.reward)
            cost += float(info_numbers([time_step.info], budget.key)[0]) if budget and time_step.step else 0.0
    except Exception:
        if not rewards:
            raise
        # A simulator that cannot bear an action for long has no use for it as a constant.
        return _Played([_FOR_A_FAILURE], 0.0, len(rewards))
    return _Played([sum(rewards)], cost, len(rewards))
