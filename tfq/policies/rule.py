"""Policies that learn nothing, to set a score against: random play, the best constant action, or a user's rule."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, Self

import gymnasium as gym
import numpy as np

from tfq.envs.atari import is_atari
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.envs.imports import import_callable
from tfq.envs.isolation.surroundings import exited
from tfq.envs.turns import open_turn_based
from tfq.evaluation.best_constant import constant_action, constant_name, plain_action, search_by_playing
from tfq.evaluation.episodes import play
from tfq.evaluation.info_metrics import InfoTally
from tfq.evaluation.results import Evaluation
from tfq.policies.policy import LoadedPolicy
from tfq.policies.rule_noise import NoiseWatch
from tfq.spaces.action_leaves import flattened
from tfq.spaces.actions import ActionSpec, DiscreteActions, for_step
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.paths import copied
from tfq.spaces.propensities import is_allowed
from tfq.spaces.rollout import Turn
from tfq.utils.errors import RunError, UsageError
from tfq.utils.references import reference_to

RANDOM, CONSTANT = "random", "constant"

Rule = Callable[..., Any]
"""From a raw observation, and `action_mask` if it has such a parameter, to an action."""


def is_baseline(source: Any) -> bool:
    """A path that exists wins over the other readings."""
    if not isinstance(source, str):
        return callable(source)
    module, _, name = source.rpartition(":")
    names_a_rule = bool(module) and "://" not in source and all(part.isidentifier() for part in name.split("."))
    return (source in (RANDOM, CONSTANT) or names_a_rule) and not os.path.exists(source)


class Baseline:
    def __init__(self, source: str | Rule) -> None:
        self.is_random, self.is_constant = (isinstance(source, str) and source == each for each in (RANDOM, CONSTANT))
        self.choice: np.ndarray | None = None  # the constant one, once it has been found
        if not (callable(source) or self.is_random or self.is_constant or (isinstance(source, str) and ":" in source)):
            raise UsageError(f"--baseline must be {RANDOM}, {CONSTANT} or module:function, not {source!r}.")
        # By its module's name, since importing that would load TensorFlow.
        if type(source).__module__ == "tfq.exporting.keras_model":
            raise UsageError(
                "A run's Keras model takes batches and gives a dict, so it is no rule. Pass the run itself, or a "
                "function that gives the model's action for one observation."
            )
        if isinstance(source, str):
            self.name, self.rule = source, import_callable(source) if ":" in source else None
        else:
            self.name, self.rule = reference_to(source) or getattr(source, "__name__", type(source).__name__), source
        self.wants_mask = self.rule is not None and _wants_mask(self.rule, self.name)
        # A loaded policy's `act` would otherwise carry its state from one episode into the next.
        owner = getattr(self.rule, "__self__", None)
        self._reset = getattr(owner if isinstance(owner, LoadedPolicy) else self.rule, "reset", None)

    @property
    def has_state(self) -> bool:
        return self._reset is not None

    def reset(self) -> None:
        if self._reset:
            self._reset()

    def meet(self, player: CheckedEnv) -> None:
        """The best constant action is that of the first environment that it is to play."""
        if self.is_constant and self.choice is None:
            self.choice = search_by_playing(player)
            self.name = constant_name(plain_action(player.spec.actions, self.choice))

    def blind_action(self, actions: ActionSpec, mask: np.ndarray | None, random: np.random.Generator) -> Any:
        """Returns the action of one that has no rule."""
        if self.choice is None:
            return random_action(actions, mask, random)
        return constant_action(actions, self.choice, mask)

    def watched(self) -> tuple[Self, NoiseWatch | None]:
        """The same policy, with a watch on whether its rule adds noise."""
        if self.rule is None:
            return self, None
        watched = copy.copy(self)
        watched.rule = watch = NoiseWatch(self.rule, self.name)
        return watched, watch

    def recipe(
        self, env: EnvSource | None, kwargs: Mapping[str, Any], wrappers: Sequence[WrapperEntry] | None
    ) -> EnvRecipe:
        """An Atari game is played as a trained policy plays it, or the scores would mean different things."""
        if env is None:
            raise UsageError(f"{self.name} was trained on no environment, so name one with --env, or env= in Python.")
        return EnvRecipe(env, kwargs, wrappers or (), atari=isinstance(env, str) and is_atari(env))

    def require_can_sample(self) -> None:
        if not self.is_random:
            raise UsageError(f"{self.name} is a rule, which has no distribution to sample. Leave out stochastic.")

    def score(self, recipe: EnvRecipe, seeds: list[int], cap: int | None, seed: int, tally: InfoTally) -> Evaluation:
        with closing(open_turn_based(recipe)) as player:
            return play(Seated(self, player, seed), player, seeds, cap, tally=tally)

    def ask(self, observation: Any, mask: Any) -> Any:
        """The rule's answer as it is."""
        assert self.rule is not None
        try:
            return self.rule(observation, **{MASK: mask} if self.wants_mask else {})
        except SystemExit as error:
            raise exited(error) from error

    def checked(self, action: Any, actions: ActionSpec, space: gym.Space, mask: np.ndarray | None) -> Any:
        """The rule's answer as a `CheckedEnv` takes it."""
        typed = (_legal_leaves if actions.parts else _legal)(action, actions, space, mask)
        if typed is None:
            allowed = "" if mask is None else f" under the mask {np.array2string(mask, threshold=50)}"
            raise UsageError(f"{self.name} must return a legal action of {space}{allowed}, not {action!r:.200}.")
        if actions.parts:
            return typed
        # A rule's own floats keep their precision.
        is_exact = isinstance(action, np.ndarray) and action.dtype.kind == typed.dtype.kind == "f"
        return action if is_exact else for_step(actions, typed[None])[0]


