"""Judging candidates by playing: all of them and their rivals, on the same episodes."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from tfq.config.settings import Settings
from tfq.envs.batched.episodes import FEW_COPIES
from tfq.envs.isolation.surroundings import Surroundings
from tfq.envs.turns import open_turn_based
from tfq.evaluation.episodes import episode_seeds
from tfq.evaluation.findings import of_cost
from tfq.evaluation.playoff import is_clearly_better, playoff
from tfq.evaluation.results import Evaluation
from tfq.evaluation.verdict import Arena, interval_of, judge
from tfq.experiments.automatic.portfolio import CLONE, Candidate, Conclusion, Jury, Ranking
from tfq.policies.backends.baseline import CONSTANT
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import load_model, opened
from tfq.runs.environments import selection_recipe, training_recipe
from tfq.runs.folder import RunFolder
from tfq.runs.record import Finding, Standing
from tfq.runs.resolve import resolve
from tfq.training.ending import episodes_of, selection_of
from tfq.training.warm_start.parent import network_of
from tfq.utils.seeding import Stream, episode_seed, generator

_MOST_STEPS = 10**7
_OF_THE_TASK = (
    *("env", "env_kwargs", "wrappers", "atari", "max_items", "choose_from", "seed"),
    *("eval_env", "eval_env_kwargs", "eval_max_steps"),
    *("randomize", "observation_noise", "action_delay", "critic_inputs"),
    *("action_rate_limit", "action_history", "action_change_cost"),
)
_MOST_CLONE_STEPS = 10_000


class EnvJury(Jury):
    share_of_time = 0.06
    least_seconds = 2.0

    def __init__(self, settings: Settings) -> None:
        """`settings` are those of any candidate."""
        self._settings = settings
        self._stack = ExitStack()

    def prepare(self, deadline: float) -> None:
        settings = self._settings
        recipe = selection_recipe(settings, training_recipe(settings))
        with Surroundings():
            env = self._stack.enter_context(closing(open_turn_based(recipe)))
            self._arena = Arena(env, recipe, settings.eval_max_steps, settings.enforced_budget)
            # A batch plays these in the time of one.
            self._first_episodes = FEW_COPIES if env.spec.is_batched else 2
            self._constant = self._arena.best_constant(_MOST_STEPS, deadline)
            if settings.against:
                # A rival that cannot play here is refused now, and not after all the training.
                with opened(settings.against) as rival:
                    self._arena.play(rival, episode_seeds(settings.seed, Stream.SELECTION, 1))

    def rank(self, runs: Mapping[str, Path], deadline: float) -> Ranking:
        settings, began = self._settings, time.monotonic()
        sources = {CONSTANT: CONSTANT} | {str(each): each for each in (settings.init, settings.against) if each}
        with ExitStack() as stack, Surroundings():
            policies = {name: stack.enter_context(closing(load_model(run))) for name, run in runs.items()}
            policies |= {name: self._opened(source, stack) for name, source in sources.items()}
            next_seed = partial(episode_seed, generator(settings.seed, Stream.SELECTION, 4), Stream.SELECTION)
            players = [partial(self._arena.play, policy) for policy in policies.values()]
            share_used = partial(_share_used, began, deadline)
            results = dict(zip(policies, playoff(players, next_seed, self._first_episodes, share_used), strict=True))
        order = sorted(results, key=lambda name: results[name].score.rank, reverse=True)
        winner, best = next((name for name in order if name in runs), None), results[order[0]]
        is_ahead = is_clearly_better(best, results[winner]) if winner else best.score.keeps_limit
        is_outdone = order[0] in sources and is_ahead
        standings = [_standing(name, name in runs, results[name]) for name in order]
        return Ranking(standings, winner, self._clone_of(sources[order[0]], runs) if is_outdone else None)

    def _opened(self, source: str, stack: ExitStack) -> InferencePolicy:
        return self._constant if source == CONSTANT else stack.enter_context(opened(source))

    def _clone_of(self, source: str, runs: Mapping[str, Path]) -> Candidate:
        """The policy that a run starts from competes as it is, so one step of training is enough."""
        settings = self._settings
        values = {"algo": "ppo", "fit_to_task": False, "n_envs": 1, **network_of(source)}
        values |= {key: getattr(settings, key) for key in _OF_THE_TASK}
        values |= {"cost_limit": budget.limit, "cost_key": budget.key} if (budget := settings.enforced_budget) else {}
        # It imitates for about as long as a hundredth of the others' training took.
        affordable = [RunFolder(run).run().steps // 100 for run in runs.values()]
        values |= {"init": source, "steps": 1, "clone_steps": max(min([*affordable, _MOST_CLONE_STEPS]), 200)}
        return Candidate(CLONE, resolve(values))

    def conclude(self, run: Path, deadline: float) -> Conclusion:
        folder, against = RunFolder(run), self._settings.against
        with closing(load_model(run)) as policy, Surroundings():
            verdict = judge(self._arena, policy, self._constant, against, self._first_episodes, _MOST_STEPS, deadline)
        if run.name == CLONE:
            message = (
                f"No trained candidate was as good as {folder.status()['parent']['source']}, so the export imitates "
                "that. Give the run more --time."
            )
            findings = [Finding(code="only_a_clone", message=message), *of_cost(verdict.ours)]
        else:
            findings = list(verdict.findings(episodes_of(folder), [row[1] for row in selection_of(folder)["history"]]))
        return Conclusion(str(verdict), {**verdict.record(), "findings": findings})

    def close(self) -> None:
        self._stack.close()


def _share_used(began: float, deadline: float, results: list[Evaluation]) -> float:
    return (time.monotonic() - began) / max(deadline - began, 1e-9)


def _standing(name: str, is_trained: bool, result: Evaluation) -> Standing:
    standing = Standing(name=name if is_trained else result.name, mean_return=result.mean_return)
    standing |= {"ci95": interval_of(result), "episodes": len(result.returns)}
    if result.mean_cost is not None:
        standing["mean_cost"] = result.mean_cost
    return standing
