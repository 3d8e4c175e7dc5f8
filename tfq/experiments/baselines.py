"""Policies that learn nothing, to set a score against: a random one, or the user's own rule."""

import inspect
from contextlib import closing
from typing import Any

import numpy as np

from tfq.core.actions import DiscreteActions, for_step
from tfq.core.errors import UsageError
from tfq.core.observations import MASK, Observation
from tfq.envs.imports import import_callable
from tfq.envs.player import Player
from tfq.envs.recipe import EnvRecipe
from tfq.evaluation.playing import Evaluation, play

RANDOM = "random"


class Baseline:
    def __init__(self, name: str) -> None:
        if name != RANDOM and ":" not in name:
            raise UsageError(f"--baseline must be {RANDOM} or module:function, not {name!r}.")
        self._rule = None if name == RANDOM else import_callable(name)
        self._name, self._random = name, np.random.default_rng(0)
        self._wants_mask = bool(self._rule) and MASK in inspect.signature(self._rule).parameters  # type: ignore[arg-type]

    def score(self, recipe: EnvRecipe, seeds: list[int], max_steps: int | None) -> Evaluation:
        with closing(Player(recipe)) as self._player:
            self._spec = self._player.spec
            return play(self, self._player, seeds, max_steps)

    def reset(self) -> None:
        if hasattr(self._rule, "reset"):
            self._rule.reset()  # type: ignore[union-attr]

    def _act_on(self, stacked: Observation, stochastic: bool) -> Any:
        actions, mask = self._spec.actions, stacked.get(MASK)
        if self._rule is None:
            choice = actions.random_choice(1, None if mask is None else mask[None], self._random)
            return for_step(actions, actions.to_env(choice, np))[0]
        action = self._rule(self._player.raw_observation, **{MASK: mask} if self._wants_mask else {})
        if not self._is_legal(action, mask):
            raise UsageError(
                f"{self._name} must return a legal action of {self._player.env.action_space}, not {action!r}."
            )
        return action

    def _is_legal(self, action: Any, mask: np.ndarray | None) -> bool:
        actions, space, array = self._spec.actions, self._player.env.action_space, np.asarray(action)
        if array.shape != actions.shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            return False
        typed = array.astype(space.dtype)
        if not isinstance(actions, DiscreteActions):
            return space.contains(typed)
        if not (space.contains(typed) and (typed == array).all()):
            return False
        return mask is None or bool(mask[actions.to_choice(typed)[0] + actions.offsets].all())
