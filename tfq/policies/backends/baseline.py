"""What the backends that learn nothing have in common, and the two simplest: random play and a constant action."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from tfq.policies.backends.base import Arrays, Backend, Batch, Decision, needs_spaces
from tfq.policies.batches import split_batch
from tfq.policies.metadata import GREEDY, SAMPLE
from tfq.spaces.actions import ActionSpec, for_env, for_step
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError

RANDOM = "random"
CONSTANT = "constant"


class Baseline(Backend):
    """It has no spaces of its own, and takes those of any environment."""

    has_spaces = False
    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec:
        if self._spec is None:
            raise needs_spaces()
        return self._spec

    def at(self, spec: EnvSpec, action_space: gym.Space | None = None) -> Self:
        fitted = copy.copy(self)
        fitted.take_spaces(spec, action_space)
        return fitted

    def take_spaces(self, spec: EnvSpec, action_space: gym.Space | None) -> None:
        self._spec = spec
        self.has_spaces = True

    def signature(self, stochastic: bool) -> str:
        if stochastic and not self.is_uniform:
            raise UsageError(f"{self.name} is a rule, which has no distribution to sample. Leave out stochastic.")
        return SAMPLE if stochastic else GREEDY

    def inspect(self, inputs: Observation) -> Arrays:
        raise UsageError(f"{self.name} has no network, so there is nothing to inspect.")

    def read(self, observation: Any, mask: Any) -> Observation:
        frame = self.spec.observations.flatten(observation, mask)
        if MASK in frame:
            require_legal_option(self.spec.actions, [frame[MASK]])
        return frame

    def read_batch(self, observations: Any, mask: Any) -> Batch:
        rows, masks = split_batch(observations, mask, masks_have_parts=bool(self.spec.actions.parts))
        frames = [self.read(row, row_mask) for row, row_mask in zip(rows, masks, strict=True)]
        leaves = self.spec.observations.leaves
        return Batch({leaf.name: np.array([frame[leaf.name] for frame in frames]) for leaf in leaves}, rows)


def require_legal_option(actions: ActionSpec, masks: Sequence[np.ndarray]) -> None:
    picks = actions.discrete
    if picks and not all(map(picks.has_legal_option, masks)):
        raise UsageError(f"{MASK} allows no action.")


def _count_rows(inputs: Observation) -> int:
    return len(next(iter(inputs.values())))


class RandomBackend(Baseline):
    """It draws uniformly from the legal actions."""

    name = RANDOM
    is_uniform = True

    def decide(self, signature: str, inputs: Observation, raw: Sequence[Any], random: np.random.Generator) -> Decision:
        actions = self.spec.actions
        choices = actions.random_choice(_count_rows(inputs), inputs.get(MASK), random)
        return Decision(inputs, for_step(actions, actions.to_env(choices, np)), {})

    def greedy_choices(self, inputs: Observation, starts: np.ndarray) -> np.ndarray:
        raise UsageError("Random play has no greedy action.")


class ConstantBackend(Baseline):
    """It repeats one choice. `evaluation` finds the best one, by playing or from a log."""

    def __init__(self) -> None:
        self.choice: np.ndarray | None = None
        self._name = CONSTANT

    @property
    def name(self) -> str:
        return self._name

    def settle_on(self, choice: np.ndarray, actions: ActionSpec) -> None:
        self.choice = choice
        self._name = constant_name(plain_action(actions, choice))

    def decide(self, signature: str, inputs: Observation, raw: Sequence[Any], random: np.random.Generator) -> Decision:
        actions = self.spec.actions
        return Decision(inputs, for_step(actions, actions.to_env(self._choices(inputs), np)), {})

    def greedy_choices(self, inputs: Observation, starts: np.ndarray) -> np.ndarray:
        return self._choices(inputs)

    def _choices(self, inputs: Observation) -> np.ndarray:
        assert self.choice is not None
        return nearest_legal(self.spec.actions, self.choice, _count_rows(inputs), inputs.get(MASK))


def nearest_legal(actions: ActionSpec, choice: np.ndarray, rows: int, mask: np.ndarray | None) -> np.ndarray:
    """Repeats a choice. Where a row's mask forbids it, the nearest legal option takes its place."""
    choices = np.tile(choice, (rows, 1))
    if mask is not None and (picks := actions.discrete):
        for component, legal in enumerate(np.split(mask, picks.offsets[1:], 1)):
            by_distance = np.abs(np.arange(legal.shape[1]) - choice[component]).argsort(kind="stable")
            choices[:, component] = by_distance[legal[:, by_distance].argmax(1)]
    return choices


def constant_action(actions: ActionSpec, choice: np.ndarray, mask: np.ndarray | None) -> Any:
    """Returns the action as a `CheckedEnv` takes it."""
    legal = nearest_legal(actions, choice, 1, None if mask is None else mask[None])
    return for_step(actions, actions.to_env(legal, np))[0]


def plain_action(actions: ActionSpec, choice: np.ndarray) -> Any:
    """Returns the action in the user's own terms, as JSON can hold it."""
    action = constant_action(actions, choice, None)
    return actions.categories[action] if actions.categories else _plain(for_env(actions, action))


def constant_name(action: object) -> str:
    return f"constant (always {action!r:.80})"


def _plain(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _plain(each) for key, each in action.items()}
    if isinstance(action, tuple | list):
        return [_plain(each) for each in action]
    if isinstance(action, np.ndarray | np.generic):
        return _plain(action.tolist())
    return float(f"{action:.7g}") if isinstance(action, float) else action
