"""An export with limits has to fall back just outside each of them, and nowhere inside."""

import logging
from collections.abc import Iterator

import numpy as np

from tfq.exporting.probes import probes
from tfq.policies.backends.base import Model
from tfq.policies.limits import FELL_BACK, Ends, Limits
from tfq.policies.metadata import GREEDY, SAMPLE, Description
from tfq.spaces.action_leaves import joined_outputs
from tfq.spaces.leaves import Leaf
from tfq.spaces.observations import STATE, Observation
from tfq.utils.errors import RunError

log = logging.getLogger(__name__)

_MOST_TRIED = 200
_NOTABLE_SHARE = 0.1


def warn_of_tight_limits(limits: Limits, description: Description, real: Observation) -> None:
    """A wrong index or unit would make the fallback the whole policy."""
    for leaf, ends in limits.by_leaf(description.spec.observations).items():
        is_outside = ~ends.contain(rows := real[leaf.name]).reshape(len(rows), -1).all(1)
        if is_outside.mean() >= _NOTABLE_SHARE:
            log.warning(
                f"{is_outside.sum():,} of {len(rows):,} observations from training lie outside the limits of "
                f"{leaf.name}, so the export will often fall back."
            )


def verify_limits(model: Model, limits: Limits, real: Observation) -> None:
    """`model` takes indices for categories, and gives one joined action."""
    description = model.description
    inside = {name: rows[:2] for name, rows in next(probes(real, description)).items()}
    if description.state_size:
        inside[STATE] = np.zeros((2, description.state_size), np.float32)
        inside[STATE] = model.run(GREEDY, inside)[STATE]
    flags = np.array([True, False])
    instead = joined_outputs(description.spec.actions.parts, description.fallback_outputs(inside, flags))
    for name, spoiled in _outside(limits, description, inside):
        for signature in (GREEDY, *[SAMPLE] * description.can_sample):
            served = model.run(signature, inside | {name: spoiled})
            if served[FELL_BACK].tolist() != flags.tolist():
                raise RunError(f"its {FELL_BACK} does not single out a row whose {name} lies outside its limits.")
            for output in served.keys() & instead.keys():
                if not np.allclose(served[output][0], instead[output][0], 1e-5, 1e-5):
                    raise RunError(f"outside the limits of {name}, its {output} is not that of the fallback.")


def _outside(limits: Limits, description: Description, inside: Observation) -> Iterator[tuple[str, np.ndarray]]:
    """Yields inputs whose first row has one element outside."""
    by_name = {leaf.name: (leaf, ends) for leaf, ends in limits.by_leaf(description.spec.observations).items()}
    for limit in limits.inputs[:_MOST_TRIED]:
        (leaf, ends), element = by_name[limit["input"]], limit["element"] or 0
        for value in _just_outside(leaf, ends, element):
            spoiled = inside[leaf.name].copy()
            spoiled.flat[element] = value
            yield leaf.name, spoiled


def _just_outside(leaf: Leaf, ends: Ends, element: int) -> list[float]:
    low, high = ends.low.flat[element], ends.high.flat[element]
    if leaf.dtype == "float32":
        # TensorFlow takes a subnormal number for 0.
        steps = [max(2e-7 * abs(float(end)), 1e-30) for end in (low, high)]
        with np.errstate(over="ignore"):
            return [np.nan, *np.array([float(low) - steps[0], float(high) + steps[1]]).astype(np.float32)]
    least, most = np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max
    if leaf.kind != "box":
        least, most = (np.broadcast_to(end, leaf.frame_shape).flat[element] for end in leaf.limits)
    return [value for value in (low - 1, high + 1) if least <= value <= most]
