"""Attention over the items of a list, `[N, items, width]`, of which `present` flags those that are no padding.

Each item attends to the rest of the observation, and the whole to the items, so the cost is linear in their number.
"""

from typing import Any, NamedTuple

import numpy as np

from tfq.nn.layers import Portable, dense
from tfq.nn.runtime.arrays import Array, namespace

WIDTH, HEADS = 64, 4
_ABSENT = np.float32(-1e9)


class Items(NamedTuple):
    rows: Array
    present: Array


class Size(Portable):
    """Attention takes weighted means, which hide how many items there are."""

    def call(self, present: Array) -> Array:
        xp = namespace(present)
        return xp.log(1 + xp.sum(present))[:, None]


class Beside(Portable):
    """Appends its row's vector to every item."""

    def call(self, items: Array, vector: Array) -> Array:
        xp = namespace(items)
        return xp.concat([items, xp.zeros_like(items[..., :1]) + vector[:, None]])


class Pooled(Portable):
    """Each head takes a softmax of its scores, and with it the mean of its share of the values. No item gives 0."""

    def call(self, values: Array, scores: Array, present: Array) -> Array:
        xp, share = namespace(values), values.shape[2] // scores.shape[2]
        present = xp.expand(present, 1)
        scores = xp.where(present > 0, xp.transpose(scores, (0, 2, 1)), _ABSENT)
        weights = xp.exp(scores - xp.expand(xp.max(scores), -1))
        weights = weights / xp.expand(xp.sum(weights), -1) * present
        # One product gives every head's mean of all the values, of which each keeps its own.
        is_own = np.eye(scores.shape[1], dtype=np.float32).repeat(share, 1)
        return xp.sum(xp.transpose((weights @ values) * is_own, (0, 2, 1)))


class ByItem(Portable):
    """From `[N, items, atoms]` to `[N, atoms, items]`, or with `has_atoms` false to `[N, items]`."""

    def __init__(self, has_atoms: bool, name: str) -> None:
        super().__init__(name=name)
        self._has_atoms = has_atoms

    def call(self, x: Array) -> Array:
        return namespace(x).transpose(x, (0, 2, 1)) if self._has_atoms else x[..., 0]


class DuelingItems(Portable):
    """The mean of the advantages leaves the padding out, or values would depend on how much of it there is."""

    def call(self, value: Array, advantages: Array, present: Array) -> Array:
        xp = namespace(value)
        weights = present / xp.maximum(xp.sum(present), np.float32(1))[:, None]
        return value[:, None] + advantages - xp.expand(weights, 1) @ advantages


def attend(items: Items, rest: Array, activation: Any, name: str) -> tuple[Items, Array]:
    """The items as they are in the light of `rest`, and one vector for all of them."""
    seen = dense(Beside(name=f"{name}_beside")(items.rows, rest), WIDTH, f"{name}_item", activation=activation)
    pooled = Pooled(name=f"{name}_pooled")(seen, dense(seen, HEADS, f"{name}_scores"), items.present)
    return Items(seen, items.present), pooled
