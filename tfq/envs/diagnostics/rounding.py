"""Noticing a feature that float32, the type of the networks and of the export's inputs, cannot carry."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfq.spaces.observations import Leaf, ObservationSpec

# Of the range that a feature has covered.
_HARMFUL_ERROR = 0.25
# Of a feature's size. Below this, its changes are taken for the rounding of the environment's own float64.
_REAL_CHANGE = 1e-12


class RoundingWatch:
    def __init__(self, spec: ObservationSpec) -> None:
        self._leaves = [leaf for leaf in spec.leaves if leaf.dtype == "float32" and not leaf.items]
        self._extremes: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self.count = 0

    def see(self, raw: Any) -> None:
        """Takes an observation as the environment gave it."""
        self.count += 1
        self._leaves = [leaf for leaf in self._leaves if getattr(leaf.pick(raw), "dtype", None) != np.float32]
        for leaf in self._leaves:
            exact = np.array(leaf.pick(raw), np.float64).ravel()
            with np.errstate(all="ignore"):
                error = np.abs(exact - exact.astype(np.float32))
            lowest, highest, worst = self._extremes.get(leaf.name, (exact, exact, error))
            self._extremes[leaf.name] = np.minimum(lowest, exact), np.maximum(highest, exact), np.maximum(worst, error)

    def findings(self) -> Iterator[str]:
        """Each leaf is named once at most."""
        for leaf in [leaf for leaf in self._leaves if leaf.name in self._extremes]:
            lowest, highest, worst = self._extremes[leaf.name]
            spread = highest - lowest
            for index in np.flatnonzero((worst > _HARMFUL_ERROR * spread) & (spread > _REAL_CHANGE * abs(highest)))[:1]:
                self._leaves.remove(leaf)
                yield _lost(leaf, index, lowest[index], spread[index])


def _lost(leaf: Leaf, index: int, lowest: float, spread: float) -> str:
    return (
        f"float32 cannot carry element {index} of {leaf.label}, which lies near {lowest:.10g} and changes by only "
        f"{spread:.3g}, so the policy cannot see it. Subtract its offset in the environment, or make it a Box of int64."
    )
