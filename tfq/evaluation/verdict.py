"""A finished policy on fresh episodes, beside the best constant action and any rival."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tfq.config.settings import Budget
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.evaluation import findings
from tfq.evaluation.best_constant import search_by_playing
from tfq.evaluation.binding import bind_rival
from tfq.evaluation.episodes import episode_seeds, play
from tfq.evaluation.playoff import playoff, steps_in
from tfq.evaluation.results import CANNOT_TELL, Evaluation, verdict_of, with_interval
from tfq.policies.backends.baseline import ConstantBackend
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import opened
from tfq.runs.record import Finding, RunRecord
from tfq.spaces.actions import ActionSpec
from tfq.utils.seeding import Stream, episode_seed, generator
from tfq.utils.statistics import of_mean

_WATCHED_STEPS = 1_000


@dataclass(frozen=True)
class Arena:
    """An open environment, and the terms on which every policy plays it."""

    env: CheckedEnv
    recipe: EnvRecipe
    cap: int | None
    budget: Budget | None
    on_progress: Callable[[int], None] | None = None

    def play(self, policy: InferencePolicy, seeds: Sequence[int], **options: Any) -> Evaluation:
        actor = bind_rival(policy, self.env, self.recipe)
        return replace(
            play(actor, self.env, seeds, self.cap, self.on_progress, budget=self.budget, **options), name=policy.name
        )

    def best_constant(self, steps: int, deadline: float) -> InferencePolicy:
        backend = ConstantBackend()
        backend.settle_on(search_by_playing(self.env, steps, self.cap, deadline, self.budget), self.env.spec.actions)
        return InferencePolicy(backend)


@dataclass(frozen=True)
class Verdict:
    ours: Evaluation
    constant: Evaluation
    rival: Evaluation | None
    actions: ActionSpec
    choices: np.ndarray  # some that the policy has made

    def findings(self, episodes: np.ndarray, scores: Sequence[float]) -> Iterator[Finding]:
        """`episodes` has the return and the length of each one in training, and `scores` the run's evaluations."""
        yield from findings.of_cost(self.ours)
        yield from findings.of_gain(self.ours, self.constant, self.rival)
        yield from findings.of_choices(self.actions, self.choices)
        yield from findings.of_episodes(episodes, self.ours, self.constant)
        if self.ours.cost_limit is None:
            yield from findings.of_curve(scores, self.constant.mean_return)

    def record(self) -> RunRecord:
        rivals = {each.name: each.mean_return for each in (self.constant, self.rival) if each}
        return RunRecord(fresh_return=self.ours.mean_return, fresh_ci95=interval_of(self.ours), rivals=rivals)

    def __str__(self) -> str:
        ours = self.ours
        shown = with_interval(ours.mean_return, of_mean(np.array(ours.returns)))
        lines = [f"On {len(ours.returns):,} fresh episodes, its return is {shown}."]
        if ours.costs:
            cost = with_interval(ours.mean_cost or 0, of_mean(np.array(ours.costs)))
            lines.append(f"Its cost there is {cost}, and cost_limit is {ours.cost_limit:g}.")
        for other in filter(None, (self.constant, self.rival)):
            both = replace(ours, against=other)
            outcome = f"{CANNOT_TELL}, since tfq had to stop the episodes of only one"
            if not other.score.keeps_limit:
                outcome = "that breaks cost_limit"
            elif interval := both.difference_ci95:
                outcome = f"{verdict_of(interval)}, by {with_interval(both.difference or 0, interval)}"
            lines.append(f"Against {other.name}, which scores {other.mean_return:.6g}: {outcome}.")
        return "\n".join(lines)


def interval_of(result: Evaluation) -> list[float]:
    return [float(end) for end in of_mean(np.array(result.returns))]


def judge(
    arena: Arena,
    policy: InferencePolicy,
    constant: InferencePolicy,
    against: Any,
    first: int,
    steps: int,
    deadline: float = np.inf,
) -> Verdict:
    """Plays the episodes that `tfq evaluate` would: `first` of them, and more within `steps` and the `deadline`."""
    began = time.monotonic()

    def share_used(results: list[Evaluation]) -> float:
        by_clock = (time.monotonic() - began) / max(deadline - began, 1e-9)
        return max(by_clock, steps_in(results) / steps)

    with opened(against) if against else nullcontext() as rival:
        players = [partial(arena.play, each) for each in (policy, constant, rival) if each]
        next_seed = partial(episode_seed, generator(0, Stream.EVALUATION), Stream.EVALUATION)
        ours, theirs, *others = playoff(players, next_seed, first, share_used)
    watched = min(len(ours.returns), max(1, int(_WATCHED_STEPS / ours.mean_length)))
    return Verdict(
        ours, theirs, others[0] if others else None, arena.env.spec.actions, _choices(arena, policy, watched)
    )


def _choices(arena: Arena, policy: InferencePolicy, episodes: int) -> np.ndarray:
    taken: list[Any] = []
    short = replace(arena, cap=min(arena.cap or _WATCHED_STEPS, _WATCHED_STEPS))
    seeds = episode_seeds(0, Stream.EVALUATION, episodes)
    short.play(policy, seeds, each_decision=lambda decision: taken.extend(decision.actions))
    actions = arena.env.spec.actions
    return actions.to_choice(np.array(taken)).reshape(len(taken), actions.width)
