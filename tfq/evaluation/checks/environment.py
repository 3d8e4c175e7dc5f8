"""`tfq check`: plays an environment at random, and reports what would spoil a run."""

import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.algorithms.registry import fitting
from tfq.envs.batched.envs import BatchedEnvs
from tfq.envs.batched.episodes import MANY_COPIES, FirstOfBatch
from tfq.envs.checked_env import CheckedEnv, blamed
from tfq.envs.diagnostics.rounding import RoundingWatch
from tfq.envs.diagnostics.shared_state import (
    FEWEST_STEPS,
    MOST_ROUNDS,
    MOST_STEPS,
    WARNINGS,
    Sharing,
    Trial,
    shared_state,
    sharing,
)
from tfq.envs.factory import EnvRecipe, has_time_limit
from tfq.envs.turns import TurnBasedEnv, as_turn_based, open_turn_based
from tfq.envs.vector.sync import common_spec, further_copy
from tfq.evaluation.checks.findings import Findings
from tfq.spaces.actions import for_step
from tfq.spaces.observations import MASK, Leaf, Observation, ObservationSpec
from tfq.spaces.paths import Path
from tfq.utils.errors import RunError, UnfitEnvironment

_EPISODES = 20
_SECONDS = 5.0
_LONGEST_EPISODE = 10_000
_REPLAYED_STEPS = 200
_SECONDS_BESIDE_A_COPY = _SECONDS_OF_A_BATCH = 0.5
# Of a bound. A float that passes it by less has only been rounded.
_ROUNDING = 1e-4


@dataclass
class _Episode:
    seed: int
    actions: list[np.ndarray] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    seconds: float = 0.0
    ended: bool = False
    truncated: bool = False


def check_env(recipe: EnvRecipe) -> Findings:
    findings = Findings()
    try:
        with closing(open_turn_based(replace(recipe, is_strict=True))) as env:
            findings.problems += env.hazards
            speed, unrepeatable = _examine(env, findings)
            if isinstance(env, TurnBasedEnv) and env.team.stray_reward:
                findings.warnings.append(env.team.stray_reward)
            if isinstance(env, FirstOfBatch):
                findings.facts["speed"] = _speed_of(env.batch_for(MANY_COPIES))
            found = _sharing_among_copies(recipe, env, speed)
            if found is Sharing.STATE:
                findings.problems.append(shared_state(recipe.name, in_one_process=True))
            elif not env.hazards and (warning := unrepeatable or WARNINGS.get(found)):
                # Running statistics change an episode too, and have been named already.
                findings.warnings.append(warning)
    except (RunError, UnfitEnvironment) as error:
        findings.problems.append(str(error))
    return findings


def _examine(env: CheckedEnv, findings: Findings) -> tuple[float, str | None]:
    """Returns the steps that it makes in a second, and why its episodes do not repeat if they do not."""
    spec, facts = env.spec, findings.facts
    if spec.agents:
        facts["team"] = (
            f"up to {spec.agents:,} agents share one policy. Steps count their decisions, and a return is their sum"
        )
    facts["observations"] = ", ".join(
        _as_input(leaf, spec.observations)
        for leaf in spec.observations.leaves
        if leaf.name != MASK or spec.observations.mask_source
    )
    if lists := spec.observations.lists:
        facts["lists"] = ", ".join(
            f"{each.name} with up to {min(each.length, each.limit):,} items"
            + ", which the action chooses from" * each.is_chosen_from
            for each in lists
        )
    if (
        (listed := next((each for each in lists if each.count), None))
        and spec.actions.space == "Discrete"
        and not spec.observations.chosen
    ):
        findings.warnings.append(
            f"The policy will not see the order of {listed.label}. "
            f"If the action is an index into it, set choose_from={listed.name}."
        )
    if renamed := spec.observations.renamed:
        facts["in the export"] = renamed
    facts["actions"] = " ".join(str(env.action_space).split())
    sources = {
        "observation": f'observation["{MASK}"]',
        "info": f'info["{MASK}"]',
        "method": "env.action_masks()",
        None: "none",
    }
    facts["mask"] = sources[spec.observations.mask_source]
    facts["algorithms"] = ", ".join(fitting(spec))

    deadline, episodes = time.monotonic() + _SECONDS, list[_Episode]()
    outside: dict[str, str] = {}
    rounding = RoundingWatch(spec.observations)
    while len(episodes) < _EPISODES and (not episodes or (episodes[-1].ended and time.monotonic() < deadline)):
        episodes.append(_play(env, len(episodes), deadline, outside, rounding))
    findings.problems += rounding.findings()
    findings.warnings += outside.values()

    ended = [episode for episode in episodes if episode.ended]
    steps = sum(len(episode.rewards) for episode in episodes)
    speed = steps / sum(episode.seconds for episode in episodes)
    facts["speed"] = f"{speed:,.0f} steps/s"
    if ended:
        returns, length = [sum(each.rewards) for each in ended], np.mean([len(each.rewards) for each in ended])
        facts["random return"] = (
            f"{np.mean(returns):.6g}, std {np.std(returns):.3g}, over {len(ended)} episodes of {length:.0f} steps"
        )
    else:
        facts["random return"] = f"{sum(episodes[0].rewards):.6g} after {steps:,} steps, and the episode had not ended"
    stops_itself = any(each.truncated for each in ended) or (not spec.agents and hasattr(env.env.unwrapped, "ale"))
    is_fixed_length = len(ended) > 1 and len({len(each.rewards) for each in episodes}) == 1
    if not (has_time_limit(env.env) or stops_itself or is_fixed_length):
        findings.warnings.append(
            "No time limit was found, so a policy might never end an episode. "
            "Return truncated=True at some step, or register the environment with max_episode_steps."
        )
    return speed, _why_unrepeatable(env, episodes[:3])


