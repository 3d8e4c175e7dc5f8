"""Evaluation during training, on its own environment and seeds, which keeps the best policy."""

import logging
import math
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

from tfq.config.groups import LogSettings
from tfq.config.settings import Settings
from tfq.evaluation.episodes import Moment, Spending, episode_seeds, play, warn_of_cap
from tfq.evaluation.info_metrics import InfoTally
from tfq.evaluation.results import Evaluation
from tfq.policies.backends.live import LiveModel
from tfq.policies.metadata import Description
from tfq.policies.policy import InferencePolicy
from tfq.runs.environments import played_on
from tfq.training.callbacks.best_policy import Chooser
from tfq.training.callbacks.logger import Logbook
from tfq.training.environments import Environments
from tfq.training.loop import Loop
from tfq.training.results import MEAN_REWARD, Report
from tfq.training.signals import HeldSignals, SignalReceived
from tfq.training.sources import LocalSource
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)

# Evaluation plays one step at a time. A batch of environments makes a cheap step up to this many times cheaper.
_MOST_SAVED = 4
# An update from a log takes at least as long as this many cheap steps.
_STEPS_FOR_AN_UPDATE = 4


class Selection(Chooser):
    def __init__(
        self,
        settings: Settings,
        environments: Environments,
        loop: Loop,
        logbook: Logbook,
        signals: HeldSignals,
        save: Callable[[], Any],
        state: dict[str, Any] | None,
    ) -> None:
        super().__init__(settings, loop, state)
        self._player = environments.judge
        self._logbook, self._signals, self._save = logbook, signals, save
        self._disturbs = environments.is_disturbed_by_judge
        self._played_on = played_on(environments.judged_on.env, environments.judged_on.kwargs)
        live = LiveModel(loop.policy, Description.of(settings, loop.policy, {}), loop.memory.reward_scale, loop.settle)
        self._policy = InferencePolicy(live.at(environments.envs.spec))
        # The same episodes each time, so that two policies' scores differ by the policies alone.
        self._seeds = episode_seeds(settings.seed, Stream.SELECTION, settings.eval_episodes)
        self._is_best_confirmed = self._has_warned = self._has_played = False
        # The steps of all evaluations so far, and of the last one.
        self._spent, self._last_cost = (state or {}).get("steps_played", (0, 0))

    def _can_afford(self) -> bool:
        """Whether `eval_share` has room for this evaluation, and for the one that ends the run."""
        settings, share = self._settings, self._settings.enforced_eval_share
        if share is None or self._step < 0:
            return True
        worth = _STEPS_FOR_AN_UPDATE if isinstance(settings, LogSettings) else 1 / min(settings.all_envs, _MOST_SAVED)
        room = (share * worth * self._loop.step - self._spent) / 2
        if room < self._last_cost:
            return False
        # Episodes may have grown since then. Before any has ended, they are as long as the open ones.
        open_length = 0 if isinstance(settings, LogSettings) else self._loop.step / settings.all_envs
        length = self._logbook.mean_length if self._logbook.recent else open_length
        return room >= len(self._seeds) * min(length, settings.eval_max_steps or math.inf)

    def state(self) -> dict[str, Any]:
        return {"selection": super().state()["selection"] | {"steps_played": [self._spent, self._last_cost]}}

    def _report(self) -> Report:
        self._loop.settle()
        try:
            started = time.monotonic()
            with self._signals.in_environment():
                scores = self._evaluate()
                if self._disturbs and isinstance(self._loop.source, LocalSource):
                    self._loop.source.replay()
            self._logbook.evaluation_seconds += time.monotonic() - started
            return self._logbook.report(scores)
        except SignalReceived:
            raise
        except Exception:
            # Evaluation changes nothing in the training state, so its failure need not cost any.
            self._save()
            raise

    def _evaluate(self) -> dict[str, float]:
        result, costs = self._play(tally := InfoTally(self._settings.info_keys))
        self._last_cost = sum(result.lengths)
        self._spent += self._last_cost
        scores = {"mean_return": result.mean_return} | costs
        for key in [] if self._has_played else sorted({*self._settings.info_keys} - {*tally.found}):
            if ":" in key or isinstance(self._settings, LogSettings):
                log.warning(f"info_keys names {key!r}, but no step of the first evaluation had such a number.")
        self._has_played = True
        if result.capped and not self._has_warned:
            self._has_warned = True
            warn_of_cap(result, "eval_max_steps")
        if self.best and self._rank(scores) < self._rank(self.best) and not self._is_best_confirmed:
            self._score_again(self.best)
        # A return that breaks the budget reaches no target_return.
        self.latest, self._is_best_confirmed = result.mean_return if self._rank(scores)[0] else None, True
        self._note(result.mean_return)
        # A tie goes to the later policy, which has learned from more.
        if self.best is None or self._rank(scores) >= self._rank(self.best):
            self.best = self._loop.snapshot() | scores | {"episodes": len(self._seeds)}
        self.best["played_on"] = self._played_on
        scalars = {MEAN_REWARD: result.mean_return, "eval/mean_ep_length": result.mean_length}
        scalars |= {f"eval/{name}": value for name, value in costs.items()}
        scalars |= {} if result.success_rate is None else {"eval/success_rate": result.success_rate}
        # A user's key must not take the place of the score that tuning reads.
        return scalars | {
            f"eval/{'info.' * (f'eval/{key}' in scalars)}{key}": mean for key, mean in tally.found.items()
        }

    def _rank(self, scores: dict[str, Any]) -> tuple[bool, float]:
        """Whether it keeps the budget, and then its return. Among those that do not, the cheapest is the best."""
        if (budget := self._settings.enforced_budget) and scores["mean_cost"] > budget.limit:
            return False, -scores["mean_cost"]
        return True, scores["mean_return"]

    def _play(self, tally: InfoTally | None = None) -> tuple[Evaluation, dict[str, float]]:
        """With its `mean_cost`, under a budget."""
        assert self._player
        spending = Spending(budget) if (budget := self._settings.enforced_budget) else None

        def each_step(moment: Moment) -> None:
            self._signals.heed()
            if spending:
                spending.see(moment)

        actor = self._policy.bind(self._player.spec)
        result = play(actor, self._player, self._seeds, self._settings.eval_max_steps, each_step, tally)
        return result, {"mean_cost": fmean(spending.totals)} if spending else {}

    def _score_again(self, best: dict[str, Any]) -> None:
        """The environment's code or data may have changed since an earlier sitting, under the same name."""
        policy, current = self._loop.policy, self._loop.snapshot()
        try:
            policy.load(best)
            result, costs = self._play()
        finally:
            policy.load(current)
        if not math.isclose(score := result.mean_return, best["mean_return"], rel_tol=1e-3):
            log.warning(
                f"The best policy so far, of step {best['step']:,}, scored {best['mean_return']:.6g} and now scores "
                f"{score:.6g}, so the environment has changed or ignores its seed. The new score counts."
            )
        best |= {"mean_return": score} | costs
