"""A policy's action, with the probability that a log has to record for it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfq.policies.actor import Actor
from tfq.policies.backends.base import Backend, Decision, Model
from tfq.policies.backends.rule import RuleBackend
from tfq.policies.backends.rule_noise import NoiseWatch
from tfq.policies.metadata import GREEDY, INSPECT, SAMPLE
from tfq.policies.policy import InferencePolicy
from tfq.spaces.actions import ActionSpec, for_step, random_action
from tfq.spaces.observations import Observation
from tfq.spaces.propensities import (
    as_logged,
    epsilon_greedy,
    exploring,
    propensity,
)
from tfq.spaces.rollout import Turn
from tfq.utils.errors import UsageError


class Proposal(NamedTuple):
    action: Any  # as `env.step` takes it, with an index for a category
    chance_of: Callable[[np.ndarray], float]  # any action


def certain(action: Any) -> Proposal:
    # A copy, since an environment may change the one that it gets.
    kept = np.array(action)
    return Proposal(action, lambda other: float(np.array_equal(other, kept)))


NOTHING = Proposal(None, lambda _: 0.0)


def watched_for_noise(policy: InferencePolicy) -> tuple[InferencePolicy, NoiseWatch | None]:
    """A rule may add noise of its own, and then nobody knows its probabilities. Other backends need no watch."""
    if not isinstance(policy.backend, RuleBackend):
        return policy, None
    backend, watch = policy.backend.watched()
    return replace(policy, backend=backend), watch


def require_known_chances(backend: Backend, stochastic: bool, epsilon: float) -> None:
    backend.signature(stochastic)
    if epsilon:
        backend.require_free_actions("epsilon")
    if not isinstance(backend, Model):
        return
    actions = backend.spec.actions
    explores = backend.description.explore
    if not stochastic or (actions.is_discrete and not explores):
        return
    if epsilon:
        raise UsageError(
            "This policy's sampled action has a known density only alone. Leave out stochastic, or epsilon."
        )
    if actions.is_rounded and not explores:
        raise UsageError(
            "A sampled action has no known density once it is rounded to whole numbers. Leave out stochastic."
        )


def proposed(
    actor: Actor, observation: Observation, stochastic: bool, raw: Any, turn: Turn | None = None
) -> tuple[Proposal, Decision]:
    """Moves the actor on by one step."""
    backend = actor.backend
    actions = actor.spec.actions
    if not (stochastic and isinstance(backend, Model)):
        decision = actor.decide(observation, raw, turn, GREEDY)
        return certain(decision.actions[0]), decision
    if backend.description.explore or actions.box or not actions.discrete:
        decision = actor.decide(observation, raw, turn, SAMPLE)
        if decision.fell_back:
            return certain(decision.actions[0]), decision
        chance = as_logged(actions, math.exp(decision.outputs["log_prob"][0]))
        return Proposal(decision.actions[0], lambda _: chance), decision
    # Drawn here, since a model's own draws follow no seed.
    decision = actor.decide(observation, raw, turn, INSPECT)
    chances = np.asarray(decision.outputs["probabilities"], float)[0]
    offsets = actions.discrete.offsets
    choice = [actor.random.choice(len(each), p=each / each.sum()) for each in np.split(chances, offsets[1:])]
    own = for_step(actions, actions.to_env(np.array([choice]), np))[0]
    return Proposal(own, lambda action: float(chances[actions.to_choice(action)[0] + offsets].prod())), decision


def require_room_for_noise(backend: Backend, actions: ActionSpec, is_drawn: bool) -> None:
    backend.require_free_actions("noise")
    if is_drawn:
        raise UsageError("noise explores near a policy's one action, and these actions are drawn at random already.")
    if not actions.has_floats:
        raise UsageError(f"noise moves continuous actions, and this one is {actions.summary}. Use epsilon.")
    if not actions.is_bounded:
        raise UsageError("noise is a share of each action's range, so it needs bounds on each, which this Box lacks.")


def with_noise(
    own: Any, actions: ActionSpec, mask: np.ndarray | None, noise: float, epsilon: float, random: np.random.Generator
) -> tuple[Any, float]:
    """Returns an action within the share `noise` of the range from `own`, and its density.

    With the probability `epsilon` it is any legal one, and the density counts both ways.
    """
    # A range spans 2 in the units of a choice.
    drawn_from = exploring(actions, np.array(own)[None], None if mask is None else mask[None], epsilon, reach=2 * noise)
    action = drawn_from.sample(1, random)
    return for_step(actions, action)[0], as_logged(actions, math.exp(drawn_from.log_prob(action)[0]))


def with_epsilon(
    proposal: Proposal, actions: ActionSpec, mask: np.ndarray | None, epsilon: float, random: np.random.Generator
) -> tuple[Any, float]:
    """Returns the proposed action, or with the probability `epsilon` a random legal one, and what a log records."""
    taken = epsilon_greedy(lambda: proposal.action, lambda: random_action(actions, mask, random), epsilon, 1, random)
    action = np.array(taken)
    return taken, propensity(actions, action, proposal.chance_of(action), mask, epsilon)
