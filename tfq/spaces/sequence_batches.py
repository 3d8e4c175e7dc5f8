"""The lists in a batch of observations, between the forms in which callers, networks and logs have them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfq.spaces.observations import Observation, ObservationSpec
from tfq.spaces.paths import Path, nested
from tfq.spaces.sequences import MASK
from tfq.utils.arrays import NUMPY


def with_list_mask(spec: ObservationSpec, rows: Mapping[str, Any], xp: Any = NUMPY) -> Observation:
    """`ItemList.legal` for a batch. In a graph, `xp` has its array functions."""
    chosen = spec.chosen
    if not (chosen and chosen.count):
        return dict(rows)
    first, count = rows[spec.members[chosen][0].name], rows[chosen.count][:, None]
    places = xp.places(first, 1)
    legal = (count > places) & (rows[MASK] > 0) if spec.mask_source else count > places
    return {**rows, MASK: xp.astype(legal | ((count < 1) & (places < 1)), "int64")}


def as_stored(spec: ObservationSpec, rows: Mapping[str, np.ndarray]) -> Observation:
    """With blanks for whatever the padding held, and as long as the spec has it, or as the longest list."""
    result = dict(rows)
    for leaf in spec.leaves:
        if items := spec.along.get(leaf.name):
            present = items.present(rows, np.arange(rows[leaf.name].shape[1]))
            length = max(items.length, int(np.flatnonzero(present.any(0)).max(initial=0)) + 1)
            given, present = rows[leaf.name][:, :length], present[:, :length] | (leaf.name == MASK)
            blank = leaf.with_length(length).blank() * (leaf.name != MASK)
            result[leaf.name] = np.repeat(blank[None], len(given), 0)
            result[leaf.name][:, : given.shape[1]][present] = given[present]
    return result


def raw_parts(spec: ObservationSpec, row: Observation) -> dict[Path, Any]:
    """Of one observation, each list as the environment has it, by its path."""
    parts = {}
    for items, leaves in spec.members.items():
        count = int(row[items.count]) if items.count else None
        columns = {leaf.path[len(items.path) :]: row[leaf.name][:count].copy() for leaf in leaves}
        each = (nested(dict(zip(columns, item, strict=True))) for item in zip(*columns.values(), strict=True))
        parts[items.path] = nested(columns) if items.is_stacked else tuple(each)
    return parts
