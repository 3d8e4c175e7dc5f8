"""The chances with which an exploring policy acts. For a Box of floats they are densities, in the action's units."""

import math

import numpy as np

from tfq.spaces.actions import ActionSpec, BoxActions, DiscreteActions, MixedActions, box_side, discrete_side, sides_of

NEAR = 0.1
"""How far a continuous choice may lie from the greedy one, and still count as that. The bounds are 2 apart."""


def is_continuous(actions: ActionSpec) -> bool:
    box = box_side(actions)
    return box is not None and box.served_dtype != "int64"


def is_uniform(actions: ActionSpec) -> bool:
    """All discrete, all floats or all whole numbers. Only then does `nearness` mean anything."""
    return not (isinstance(actions, MixedActions) or (isinstance(actions, BoxActions) and actions.rounded))


def has_density(actions: ActionSpec) -> bool:
    """For a sample from a policy. Rounding it to whole numbers loses that."""
    box = box_side(actions)
    return box is None or not (box.served_dtype == "int64" or box.rounded)


def as_density(value: float) -> float:
    """In a log, 1 means that the action was certain. An even draw from 0 to 1 has that density too."""
    return 0.999999 if abs(value - 1) < 1e-6 else value


def legal_counts(actions: DiscreteActions, mask: np.ndarray | None) -> np.ndarray:
    """For each component."""
    return np.array(actions.sizes) if mask is None else np.add.reduceat(mask, actions.offsets, -1, dtype=int)


def is_allowed(actions: ActionSpec, choice: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """For each row."""
    if mask is None or not (picks := discrete_side(actions)):
        return np.ones(len(choice), bool)
    return np.asarray(np.take_along_axis(mask, choice[:, : picks.width].astype(int) + picks.offsets, 1).all(1))


def nearness(actions: ActionSpec, choice: np.ndarray, greedy: np.ndarray) -> np.ndarray:
    """For each row, the chance of `choice` under a policy that draws uniformly from what counts as `greedy`."""
    if isinstance(actions, DiscreteActions) or not is_continuous(actions):
        return (choice == greedy).all(1).astype(float)
    assert isinstance(actions, BoxActions)
    centre, half_range, lowest, highest = (np.asarray(each, float) for each in actions.scaling[:4])
    is_free = half_range > 0
    middle, reach = centre + half_range * greedy, NEAR * half_range
    widths = np.minimum(middle + reach, highest) - np.maximum(middle - reach, lowest)
    return (np.abs(choice - greedy) <= NEAR + 1e-5)[:, is_free].all(1) / widths[:, is_free].prod(1)


def anywhere(actions: ActionSpec, mask: np.ndarray | None) -> np.ndarray:
    """The chance of any one legal action, under a policy that draws uniformly from all. A Box needs bounds."""
    if isinstance(actions, DiscreteActions):
        return (1 / legal_counts(actions, mask)).prod(-1)
    assert isinstance(actions, BoxActions)
    spans = actions.spans + (not is_continuous(actions))
    return (1 / spans[spans > 0]).prod()


def exploring_chance(
    actions: ActionSpec, choice: np.ndarray, greedy: np.ndarray, mask: np.ndarray | None, epsilon: float
) -> np.ndarray:
    """Under an export with `explore`."""
    return (1 - epsilon) * nearness(actions, choice, greedy) + epsilon * anywhere(actions, mask)


def explored_choice(
    actions: ActionSpec, greedy: np.ndarray, mask: np.ndarray | None, epsilon: float, random: np.random.Generator
) -> np.ndarray:
    """A draw with those chances."""
    departs = random.random((len(greedy), 1)) < epsilon
    if isinstance(actions, DiscreteActions):
        return np.where(departs, actions.random_choice(len(greedy), mask, random), greedy)
    assert isinstance(actions, BoxActions)
    if not is_continuous(actions):
        whole = random.integers(np.array(actions.low), np.array(actions.high), greedy.shape, endpoint=True)
        return np.where(departs, actions.to_choice(whole), greedy)
    near = random.uniform(np.maximum(greedy - NEAR, -1), np.minimum(greedy + NEAR, 1)).astype(np.float32)
    return np.where(departs, actions.random_choice(len(greedy), None, random), near)


def chance_of_random_choice(actions: ActionSpec, action: np.ndarray, mask: np.ndarray | None) -> float:
    """Of one action, which `random_choice` has drawn, and which may have been rounded or clipped since."""
    if isinstance(actions, DiscreteActions):
        return float(anywhere(actions, mask))
    if isinstance(actions, MixedActions):
        return math.prod(chance_of_random_choice(side, action[at], mask) for side, at in sides_of(actions))
    centre, half_range, lowest, highest, anchor = actions.scaling
    value, span = action.ravel() - anchor, np.where(half_range > 0, 2.0 * half_range, 1)
    reach = 0.5 * np.array(actions.rounded or not is_continuous(actions))
    start = np.maximum(np.where(value <= lowest, -np.inf, value - reach), centre - half_range)
    end = np.minimum(np.where(value >= highest, np.inf, value + reach), centre + half_range)
    return float((np.where(end - start > 1e-6 * span, end - start, 1) / span).prod())
