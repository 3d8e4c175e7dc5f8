"""A list of items in an observation. Inside tfq each of an item's arrays is padded along a first axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq.spaces.paths import Path, dotted, follow
from tfq.utils.errors import RunError

if TYPE_CHECKING:
    from tfq.spaces.leaves import Leaf

MASK = "action_mask"


@dataclass(frozen=True)
class ItemList:
    path: Path
    count: str  # the input that holds its length. Padded arrays have none, and the mask tells their items
    is_stacked: bool  # given as arrays with a row for each item, and not item by item
    length: int  # to which it is padded
    limit: int
    is_chosen_from: bool = False

    @property
    def name(self) -> str:
        return dotted(self.path)

    @property
    def label(self) -> str:
        return repr(self.name)

    def present(self, observation: Mapping[str, Any], places: Any) -> Any:
        """Which places hold an item, for NumPy arrays or tensors. `places` counts from 0."""
        return observation[self.count][..., None] > places if self.count else observation[MASK] > 0

    def columns(self, value: Any, leaves: Sequence["Leaf"]) -> list[Any]:
        """For each leaf, its value in every item."""
        depth = len(self.path)
        try:
            if isinstance(value, Mapping) or (self.is_stacked and not _is_item_by_item(value)):
                columns = [follow(value, leaf.path[depth:]) for leaf in leaves]
            else:
                columns = [[follow(item, leaf.path[depth:]) for item in value] for leaf in leaves]
            lengths = set(map(len, columns))
        except (KeyError, IndexError, TypeError):
            parts = ", ".join(leaf.label for leaf in leaves)
            raise RunError(f"{self.label} must be a list of items with {parts}, not {value!r:.80}") from None
        if len(lengths) > 1:
            raise RunError(f"the arrays of {self.label} differ in their lengths, which are {sorted(lengths)}")
        return columns

    def padded(self, value: Any, leaves: Sequence["Leaf"], check_range: bool) -> tuple[dict[str, np.ndarray], int]:
        """With the number of its items."""
        columns, frame = self.columns(value, leaves), {}
        if (count := len(columns[0])) > min(self.length, self.limit):
            raise RunError(f"{self.label} has {count:,} items, and {self._bound}")
        for leaf, column in zip(leaves, columns, strict=True):
            frame[leaf.name] = leaf.blank()
            if count:
                frame[leaf.name][:count] = leaf.with_length(count).convert(column, check_range)
        return frame | ({self.count: np.array(count)} if self.count else {}), count

    @property
    def _bound(self) -> str:
        if self.limit <= self.length:
            return f"max_items is {self.limit:,}"
        return f"the action can choose among {self.length:,}"

    def legal(self, mask: np.ndarray | None, count: int) -> np.ndarray:
        """The user's mask, if there is one, without the places past the end. An empty list allows the first place."""
        legal = np.zeros(self.length, np.int8 if mask is None else mask.dtype)
        if mask is not None and (len(mask) < count or (not self.count and len(mask) != count)):
            raise RunError(f"{MASK!r} has {len(mask):,} entries, and {self.label} has {count:,} items")
        legal[:count] = 1 if mask is None else mask[:count]
        legal[0] = legal[0] if count else 1
        return legal


def _is_item_by_item(value: Any) -> bool:
    return isinstance(value, list) and (not value or isinstance(value[0], Mapping | tuple))
