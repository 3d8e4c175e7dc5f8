"""Many legal observations, made from the few real ones that a checkpoint keeps."""

import math
from collections.abc import Iterator

import numpy as np

from tfq.policies.metadata import Description
from tfq.spaces.observations import MASK, Leaf, Observation
from tfq.spaces.sequence_batches import with_list_mask

PROBES = 1000
_MOST_NUMBERS_AT_ONCE = 2**22
_SHARE_MISSING = 0.1


def probes(real: Observation, description: Description) -> Iterator[Observation]:
    """Batches of one size within any limits, with at least `PROBES` rows in all. The real ones come first."""
    spec = description.spec.observations
    leaves, random = spec.leaves, np.random.default_rng(0)
    count = len(real[leaves[0].name])
    rows = int(np.clip(_MOST_NUMBERS_AT_ONCE // max(1, sum(math.prod(leaf.shape) for leaf in leaves)), 2, 100))
    for start in range(0, PROBES, rows):
        batch = {leaf.name: _varied(leaf, real[leaf.name], rows, description, random) for leaf in leaves}
        for name, values in batch.items():
            known = real[name][start : min(start + rows, count)]
            values[: len(known)] = known
        if description.limits:
            batch = description.limits.clipped(batch, spec)
        if (chosen := spec.chosen) and chosen.count:
            # A drawn mask may allow only places past the end.
            batch[MASK][:, 0] |= ~with_list_mask(spec, batch)[MASK].any(1)
        yield with_list_mask(spec, batch)


def _varied(
    leaf: Leaf, real: np.ndarray, rows: int, description: Description, random: np.random.Generator
) -> np.ndarray:
    shape = (rows, *leaf.shape)
    if leaf.name == MASK:
        actions = description.spec.actions.discrete
        assert actions
        mask = (random.random(shape) < 0.5).astype(leaf.dtype)
        np.put_along_axis(mask, actions.random_choice(rows, None, random) + actions.offsets, 1, 1)
        return mask
    if leaf.kind != "box":
        return random.integers(*leaf.limits, shape, endpoint=True).astype(leaf.dtype)
    one, other = (real[random.integers(len(real), size=rows)] for _ in range(2))
    one = np.nan_to_num(one)
    seen = description.ranges.get(leaf.name)
    if seen and len(seen["low"]) in (math.prod(leaf.shape), math.prod(leaf.frame_shape)):
        low, high = (np.resize(np.array(end, float), leaf.shape) for end in (seen["low"], seen["high"]))
        is_known = np.isfinite(high - low) & (low <= high)
        drawn = np.where(is_known, low, 0) + random.random(shape) * np.where(is_known, high - low, 0)
        other = np.where(is_known & (random.random(shape) < 0.5), drawn, other)
    # From `one`, so that a large whole number keeps its last digits.
    step = random.random(shape) * (other.astype(float) - one)
    if leaf.may_lack:
        step[random.random(shape) < _SHARE_MISSING] = np.nan
    return (one + (step if leaf.dtype == "float32" else step.astype(np.int64))).astype(leaf.dtype)
