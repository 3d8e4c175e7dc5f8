"""How a table's columns stand for an environment's observation and action."""

import math
from typing import NamedTuple

import numpy as np

from tfq.spaces.categories import REFUSED, Categories
from tfq.spaces.observations import MASK, Leaf, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError


class _Link(NamedTuple):
    column: Leaf
    leaf: Leaf
    element: int
    values: np.ndarray | None  # what the environment has for each category


class TableMapping:
    """Columns meet the observation by its keys, or else fill a single array in their order.

    A category that is a number stands for itself. Text stands for the values of a Discrete space, in sorted order.
    """

    def __init__(self, table: EnvSpec, env: EnvSpec) -> None:
        self._table, self._env = table, env
        if not env.is_flat:
            raise _misfit("it has a list, or a Dict or Tuple action. Write the table as `tfq record` does")
        self.assumptions: list[str] = []
        self._links = [self._link(*place) for place in self._places()]
        self._actions = self._action_values()
        has_masks = [bool(spec.observations.mask_source) for spec in (table, env)]
        if has_masks[0] != has_masks[1]:
            raise _misfit(f"only the {'table' if has_masks[0] else 'environment'} has a mask of legal actions")

    def _places(self) -> list[tuple[Leaf, Leaf, int]]:
        columns, leaves = (_without_mask(spec) for spec in (self._table, self._env))
        elements = [(leaf, index) for leaf in leaves for index in range(math.prod(leaf.frame_shape))]
        named = {f"{leaf.key}[{index}]".casefold(): (leaf, index) for leaf, index in elements}
        named |= {leaf.key.casefold(): (leaf, 0) for leaf in leaves if math.prod(leaf.frame_shape) == 1}
        if not (unknown := [column.key for column in columns if column.key.casefold() not in named]):
            return [(column, *named[column.key.casefold()]) for column in columns]
        if len(columns) == len(elements) and not any(isinstance(key, str) for leaf in leaves for key in leaf.path):
            if len(columns) > 1:
                self.assumptions.append(f"The observation is taken to be {[column.key for column in columns]}.")
            return [(column, *element) for column, element in zip(columns, elements, strict=True)]
        offered = ", ".join(f"{leaf.key} {list(leaf.frame_shape)}" for leaf in leaves)
        raise _misfit(f"the column {unknown[0]!r} has no place in its observation, {offered:.300}")

    def _link(self, column: Leaf, leaf: Leaf, element: int) -> _Link:
        if not column.categories:
            return _Link(column, leaf, element, None)
        span = (leaf.starts[element], leaf.sizes[element]) if leaf.sizes else None
        return _Link(column, leaf, element, self._values_of(column.categories, span, column.label))

    def _values_of(self, categories: Categories, span: tuple[int, int] | None, label: str) -> np.ndarray:
        categories = Categories(categories.known)
        if categories.dtype != "string":
            return categories.array + 0
        if span is None or span[1] != len(categories):
            raise _misfit(f"{label} has {len(categories):,} categories of text, which need a Discrete of that size")
        self.assumptions.append(f"The categories of {label}, {categories}, are taken to count from {span[0]}.")
        return span[0] + np.arange(len(categories))

    def _action_values(self) -> np.ndarray | None:
        ours, theirs = self._table.actions, self._env.actions
        span = (theirs.discrete.starts[0], theirs.sizes[0]) if theirs.discrete else None
        if theirs.width != 1 or ours.parts or (span and ours.box):
            raise _misfit(f"its action, a {theirs.space} of shape {list(theirs.shape)}, cannot hold the table's")
        if ours.box:
            values, reach = None, np.array([ours.box.low, ours.box.high], theirs.dtype)
        else:
            values = reach = self._values_of(ours.categories, span, "the action")
        if not theirs.contains(reach if span else reach.astype(theirs.dtype)):
            raise _misfit(f"the table's actions, from {reach.min():g} to {reach.max():g}, leave its action space")
        return values

    def observation_for_table(self, rows: Observation) -> Observation:
        result = {MASK: self.by_category(rows[MASK])} if MASK in rows else {}
        for column, leaf, element, values in self._links:
            given = rows[leaf.name].reshape(-1, *column.shape, math.prod(leaf.frame_shape))[..., element]
            if values is None:
                result[column.name] = given.astype(column.dtype)
                continue
            # In float32, since that is all that a Box keeps of 9.99.
            known = values.astype(given.dtype) if given.dtype.kind == "f" else values
            codes = np.minimum(known.searchsorted(given), len(known) - 1)
            if column.categories.other_code != REFUSED:
                codes[known[codes] != given] = column.categories.other_code
            elif len(unknown := given[known[codes] != given]):
                raise UsageError(f"The environment's {column.label} is {unknown[0]}, which the table never held.")
            result[column.name] = codes
        return result

    def observation_for_env(self, rows: Observation, floats: str = "float32") -> Observation:
        """Of single frames."""
        count, result = len(next(iter(rows.values()))), {}
        for leaf in _without_mask(self._env):
            links = {link.element: link for link in self._links if link.leaf == leaf}
            if len(links) < math.prod(leaf.frame_shape):
                raise _misfit(f"the table lacks columns for its {leaf.label}")
            parts = [_as_values(links[element], rows) for element in sorted(links)]
            given = np.stack(parts, 1).reshape(count, *leaf.frame_shape)
            result[leaf.name] = given.astype(floats if leaf.dtype == "float32" else leaf.dtype)
            if not leaf.holds(given):
                raise _misfit(f"the table holds values for {leaf.label} that its space does not")
        if MASK in rows:
            result[MASK] = self.by_action(rows[MASK], 0)
        return result

    def action_for_env(self, action: np.ndarray) -> np.ndarray:
        theirs = self._env.actions
        return theirs.to_env(self._choice(action), np)

    def choice_for_env(self, choice: np.ndarray) -> np.ndarray:
        return self._choice(self._table.actions.to_env(choice, np))

    def _choice(self, action: np.ndarray) -> np.ndarray:
        theirs = self._env.actions
        choice = theirs.to_choice(action if self._actions is None else self._actions[action])
        return choice.astype(theirs.choice_dtype, copy=False)

    def by_category(self, rows: np.ndarray) -> np.ndarray:
        """From a column for each of the environment's discrete actions to one for each of the table's."""
        return rows[:, self._columns()]

    def by_action(self, rows: np.ndarray, never_logged: float) -> np.ndarray:
        """The reverse."""
        result = np.full((len(rows), self._env.actions.sizes[0]), never_logged, rows.dtype)
        result[:, self._columns()] = rows
        return result

    def _columns(self) -> np.ndarray:
        assert self._actions is not None
        return self._choice(np.arange(len(self._actions)))[:, 0]


def _without_mask(spec: EnvSpec) -> list[Leaf]:
    return [leaf for leaf in spec.observations.leaves if leaf.name != MASK]


def _as_values(link: _Link, rows: Observation) -> np.ndarray:
    given = rows[link.column.name]
    if (np.isnan(given) if link.values is None else given >= len(link.values)).any():
        raise _misfit(f"{link.column.label} has missing values, which it never gives")
    return given if link.values is None else link.values[given]


def _misfit(cause: str) -> UsageError:
    return UsageError(f"The table's columns do not fit the environment: {cause}.")
