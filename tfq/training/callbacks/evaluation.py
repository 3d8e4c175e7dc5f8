"""Evaluation during training, on its own environment and seeds, which keeps the best policy."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tfq.config.groups import LogSettings
from tfq.config.settings import Settings
from tfq.evaluation.episodes import episode_seeds, play, warn_of_cap
from tfq.evaluation.info_metrics import InfoMetrics
from tfq.evaluation.playoff import playoff, steps_in
from tfq.evaluation.results import Evaluation
from tfq.evaluation.score import Score
from tfq.evaluation.verdict import Arena, Verdict, judge
from tfq.policies.backends.live import LiveModel
from tfq.policies.metadata import Description
from tfq.policies.policy import InferencePolicy
from tfq.runs.environments import played_on
from tfq.runs.state import SelectionState, Snapshot
from tfq.training.callbacks.best_policy import BestPolicyCallback, name_of_best
from tfq.training.callbacks.logger import MetricsLogger
from tfq.training.environments import Environments
from tfq.training.loop import Loop
from tfq.training.results import MEAN_REWARD, Report
from tfq.training.signals import HeldSignals, SignalReceived
from tfq.training.sources import LocalSource
from tfq.utils.seeding import Stream, episode_seed, generator

log = logging.getLogger(__name__)

# Evaluation plays one step at a time. A batch of environments makes a cheap step up to this many times cheaper.
_MOST_SAVED = 4
# An update from a log takes at least as long as this many cheap steps.
_STEPS_FOR_AN_UPDATE = 4
_RUNNERS_UP, _FEWEST_PLAYOFF_STEPS = 2, 500
_SHARE_OF_THE_VERDICT, _FEWEST_VERDICT_STEPS = 0.05, 400


class EvaluationCallback(BestPolicyCallback):
    def __init__(
        self,
        settings: Settings,
        environments: Environments,
        loop: Loop,
        logger: MetricsLogger,
        signals: HeldSignals,
        save: Callable[[], Any],
        state: SelectionState | None,
    ) -> None:
        super().__init__(loop, settings.eval_freq, bool(settings.init), state)
        self._settings = settings
        self._budget = settings.enforced_budget
        self._env = environments.eval_env
        self._logger = logger
        self._signals = signals
        self._save = save
        self._disturbs = environments.is_disturbed_by_evaluation
        self._recipe = environments.eval_recipe
        self._runners_up = list(state.get("runners_up", ())) if state else []
        self._costs = list(state.get("costs", ())) if state else []
        self._seconds_for_a_step: float | None = None
        self._played_on = played_on(environments.eval_recipe.env, environments.eval_recipe.kwargs)
        live = LiveModel(loop.policy, Description.of(settings, loop.policy, {}), loop.memory.reward_scale, loop.settle)
        self._policy = InferencePolicy(live.at(environments.envs.spec))
        # The same episodes each time, so that two policies' scores differ by the policies alone.
        self._seeds = episode_seeds(settings.seed, Stream.SELECTION, settings.eval_episodes)
        self._is_best_confirmed = self._has_warned = self._has_played = False
        # The steps of all evaluations so far, and of the last one.
        self._spent, self._last_cost = state.get("steps_played", (0, 0)) if state else (0, 0)

    def _can_afford(self) -> bool:
        """Says whether `eval_share` has room for this evaluation, and for the one that ends the run."""
        settings, share = self._settings, self._settings.enforced_eval_share
        if share is None or self._step < 0:
            return True
        worth = _STEPS_FOR_AN_UPDATE if isinstance(settings, LogSettings) else 1 / min(settings.all_envs, _MOST_SAVED)
        room = (share * worth * self._loop.step - self._spent) / 2
        if room < self._last_cost:
            return False
        # Episodes may have grown since then. Before any has ended, they are as long as the open ones.
        open_length = 0 if isinstance(settings, LogSettings) else self._loop.step / settings.all_envs
        length = self._logger.mean_length if self._logger.recent else open_length
        return room >= len(self._seeds) * min(length, settings.eval_max_steps or math.inf)

    def state(self) -> SelectionState:
        played = [self._spent, self._last_cost]
        return {**super().state(), "runners_up": self._runners_up, "costs": self._costs, "steps_played": played}

    def _report(self) -> Report:
        self._loop.settle()
        try:
            started = time.monotonic()
            with self._signals.in_environment():
                scalars, score = self._evaluate()
                if self._disturbs and isinstance(self._loop.source, LocalSource):
                    self._loop.source.replay()
            self._logger.evaluation_seconds += time.monotonic() - started
            self._seconds_for_a_step = (time.monotonic() - started) / self._last_cost
            return self._logger.report(scalars, score)
        except SignalReceived:
            raise
        except Exception:
            # Evaluation changes nothing in the training state, so its failure need not cost any.
            self._save()
            raise

    def score_of(self, policy: Snapshot) -> Score:
        return Score(policy["mean_return"], policy.get("mean_cost"), self._budget.limit if self._budget else None)

    def describe(self, best: Snapshot) -> str:
        name = name_of_best(best["step"])
        if len(self.history) == 1 and self._settings.enforced_eval_share:
            name = "the last policy, the only one evaluated in so few steps unless you set eval_freq"
        return f"{name} (evaluation return {best['mean_return']:.6g} on {best.get('played_on') or self._played_on})"

    def _evaluate(self) -> tuple[dict[str, float], Score]:
        """Returns the scalars for TensorBoard, and the score."""
        result = self._play(metrics := InfoMetrics(self._settings.info_keys))
        score = result.score
        self._last_cost = sum(result.lengths)
        self._spent += self._last_cost
        for key in [] if self._has_played else sorted({*self._settings.info_keys} - {*metrics.found}):
            if ":" in key or isinstance(self._settings, LogSettings):
                log.warning(f"info_keys names {key!r}, but no step of the first evaluation had such a number.")
        self._has_played = True
        if result.capped and not self._has_warned:
            self._has_warned = True
            warn_of_cap(result, "eval_max_steps")
        if self.best and score < self.score_of(self.best) and not self._is_best_confirmed:
            self._score_again(self.best)
        self._is_best_confirmed = True
        # A return that breaks the limit reaches no target_return.
        self.latest = score.value if score.keeps_limit else None
        self._note(score.value)
        if score.cost is not None:
            self._costs.append([self._loop.step, score.cost])
        snapshot = self._loop.snapshot()
        snapshot["episodes"] = len(self._seeds)
        _write_score(snapshot, score)
        snapshot["played_on"] = self._played_on
        self._keep_finalists(snapshot)
        assert self.best
        self.best["played_on"] = self._played_on
        return _scalars(result, metrics.found), score

    def _keep_finalists(self, snapshot: Snapshot) -> None:
        finalists = [*self._runners_up, *filter(None, [self.best]), snapshot]
        self._keep_if_best(snapshot)
        if self._settings.playoff_share * self._settings.steps >= _FEWEST_PLAYOFF_STEPS:
            others = sorted((each for each in finalists if each is not self.best), key=self.score_of)
            self._runners_up = others[-_RUNNERS_UP:]

    def hold_playoff(self) -> None:
        """The best of many noisy scores is partly luck, so the best few and the last play further episodes."""
        budget = self._settings.playoff_share * self._loop.step
        if not self.best:
            return
        last = self._loop.snapshot()
        finalists = {each["step"]: each for each in (last, *self._runners_up, self.best)}
        if len(finalists) == 1 or budget < max(_FEWEST_PLAYOFF_STEPS, len(finalists) * self._last_cost):
            return
        # The latest first, since a tie goes to the policy that has learned from more.
        snapshots = [finalists[step] for step in sorted(finalists, reverse=True)]
        next_seed = partial(episode_seed, generator(self._settings.seed, Stream.SELECTION, 3), Stream.SELECTION)
        players = [partial(self._play_as, each) for each in snapshots]
        with self._signals.in_environment():
            results = playoff(players, next_seed, len(self._seeds), lambda so_far: steps_in(so_far) / budget)
            winner = snapshots[max(range(len(results)), key=lambda index: results[index].score.rank)]
            if winner is self.best:
                return
            if winner is last:
                _write_score(last, self._play().score)
                last |= {"episodes": len(self._seeds), "played_on": self._played_on}
        # A limit is kept or broken on the episodes of the evaluations, for every part of tfq alike.
        if self.score_of(winner).keeps_limit:
            self._runners_up = [each for each in (*self._runners_up, self.best) if each is not winner][-_RUNNERS_UP:]
            self.best = winner

    def judge_best(self, deadline: float) -> Verdict | None:
        """Judges the best policy on fresh episodes."""
        settings = self._settings
        assert self._env and self.best
        arena = Arena(self._env, self._recipe, settings.eval_max_steps, self._budget, self._heed)
        steps = int(max(_SHARE_OF_THE_VERDICT * self._loop.step, _FEWEST_VERDICT_STEPS))
        first = min(max(len(self._seeds), 2), 10)
        try:
            with self._signals.in_environment(), self._acting_as(self.best):
                constant = arena.best_constant(steps, (time.monotonic() + deadline) / 2)
                return judge(arena, self._policy, constant, settings.against, first, steps, deadline)
        except SignalReceived:
            raise
        # Whatever the environment or a rival makes of these episodes, the run keeps its export.
        except Exception as error:
            log.warning(f"The policy could not be judged on fresh episodes. {error}")
            return None

    def seconds_to_end(self, is_judged: bool) -> float:
        """Forecasts the time for the last evaluation, the playoff and the verdict."""
        settings, step = self._settings, self._loop.step
        if not settings.eval_freq:
            return 0.0
        evaluation = self._last_cost or len(self._seeds) * (self._logger.mean_length if self._logger.recent else 0)
        share = settings.playoff_share + _SHARE_OF_THE_VERDICT * is_judged
        # Both often end early, with a clear result.
        steps = evaluation * (1 + 2 * is_judged) + 0.7 * share * settings.expected_steps(step)
        return steps * (self._seconds_for_a_step or self._logger.seconds / step)

    @contextmanager
    def _acting_as(self, snapshot: Snapshot) -> Iterator[None]:
        policy, current = self._loop.policy, self._loop.snapshot()
        try:
            policy.load(snapshot)
            yield
        finally:
            policy.load(current)

    def _play_as(self, snapshot: Snapshot, seeds: Sequence[int]) -> Evaluation:
        with self._acting_as(snapshot):
            return self._play(seeds=seeds)

    def _heed(self, episodes: int) -> None:
        self._signals.heed()

    def _play(self, metrics: InfoMetrics | None = None, seeds: Sequence[int] = ()) -> Evaluation:
        assert self._env
        actor = self._policy.bind(self._env.spec)
        cap = self._settings.eval_max_steps
        return play(actor, self._env, seeds or self._seeds, cap, self._heed, metrics, budget=self._budget)

    def _score_again(self, best: Snapshot) -> None:
        """The environment's code or data may have changed since the run was stopped, under the same name."""
        score = self._play_as(best, self._seeds).score
        if not math.isclose(score.value, best["mean_return"], rel_tol=1e-3):
            log.warning(
                f"The best policy so far, of step {best['step']:,}, scored {best['mean_return']:.6g} and now scores "
                f"{score.value:.6g}, so the environment has changed or ignores its seed. The new score counts."
            )
        _write_score(best, score)


def _write_score(policy: Snapshot, score: Score) -> None:
    policy["mean_return"] = score.value
    if score.cost is not None:
        policy["mean_cost"] = score.cost


def _scalars(result: Evaluation, info: dict[str, float]) -> dict[str, float]:
    scalars = {MEAN_REWARD: result.mean_return, "eval/mean_ep_length": result.mean_length}
    if result.mean_cost is not None:
        scalars["eval/mean_cost"] = result.mean_cost
    if result.success_rate is not None:
        scalars["eval/success_rate"] = result.success_rate
    # A user's key must not take the place of one of these.
    return scalars | {f"eval/{'info.' * (f'eval/{key}' in scalars)}{key}": mean for key, mean in info.items()}
