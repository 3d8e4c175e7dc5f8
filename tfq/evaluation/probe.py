"""Playing a few episodes, at random and with constant actions, to find a task's traits."""

import itertools
import time
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfq.envs.checked_env import CheckedEnv
from tfq.envs.diagnostics.shared_state import FEWEST_STEPS, MOST_STEPS, Sharing, Trial
from tfq.envs.factory import NUM_ENVS, EnvRecipe
from tfq.envs.profile import TaskProfile
from tfq.envs.turns import open_turn_based
from tfq.envs.vector.sync import sharing_among, vectorise
from tfq.evaluation.best_constant import diagonal
from tfq.evaluation.episodes import time_steps
from tfq.policies.backends.baseline import constant_action
from tfq.spaces.observations import MASK, Observation
from tfq.utils.errors import UnfitEnvironment
from tfq.utils.seeding import Stream, episode_seed, generator

# Random play ends many tasks at once, and some constant action usually reaches their horizon.
_CONSTANTS, _ROUNDS = 3, 8
_MOST_NUMBERS = 64
_SCALES, _EPISODES_FOR_A_SCALE, _LARGEST_WORTH_SHRINKING = (*(4.0**-k for k in range(6)), 0.0), 4, 1 / 16
# The probe steps one copy of a batched environment, and many take hardly longer.
_GAIN_OF_A_BATCH = 32
_ROWS_FOR_A_COEFFICIENT = 8


class _Episode(NamedTuple):
    rewards: np.ndarray
    terminated: bool
    truncated: bool
    observations: np.ndarray  # [steps + 1, numbers]
    choices: np.ndarray  # [steps, width]
    is_random: bool


def probe(recipe: EnvRecipe, steps: int, seconds: float = np.inf) -> TaskProfile:
    """Plays up to `steps` steps for each question. Without `seconds`, only `step_seconds` depends on the clock."""
    with closing(open_turn_based(recipe)) as env:
        started = time.monotonic()
        episodes = _play(env, steps, started + seconds)
        spent = time.monotonic() - started
        action_scale = _action_scale(env, max(len(each.rewards) for each in episodes), steps, started + 2 * seconds)
        limit = getattr(getattr(env.env, "spec", None), "max_episode_steps", None)
    lengths = [len(each.rewards) for each in episodes]
    longest = [each for each in episodes if len(each.rewards) == max(lengths)]
    horizon = max(limit or 1, *lengths)
    ends_for_good = len(longest) > 1 and all(each.terminated for each in longest) and max(lengths) == horizon
    ended = [each.rewards for each in episodes if each.terminated]
    usual = np.mean(np.abs(np.concatenate([[0], *(each.rewards[:-1] for each in episodes)])))
    return TaskProfile(
        env.spec,
        horizon,
        episodes_end=bool(limit) or any(each.terminated or each.truncated for each in longest),
        ends_for_good=ends_for_good,
        ends_early=any(len(rewards) < horizon for rewards in ended),
        pays_at_end=bool(ended and np.mean([abs(rewards[-1]) for rewards in ended]) > 10 * usual),
        needs_memory=not env.spec.agents and _needs_memory([each for each in episodes if each.is_random]),
        action_scale=action_scale,
        can_be_copied=recipe.takes(NUM_ENVS) if env.spec.is_batched else _can_be_copied(recipe, horizon, sum(lengths)),
        step_seconds=spent / sum(lengths) / (_GAIN_OF_A_BATCH if env.spec.is_batched else 1),
    )


def _play(env: CheckedEnv, steps: int, deadline: float) -> list[_Episode]:
    random = generator(0, Stream.SELECTION, 2)
    constants = env.spec.actions.choices_at(diagonal(env.spec.actions, _CONSTANTS))
    episodes: list[_Episode] = []
    for constant in itertools.chain(*[[None, *constants, None]] * _ROUNDS):
        try:
            episodes.append(_episode(env, constant, random, steps, deadline))
        except Exception:
            # A simulator may not bear an extreme action for long, and training need never hold one.
            if constant is None:
                raise
        steps -= len(episodes[-1].rewards)
        if steps <= 0 or time.monotonic() > deadline:
            break
    return episodes