def _speed_of(batch: BatchedEnvs) -> str:
    """It plays on through the ends of episodes, which tries the autoreset too."""
    random, steps, seconds = np.random.default_rng(0), 0, 0.0
    try:
        batch.reset(0)
        while steps < MOST_STEPS and seconds < _SECONDS_OF_A_BATCH:
            actions, started = batch.random_actions(random), time.perf_counter()
            batch.advance(actions)
            if batch.is_restart_due:
                batch.restart()
            steps, seconds = steps + 1, seconds + time.perf_counter() - started
    except Exception as error:
        raise blamed(error, f"step {steps + 1} of a batch") from error.__cause__
    return f"{steps * batch.n_envs / seconds:,.0f} steps/s in a batch of {batch.n_envs:,} copies"


def _sharing_among_copies(recipe: EnvRecipe, env: CheckedEnv, speed: float) -> Sharing:
    with closing(as_turn_based(further_copy(recipe))) as other:
        common_spec(recipe, [env.spec, other.spec])
        longest = min(max(int(speed * _SECONDS_BESIDE_A_COPY), FEWEST_STEPS), MOST_STEPS)
        return sharing(env, other, Trial(longest, MOST_ROUNDS * longest))


def _play(env: CheckedEnv, seed: int, deadline: float, outside: dict[str, str], rounding: RoundingWatch) -> _Episode:
    episode, random, actions = _Episode(seed), np.random.default_rng(seed), env.spec.actions
    try:
        observation, _, terminated, truncated, _ = env.reset(seed)
        while True:
            env.spec.observations.require_finite(observation)
            if not terminated:
                _note_out_of_bounds(env, observation, outside)
                rounding.see(env.raw_observation)
            if len(episode.observations) <= _REPLAYED_STEPS:
                episode.observations.append(observation)
            episode.ended, episode.truncated = terminated or truncated, truncated
            if (
                episode.ended
                or len(episode.rewards) >= _LONGEST_EPISODE
                or (episode.rewards and time.monotonic() > deadline)
            ):
                return episode
            mask = observation[MASK][None] if MASK in observation else None
            episode.actions.append(actions.to_env(actions.random_choice(1, mask, random), np))
            action, started = for_step(actions, episode.actions[-1])[0], time.perf_counter()
            observation, reward, terminated, truncated, _ = env.step(action)
            episode.seconds += time.perf_counter() - started
            episode.rewards.append(reward)
    except Exception as error:
        raise blamed(error, f"step {len(episode.actions)} of episode {seed + 1}") from error.__cause__


def _note_out_of_bounds(env: CheckedEnv, observation: Observation, outside: dict[str, str]) -> None:
    spec = env.spec.observations
    for leaf in (*spec.seen, *(leaf for leaf in spec.leaves if leaf.items)):
        if leaf.kind == "box" and leaf.name not in outside:
            space, value = _space_at(env.observation_space, leaf.path), observation[leaf.name]
            with np.errstate(over="ignore", invalid="ignore"):
                nearest = np.clip(value, space.low.astype(value.dtype), space.high.astype(value.dtype))
                is_outside = np.abs(value - nearest) > _ROUNDING * np.maximum(np.abs(nearest), 1) * (
                    leaf.dtype == "float32"
                )
            if items := spec.along.get(leaf.name):
                is_outside[~items.present(observation, np.arange(items.length))] = False
            wrong = np.argwhere(np.atleast_1d(is_outside))
            if len(wrong):
                at = tuple(wrong[0].tolist())
                found, low, high = (
                    np.atleast_1d(np.broadcast_to(array, value.shape))[at] for array in (value, space.low, space.high)
                )
                outside[leaf.name] = (
                    f"{leaf.label} left its space: element {list(at)} was {found:g}, outside {low:g} to {high:g}. "
                    "tfq takes it as it is, so this matters only if the value is a mistake."
                )


def _space_at(space: Any, path: Path) -> Any:
    if isinstance(space, gym.spaces.Sequence):
        return _space_at(space.feature_space, path)
    return _space_at(space[path[0]], path[1:]) if path else space


def _as_input(leaf: Leaf, spec: ObservationSpec) -> str:
    sizes = ["items", *leaf.shape[1:]] if leaf.name in spec.along else leaf.shape
    return f"{leaf.name} [{', '.join(map(str, sizes))}] {leaf.served_dtype}"


def _why_unrepeatable(env: CheckedEnv, episodes: list[_Episode]) -> str | None:
    remedy = (
        "It can be trained on, but runs do not repeat or resume exactly, and comparisons need more episodes. Call "
        "super().reset(seed=seed), draw every random number from self.np_random, and carry nothing over from the last "
        "episode. Running statistics, say, would be missing from the export."
    )
    for episode in episodes:
        if not _same(env.reset(episode.seed)[0], episode.observations[0]):
            return f"reset() ignores its seed: the same seed gave another observation. {remedy}"
        for step, expected in enumerate(episode.observations[1:]):
            observation, reward, *_ = env.step(for_step(env.spec.actions, episode.actions[step])[0])
            if reward != episode.rewards[step] or not _same(observation, expected):
                return f"The same seed and actions gave another result at step {step + 1}. {remedy}"
    return None


def _same(one: Observation, other: Observation) -> bool:
    return all(np.array_equal(one[name], other[name]) for name in one)