class Seated:
    """A baseline at one environment, as `play` takes a policy. `seed` gives the random actions."""

    def __init__(self, baseline: Baseline, player: CheckedEnv, seed: int) -> None:
        self._baseline, self._player, self._spec = baseline, player, player.spec
        self._random = np.random.default_rng(seed)
        baseline.meet(player)
        if player.spec.agents and baseline.has_state:
            raise UsageError(f"{baseline.name} has a reset method, so it plays one agent at a time, and no team.")

    def _turn_to(self, turn: Turn) -> None:
        """It remembers nothing."""

    def reset(self) -> None:
        self._baseline.reset()

    def _act_on(self, stacked: Observation, stochastic: bool) -> Any:
        baseline, actions, mask = self._baseline, self._spec.actions, stacked.get(MASK)
        if baseline.rule is None:
            return baseline.blind_action(actions, mask, self._random)
        # A copy, since the rule may write into it, and it may be the environment's own state or another agent's view.
        action = baseline.ask(copied(self._player.raw_observation), self._spec.observations.mask_for_rule(mask))
        return baseline.checked(action, actions, self._player.action_space, mask)


def random_action(actions: ActionSpec, mask: np.ndarray | None, random: np.random.Generator) -> Any:
    choice = actions.random_choice(1, None if mask is None else mask[None], random)
    return for_step(actions, actions.to_env(choice, np))[0]


def _wants_mask(rule: Rule, name: str) -> bool:
    if isinstance(rule, type):
        raise UsageError(f"{name} is a class. A rule is a function of the observation, or an object that is called so.")
    try:
        signature = inspect.signature(rule)
    except ValueError:
        # A function that is written in C may not tell.
        return False
    wants_mask = MASK in signature.parameters
    try:
        signature.bind(None, **{MASK: None} if wants_mask else {})
    except TypeError:
        raise UsageError(
            f"{name} takes {signature}, and a rule takes (observation) or (observation, {MASK})."
        ) from None
    return wants_mask


def _legal_leaves(action: Any, actions: ActionSpec, space: gym.Space, mask: np.ndarray | None) -> np.ndarray | None:
    try:
        row = flattened(actions.parts, action)
    except RunError:
        return None
    if not np.isfinite(row).all() or any(part.is_whole and (row[part.columns] % 1).any() for part in actions.parts):
        return None
    choice, is_inside = actions.logged_choice(row[None])
    return row if is_inside[0] and is_allowed(actions, choice, None if mask is None else mask[None])[0] else None


def _legal(action: Any, actions: ActionSpec, space: gym.Space, mask: np.ndarray | None) -> np.ndarray | None:
    """The action in the space's dtype, if the space and the mask allow it."""
    try:
        array = np.asarray(action)
    except ValueError:
        return None
    if array.shape != actions.shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        return None
    typed = array.astype(space.dtype)
    if not space.contains(typed) or (typed.dtype.kind != "f" and not (typed == array).all()):
        return None
    if mask is not None and isinstance(actions, DiscreteActions):
        return typed if mask[actions.to_choice(typed)[0] + actions.offsets].all() else None
    return typed