def _episode(
    env: CheckedEnv, constant: Any, random: np.random.Generator, cap: int, deadline: float, scale: float = 1.0
) -> _Episode:
    """Without a `constant`, it draws from the share `scale` of each range."""
    actions, rewards, observations, choices = env.spec.actions, [], [], list[np.ndarray]()

    def act(observation: Observation) -> Any:
        mask = observation.get(MASK)
        draw = partial(actions.random_choice, 1, None if mask is None else mask[None], random)
        choice = draw()[0] if constant is None else constant
        if actions.box and scale < 1:
            choice = scale * choice + (1 - scale) * actions.box.resting_choice
        choices.append(choice)
        return constant_action(actions, choices[-1], mask)

    for step in time_steps(act, env, episode_seed(random, Stream.SELECTION), cap, "the episodes that probe the task"):
        rewards.append(step.reward)
        numbers = [np.ravel(values)[:_MOST_NUMBERS] for name, values in step.observation.items() if name != MASK]
        observations.append(np.concatenate(numbers, dtype=float))
        if step.step and time.monotonic() > deadline:
            break
    seen = np.zeros((len(rewards), 0)) if env.spec.observations.lists else np.array(observations)
    return _Episode(np.array(rewards[1:]), step.terminated, step.truncated, seen, np.array(choices), constant is None)


def _action_scale(env: CheckedEnv, length: int, steps: int, deadline: float) -> float:
    """Finds bounds that are mere ceilings, as on an order: a small action then beats both none and a large one."""
    actions = env.spec.actions
    episodes = min(steps // (length * len(_SCALES)), _EPISODES_FOR_A_SCALE)
    if actions.discrete or not (actions.box and actions.is_bounded and episodes):
        return 1.0
    returns = np.zeros((len(_SCALES), episodes))
    for (place, scale), episode in itertools.product(enumerate(_SCALES), range(episodes)):
        if time.monotonic() > deadline:
            return 1.0
        random = generator(episode, Stream.SELECTION, 2)
        # Whatever fails at some scale, training will meet it and say so, or else need not.
        try:
            played = _episode(env, None, random, length, deadline, scale)
        except Exception:
            return 1.0
        returns[place, episode] = played.rewards.sum()
    best = int(returns.mean(1).argmax())
    beats_both_ends = (returns[best] > returns[[0, -1]]).all()
    return _SCALES[best] if beats_both_ends and _SCALES[best] <= _LARGEST_WORTH_SHRINKING else 1.0


def _needs_memory(episodes: list[_Episode]) -> bool:
    """Says whether the last change halves the error of a quadratic model of the next one, in any input."""
    now, last, after = [], [], []
    for each in episodes:
        # A final observation may be anything.
        seen = each.observations[:-1]
        changes = np.diff(seen, axis=0)
        now.append(np.hstack([seen[1:-1], each.choices[1:-1]]))
        last.append(changes[:-1])
        after.append(changes[1:])
    state, before, target = (_standardised(np.concatenate(parts)) for parts in (now, last, after))
    if not target.size or len(target) < _ROWS_FOR_A_COEFFICIENT * (state.shape[1] + 1) ** 2 / 2:
        return False
    ones = np.hstack([np.ones((len(state), 1)), state])
    one, other = np.triu_indices(ones.shape[1])
    terms = ones[:, one] * ones[:, other]
    alone, with_memory = (
        np.square(target - inputs @ np.linalg.lstsq(inputs, target)[0]).mean(0)
        for inputs in (terms, np.hstack([terms, before]))
    )
    return bool(((alone > 0.05) & (with_memory < alone / 2)).any())


def _standardised(rows: np.ndarray) -> np.ndarray:
    if not rows.size:
        return rows
    spread = rows.std(0)
    return np.asarray((rows - rows.mean(0)) / np.where(spread > 0, spread, 1))


def _can_be_copied(recipe: EnvRecipe, horizon: int, played: int) -> bool:
    """It takes about as many steps again as the probe has `played`."""
    trial = Trial(min(max(min(horizon, played // 4), FEWEST_STEPS), MOST_STEPS), played)
    try:
        with closing(vectorise(recipe, 2, "sync")) as envs:
            return sharing_among(envs, trial) is Sharing.NOTHING
    except UnfitEnvironment:
        return False
