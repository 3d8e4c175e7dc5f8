"""Finding the lists in an observation space: each Sequence, and the padded arrays that `choose_from` names."""

import math
from dataclasses import replace
from typing import NamedTuple

from gymnasium import spaces

from tfq.spaces.leaves import Leaf, describe_leaf
from tfq.spaces.paths import Path, dotted, take_name, walk
from tfq.spaces.sequences import ItemList
from tfq.utils.errors import UnfitEnvironment, suggestion
from tfq.utils.limits import MOST_ARRAYS, MOST_ITEMS, MOST_NUMBERS, USUAL_ITEMS, require_at_most

Found = list[tuple[Path, spaces.Space]]
Members = dict[Path, list[Leaf]]


class ListOptions(NamedTuple):
    """The settings of these names."""

    max_items: int | None = None
    choose_from: str | None = None


NO_LISTS = ListOptions()


def lists_in(
    found: Found, options: ListOptions, choices: int, has_mask: bool, taken: set[str]
) -> tuple[tuple[ItemList, ...], Members]:
    """With the leaves that stand for each part of `found` that belongs to one. `choices` is the action space's size."""
    chosen, lists, members = _path_named(options.choose_from, found), [], Members()
    if chosen is not None:
        require_at_most(choices, MOST_ITEMS, "The list to choose from", "items", "Offer a shortlist.")
    for path, space in found:
        if isinstance(space, spaces.Sequence):
            usual = options.max_items or USUAL_ITEMS
            length, limit = (choices, options.max_items or MOST_ITEMS) if path == chosen else (usual, usual)
            items = [
                _listed(describe_leaf(take_name(at, taken), at, part, True), path, length)
                for at, part in walk(space.feature_space, path)
            ]
            if not items:
                raise UnfitEnvironment(f"The items of {dotted(path)!r} are empty.")
            require_at_most(len(items), MOST_ARRAYS, f"An item of {dotted(path)!r}", "arrays", "Join some.")
            at = (*(path or ("observation",)), "count")
            count = Leaf(take_name(at, taken), at, "box", (), "int64")
            lists.append(ItemList(path, count.name, space.stack, length, limit, path == chosen))
            members[path] = [*items, count]
    if chosen is not None and chosen not in members:
        members |= _padded_arrays(found, chosen, choices, has_mask, taken)
        lists.append(ItemList(chosen, "", True, choices, options.max_items or MOST_ITEMS, True))
    if options.max_items and not lists:
        raise UnfitEnvironment("max_items is set, but the observation holds no Sequence. Leave it out.")
    return tuple(lists), members


def _path_named(name: str | None, found: Found) -> Path | None:
    if name is None:
        return None
    known = {dotted(path[:depth]): path[:depth] for path, _ in found for depth in range(len(path) + 1)}
    if name not in known:
        hint = suggestion(name, known) or f" It has {', '.join(known):.200}."
        raise UnfitEnvironment(f"choose_from is {name!r}, which is no part of the observation.{hint}")
    return known[name]


def _listed(item: Leaf, path: Path, length: int) -> Leaf:
    require_at_most(length * math.prod(item.shape), MOST_NUMBERS, item.label, "numbers", "Lower max_items.")
    return replace(item, frame_shape=(length, *item.shape), items=dotted(path))


def _padded_arrays(found: Found, chosen: Path, choices: int, has_mask: bool, taken: set[str]) -> Members:
    members = Members()
    for path, space in (each for each in found if each[0][: len(chosen)] == chosen):
        if (space.shape or ())[:1] != (choices,):
            raise UnfitEnvironment(
                f"choose_from needs a Sequence, or arrays with one row for each of the {choices:,} actions. "
                f"{dotted(path)!r} is {space!s:.200}."
            )
        whole = describe_leaf(take_name(path, taken), path, space)
        size = len(whole.sizes) // choices
        sizes, starts = whole.sizes[:size], whole.starts[:size]
        if (sizes * choices, starts * choices) != (whole.sizes, whole.starts):
            raise UnfitEnvironment(f"The rows of {whole.label} differ in their spaces, so they are no items of a list.")
        members[path] = [replace(whole, sizes=sizes, starts=starts, items=dotted(chosen))]
    if not has_mask:
        raise UnfitEnvironment(
            f"{dotted(chosen)!r} is padded, so choose_from needs an action mask that tells its items from the padding."
        )
    return members
