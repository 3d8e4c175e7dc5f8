"""A user's function of the observation, as a backend."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from tfq.envs.imports import import_callable
from tfq.envs.isolation.surroundings import exited
from tfq.policies.backends.base import Decision
from tfq.policies.backends.baseline import Baseline
from tfq.policies.backends.rule_noise import NoiseWatch
from tfq.policies.backends.rule_rows import raw_observations, read_answers
from tfq.policies.history import newest_frames
from tfq.policies.policy import policy_behind
from tfq.spaces.action_leaves import flattened
from tfq.spaces.actions import ActionSpec, for_step
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.paths import copied
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError
from tfq.utils.references import reference_to

Rule = Callable[..., Any]
"""A rule maps a raw observation, and `action_mask` if it has such a parameter, to an action."""


class RuleBackend(Baseline):
    """It asks the rule about one row at a time, and checks each answer."""

    def __init__(self, source: str | Rule) -> None:
        # By its module's name, since importing that would load TensorFlow.
        if type(source).__module__ == "tfq.exporting.keras_model":
            raise UsageError(
                "A run's Keras model takes batches and gives a dict, so it is no rule. Pass the run itself, or a "
                "function that gives the model's action for one observation."
            )
        if isinstance(source, str):
            self.rule: Rule = import_callable(source)
            self._name = source
        else:
            self.rule = source
            self._name = reference_to(source) or str(getattr(source, "__name__", type(source).__name__))
        self._wants_mask = _wants_mask(self.rule, self._name)
        self._reset = _reset_of(self.rule)
        self._action_space: gym.Space | None = None
        self.has_hidden_state = self._reset is not None

    @property
    def name(self) -> str:
        return self._name

    def take_spaces(self, spec: EnvSpec, action_space: gym.Space | None) -> None:
        super().take_spaces(spec, action_space)
        self._action_space = action_space

    def watched(self) -> tuple[Self, NoiseWatch]:
        """Returns the same backend, with a watch on whether its rule adds noise."""
        watched = copy.copy(self)
        watched.rule = watch = NoiseWatch(self.rule, self._name)
        return watched, watch

    def reset(self) -> None:
        if self._reset:
            self._reset()

    def decide(self, signature: str, inputs: Observation, raw: Sequence[Any], random: np.random.Generator) -> Decision:
        masks = inputs.get(MASK)
        actions = []
        for row, observation in enumerate(raw):
            mask = None if masks is None else masks[row]
            # A copy, since the rule may write into it, and it may be the environment's state or another agent's view.
            answer = self.ask(copied(observation), self.spec.observations.mask_for_rule(mask))
            actions.append(self._checked(answer, mask))
        return Decision(inputs, actions, {})

    def greedy_choices(self, inputs: Observation, starts: np.ndarray) -> np.ndarray:
        """An answer that a table has no category for becomes `UNKNOWN`."""
        frames = newest_frames(self.spec.observations.stacked, inputs)
        answers = []
        for is_start, (observation, mask) in zip(starts.tolist(), raw_observations(self.spec, frames), strict=True):
            if is_start:
                self.reset()
            answer = self.ask(observation, mask)
            # A rule may write its next answer into the same array.
            answers.append(copy.deepcopy(answer) if isinstance(answer, np.ndarray | list | dict | tuple) else answer)
        return read_answers(self._name, answers, self.spec.actions, inputs.get(MASK))

    def act_without_spaces(self, observation: Any, mask: Any) -> Any:
        if mask is None and isinstance(observation, Mapping):
            return self.ask(observation, observation.get(MASK))
        if mask is not None and not self._wants_mask:
            raise UsageError(f"{self._name} has no parameter {MASK}, so it cannot honour one.")
        return self.ask(observation, mask)

    def ask(self, observation: Any, mask: Any) -> Any:
        """Returns the rule's answer, which nothing has checked."""
        try:
            return self.rule(observation, **{MASK: mask} if self._wants_mask else {})
        except SystemExit as error:
            raise exited(error) from error

    def _checked(self, answer: Any, mask: np.ndarray | None) -> Any:
        """Returns the rule's answer as `CheckedEnv.step` takes it."""
        actions = self.spec.actions
        space = self._action_space
        assert space is not None
        typed = _legal_leaves(answer, actions, mask) if actions.parts else _legal(answer, actions, space, mask)
        if typed is None:
            allowed = "" if mask is None else f" under the mask {np.array2string(mask, threshold=50)}"
            raise UsageError(f"{self._name} must return a legal action of {space}{allowed}, not {answer!r:.200}.")
        if actions.parts:
            return typed
        # A rule's own floats keep their precision.
        is_exact = isinstance(answer, np.ndarray) and answer.dtype.kind == typed.dtype.kind == "f"
        return answer if is_exact else for_step(actions, typed[None])[0]


def _reset_of(rule: Rule) -> Callable[[], None] | None:
    """A loaded policy's `act` needs that policy's `reset`, or it would carry its state into the next episode."""
    owner: Any = getattr(rule, "__self__", None)
    policy = policy_behind(owner)
    if policy and (policy.description or policy.backend.has_hidden_state):
        return owner.reset
    return getattr(rule, "reset", None)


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


def _legal_leaves(action: Any, actions: ActionSpec, mask: np.ndarray | None) -> np.ndarray | None:
    try:
        row = flattened(actions.parts, action)
    except RunError:
        return None
    if not np.isfinite(row).all() or any(part.is_whole and (row[part.columns] % 1).any() for part in actions.parts):
        return None
    choice, is_inside = actions.logged_choice(row[None])
    return row if is_inside[0] and actions.allows(choice, None if mask is None else mask[None])[0] else None


def _legal(action: Any, actions: ActionSpec, space: gym.Space, mask: np.ndarray | None) -> np.ndarray | None:
    """Returns the action in the space's dtype, if the space and the mask allow it."""
    try:
        array = np.asarray(action)
    except ValueError:
        return None
    if array.shape != actions.shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        return None
    typed = array.astype(space.dtype)
    if not space.contains(typed) or (typed.dtype.kind != "f" and not (typed == array).all()):
        return None
    return typed if mask is None or actions.allows(actions.to_choice(typed), mask[None])[0] else None
