"""Any supported observation as a flat dict of named arrays. The names are also the inputs of the SavedModel."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces

from tfq.spaces.action_leaves import ActionLeaves, flat_mask, nested_mask
from tfq.spaces.leaves import Leaf, describe_leaf
from tfq.spaces.paths import follow, take_name, walk
from tfq.spaces.sequence_spaces import NO_LISTS, ListOptions, lists_in
from tfq.spaces.sequences import MASK, ItemList
from tfq.spaces.stored import Json, leaves_from_json, leaves_to_json, with_tuples, without_empty
from tfq.utils.arrays import NUMPY, Array
from tfq.utils.errors import RunError, UnfitEnvironment
from tfq.utils.limits import MOST_ARRAYS, require_at_most

STATE = "recurrent_state"

Observation = dict[str, Array]
"""Arrays by the names of their leaves."""
MaskSource = Literal["observation", "info", "method"]


@dataclass(frozen=True)
class ObservationSpec:
    leaves: tuple[Leaf, ...]
    # Where the environment keeps a mask. A list that is chosen from has one even without.
    mask_source: MaskSource | None = None
    lists: tuple[ItemList, ...] = ()
    parts: ActionLeaves = ()  # of a Dict or Tuple action, if it has a mask
    is_joined: bool = False  # whether a network takes a table's columns as two arrays, and not one by one

    @classmethod
    def of(
        cls,
        space: spaces.Space,
        frames: int = 1,
        mask_source: MaskSource | None = None,
        mask_size: int = 0,
        options: ListOptions = NO_LISTS,
    ) -> Self:
        parts, taken = list(walk(space)), {MASK, STATE}
        require_at_most(len(parts), MOST_ARRAYS, "The observation", "arrays", "Join some into one Box.")
        observed = [(path, part) for path, part in parts if not (mask_source == "observation" and path[0] == MASK)]
        lists, members = lists_in(observed, options, mask_size, bool(mask_source), taken)
        if lists and frames > 1:
            raise UnfitEnvironment(f"frame_stack cannot be combined with the list {lists[0].label}. Use recurrent.")
        mask, leaves = Leaf(MASK, (MASK,), "binary", (mask_size,), "int8"), list[Leaf]()
        for path, part in parts:
            if path in members:
                leaves += members[path]
            elif mask_source == "observation" and path[0] == MASK:
                leaves += [mask] * (path == (MASK,))
            else:
                leaves.append(replace(describe_leaf(take_name(path, taken), path, part), frames=frames))
        if (mask_source or options.choose_from) and mask not in leaves:
            leaves.append(mask)
        if not leaves:
            raise UnfitEnvironment("The observation space is empty.")
        return cls(tuple(leaves), mask_source, lists)

    @cached_property
    def seen(self) -> tuple[Leaf, ...]:
        """The leaves outside any list, without a mask that comes from elsewhere or runs along a list."""
        counts, sees_mask = {each.count for each in self.lists}, self.mask_source == "observation" and not self.chosen
        return tuple(
            leaf for leaf in self.leaves if not (leaf.items or leaf.name in counts) and (leaf.name != MASK or sees_mask)
        )

    @cached_property
    def groups(self) -> dict[Leaf, list[Leaf]]:
        """For each array that joins columns along its last axis, those columns. No column's name has a space."""
        columns = [
            leaf for leaf in self.seen if self.is_joined and not (leaf.frame_shape or leaf.span or leaf.embedding)
        ]
        groups = {}
        for name, kind in (("all numbers", "box"), ("all categories", "discrete")):
            if members := [leaf for leaf in columns if leaf.kind == kind]:
                first, sizes = members[0], tuple(size for leaf in members for size in leaf.sizes)
                joined = Leaf(name, (name,), first.kind, (len(members),), first.dtype, first.frames, sizes)
                may_lack = any(leaf.may_lack for leaf in members)
                groups[replace(joined, starts=(0,) * len(sizes), may_lack=may_lack)] = members
        return groups

    @cached_property
    def joined(self) -> "ObservationSpec":
        """The spec of what `join` returns."""
        members = {leaf.name for each in self.groups.values() for leaf in each}
        rest = (leaf for leaf in self.leaves if leaf.name not in members)
        return replace(self, leaves=(*self.groups, *rest), is_joined=False) if members else self

    def join(self, batch: Mapping[str, Array], xp: Any = NUMPY) -> Observation:
        """Puts one array in the place of each group's columns, unless it is there already."""
        result = dict(batch)
        for leaf, members in self.groups.items():
            if leaf.name not in result:
                result[leaf.name] = xp.stack([result.pop(each.name) for each in members])
        return result

    @cached_property
    def dates(self) -> set[str]:
        """The names of a table's columns of dates."""
        return {leaf.name for leaf in self.leaves if leaf.span}

    @cached_property
    def chosen(self) -> ItemList | None:
        return next((each for each in self.lists if each.is_chosen_from), None)

    @cached_property
    def members(self) -> dict[ItemList, list[Leaf]]:
        return {each: [leaf for leaf in self.leaves if leaf.items == each.name] for each in self.lists}

    @cached_property
    def along(self) -> dict[str, ItemList]:
        """For each leaf whose first axis runs along a list, that list."""
        members = {leaf.name: each for each, leaves in self.members.items() for leaf in leaves}
        return members | ({MASK: self.chosen} if self.chosen else {})

    @property
    def options(self) -> ListOptions:
        """Those that give these lists again."""
        limits = {each.limit for each in self.lists}
        return ListOptions(limits.pop() if len(limits) == 1 else None, self.chosen.name if self.chosen else None)

    @cached_property
    def _unlisted(self) -> list[Leaf]:
        seen, is_masked_alone = {leaf.name for leaf in self.seen}, not self.chosen
        return [leaf for leaf in self.leaves if leaf.name in seen or (leaf.name == MASK and is_masked_alone)]

    def with_lengths(self, lengths: Mapping[str, int]) -> Self:
        """With the named lists padded to other lengths."""
        leaves = tuple(
            leaf.with_length(lengths[each.name])
            if (each := self.along.get(leaf.name)) and each.name in lengths
            else leaf
            for leaf in self.leaves
        )
        lists = tuple(replace(each, length=lengths.get(each.name, each.length)) for each in self.lists)
        return replace(self, leaves=leaves, lists=lists)

    @property
    def renamed(self) -> str:
        """The keys that the export has to call otherwise, if there are any."""
        return ", ".join(f"{leaf.label} is {leaf.name}" for leaf in self.leaves if leaf.name != leaf.key)

    @cached_property
    def stacked(self) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.frames > 1)

    def flatten(self, observation: Any, mask: Any = None, terminal: bool = False) -> Observation:
        """Splits one raw observation. Nothing is learned from a terminal one, so its values may be out of range."""
        frame = {}
        for leaf in self._unlisted:
            if not leaf.path:
                value = observation
            elif leaf.name == MASK:
                value = self.flat_mask(mask if mask is not None else leaf.pick(observation))
            else:
                value = leaf.pick(observation)
            frame[leaf.name] = leaf.convert(value, not terminal)
        if not self.lists:
            return frame
        if self.chosen and self.mask_source and mask is None:
            mask = self.mask_leaf.pick(observation)
        for each in self.lists:
            frame |= self.listed(each, pick_list(each, observation), mask, terminal)
        return {leaf.name: frame[leaf.name] for leaf in self.leaves}

    def listed(self, items: ItemList, value: Any, mask: Any, terminal: bool = False) -> Observation:
        """One list's arrays, and the mask if that runs along it."""
        frame, count = items.padded(value, self.members[items], not terminal)
        if items.is_chosen_from:
            legal = items.legal(None if mask is None else _joined(mask), count)
            frame[MASK] = self.mask_leaf.convert(legal, not terminal)
        return frame

    @cached_property
    def mask_leaf(self) -> Leaf:
        return next(leaf for leaf in self.leaves if leaf.name == MASK)

    def flat_mask(self, mask: Any) -> np.ndarray:
        is_nested = isinstance(mask, Mapping) or (isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)))
        return flat_mask(self.parts, mask, _joined) if self.parts and is_nested else _joined(mask)

    def mask_for_rule(self, mask: np.ndarray | None) -> Any:
        """A copy, in the form of the action."""
        return None if mask is None else nested_mask(self.parts, mask.copy()) if self.parts else mask.copy()

    def placeholder(self) -> Observation:
        """A legal frame, to stand where a terminated step has given none."""
        return {leaf.name: leaf.blank() for leaf in self.leaves}

    def require_finite(self, observation: Observation) -> None:
        for leaf in self.leaves:
            if leaf.dtype != "float32":
                continue
            values = observation[leaf.name]
            if np.isinf(values).any() if leaf.may_lack else not is_finite(values):
                raise RunError(f"{leaf.label} holds NaN, infinity or a number too large for float32")

    def stack(self, previous: Observation | None, frame: Observation) -> Observation:
        """Appends a frame to the previous stack, oldest first. An episode starts with its first frame repeated."""
        stacked = dict(frame)
        for leaf in self.stacked:
            newest = frame[leaf.name][None]
            older = newest.repeat(leaf.frames - 1, 0) if previous is None else previous[leaf.name][1:]
            stacked[leaf.name] = np.concatenate([older, newest])
        return stacked

    def to_json(self) -> Json:
        # `asdict` would copy every category.
        leaves = [without_empty({each.name: getattr(leaf, each.name) for each in fields(Leaf)}) for leaf in self.leaves]
        return without_empty(asdict(replace(self, leaves=())) | {"leaves": leaves, "parts": leaves_to_json(self.parts)})

    @classmethod
    def from_json(cls, content: Json) -> Self:
        leaves = tuple(Leaf(**with_tuples(leaf)) for leaf in content["leaves"])
        lists = tuple(ItemList(**with_tuples(each)) for each in content.get("lists", ()))
        return cls(leaves, content["mask_source"], lists, leaves_from_json(content), content.get("is_joined", False))


def pick_list(items: ItemList, observation: Any) -> Any:
    try:
        return follow(observation, items.path)
    except (KeyError, IndexError, TypeError):
        raise RunError(f"{items.label} is missing") from None


def is_finite(array: np.ndarray) -> bool:
    """For float32 values."""
    values = array.ravel()
    # For a few numbers, Python is the faster way, and its float64 sum of float32 values cannot overflow.
    if len(values) <= 64:
        return math.isfinite(sum(values.tolist()))
    # For many, a dot product is, since it writes nothing. But large finite values overflow it too.
    with np.errstate(all="ignore"):
        return math.isfinite(values.dot(values)) or bool(np.isfinite(values).all())


def _joined(mask: Any) -> np.ndarray:
    """Gymnasium writes a MultiDiscrete mask as nested tuples of arrays, and SB3-Contrib as one long array."""
    is_sequence = isinstance(mask, tuple | list) or (getattr(mask, "dtype", None) == np.dtype(object) and mask.ndim)
    if is_sequence and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_joined(part) for part in mask])
    return np.ravel(mask)
