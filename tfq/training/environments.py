"""A run's environments: those that it trains on and the one that it is evaluated on, vetted before the first step."""

import logging
from contextlib import ExitStack
from dataclasses import replace

from tfq.config.settings import Settings
from tfq.envs.batched.envs import IGNORES_SEED, BatchedEnvs
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.diagnostics.shared_state import (
    FEWEST_STEPS,
    MOST_STEPS,
    WARNINGS,
    Playthrough,
    Sharing,
    Trial,
    play_through,
    shared_state,
    sharing,
)
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import as_turn_based, open_turn_based
from tfq.envs.vector.sync import SyncEnvs, further_copy, sharing_among, vectorise
from tfq.runs.environments import selection_recipe
from tfq.training.signals import watched_for_hanging
from tfq.utils.errors import TfqError, UnfitEnvironment

log = logging.getLogger(__name__)

# Enough to tell a changed environment from one that varies by chance.
_REPEATS = 5


class Environments:
    """A hazard refuses a new run. One that has made progress is only warned, so that it can still be finished."""

    def __init__(self, settings: Settings, recipe: EnvRecipe, n_envs: int, kind: str, is_new: bool) -> None:
        recipe = replace(recipe, is_strict=is_new)
        self.recipe, self.eval_recipe = recipe, selection_recipe(settings, recipe)
        self.eval_env: CheckedEnv | None = None
        trial = Trial(min(max(settings.steps // 100, FEWEST_STEPS), MOST_STEPS), settings.steps // 50)
        with ExitStack() as opened:
            self.envs = vectorise(recipe, n_envs, kind)
            opened.callback(self.envs.close)
            self._hazards = list(self.envs.hazards)
            with watched_for_hanging():
                among_copies = with_eval_env = sharing_among(self.envs, trial)
            if among_copies is Sharing.STATE:
                self._hazards.append(shared_state(recipe.name, isinstance(self.envs, SyncEnvs)))
            if settings.eval_freq and not (self._hazards and is_new):
                self.eval_env = self._open_eval_env(opened)
                if self.envs.copies and (n_envs == 1 or self.eval_recipe != recipe):
                    with watched_for_hanging():
                        with_eval_env = sharing(self.envs.copies[0], self.eval_env, trial, other_steps=False)
            if self._hazards and is_new:
                raise UnfitEnvironment(self._hazards[0])
            warnings = [*self._hazards, WARNINGS.get(among_copies), WARNINGS.get(with_eval_env)]
            if isinstance(self.envs, BatchedEnvs) and not self.envs.repeats:
                warnings.append(IGNORES_SEED)
            for warning in dict.fromkeys(warnings):
                if warning:
                    log.warning(warning)
            # Then the open episodes have to be played again after each evaluation.
            self.is_disturbed_by_evaluation = with_eval_env is Sharing.STATE
            self.close = opened.pop_all().close

    def _open_eval_env(self, opened: ExitStack) -> CheckedEnv:
        if self.eval_recipe == self.recipe:
            eval_env = as_turn_based(further_copy(self.recipe))
            opened.callback(eval_env.close)
            return eval_env
        before = {play_through(copy, Trial()) for copy in [*self.envs.copies[:1]] * 2}
        try:
            eval_env = open_turn_based(self.eval_recipe)
        except Exception as error:
            if not isinstance(error, TfqError):
                error.add_note("This is the environment for evaluation. If only one may exist, set eval_freq=0.")
            raise
        opened.callback(eval_env.close)
        self._hazards += eval_env.hazards
        if len(before) == 1 and None not in before and self._now_plays_otherwise(before):
            self._hazards.append(
                f"Making the environment for evaluation has changed how {self.recipe.name} plays in training, so its "
                "arguments end up in a global or a class attribute. Keep them on self, or set vec_env=subprocess."
            )
        return eval_env

    def _now_plays_otherwise(self, before: set[Playthrough | None]) -> bool:
        after = play_through(copy := self.envs.copies[0], Trial())
        return after not in {None, *before} and all(play_through(copy, Trial()) == after for _ in range(_REPEATS))
