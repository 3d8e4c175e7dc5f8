"""The two layouts of a table: the user's own, which a columns file explains, and the one that `tfq record` writes."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from tfq.config.columns import CATEGORY, DATE, NUMBER, UNIFORM, Columns, ReadOptions
from tfq.datasets.dataset import Dataset
from tfq.datasets.episodes import RawRows, assemble_dataset
from tfq.datasets.formats import FORMAT, METADATA_KEY, ROLES, action_columns, column_of, cost_column
from tfq.datasets.stated import costs_of, episodes_by_flags, probabilities_of
from tfq.datasets.tables.dates import days_of, order_of
from tfq.datasets.tables.labels import categories_of, episodes_of, flags_of, observed_categories, ranks, require_no_gaps
from tfq.datasets.tables.numbers import LARGEST_WHOLE
from tfq.datasets.tables.table import Labels, Numbers, Table
from tfq.spaces.action_leaves import in_columns
from tfq.spaces.action_spaces import category_actions, describe_actions, nested_actions
from tfq.spaces.actions import ActionSpec
from tfq.spaces.categories import Categories
from tfq.spaces.observations import MASK, ObservationSpec
from tfq.spaces.spec import EnvSpec, require_same_spaces
from tfq.spaces.table_columns import MOST_SEPARATE_COLUMNS, of_categories, of_dates, of_numbers
from tfq.utils.errors import UnfitData
from tfq.utils.files import parse_versioned

_LABELS = ("episode", "order", "terminated", "truncated")


def own_column(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    """Takes float64. A column of whole numbers is given as integers, of any size."""
    if (values != np.floor(values)).any():
        return values
    if np.abs(values).max() < LARGEST_WHOLE:
        return values.astype(np.int64)
    labels = table.labels_of(name)
    digits = [re.fullmatch(r"([-+]?\d+)(\.0*)?", text) for text in labels.values.to_pylist()]
    first_rows = np.unique(labels.codes, return_index=True)[1]
    wholes = [int(found[1] if found else values[row]) for found, row in zip(digits, first_rows, strict=True)]
    return np.array(wholes, np.int64 if max(map(abs, wholes)) < 2**63 else object)[labels.codes]


class _RoleColumns:
    """A table's columns, read in one pass. `roles` names the column of each part that both layouts have."""

    def __init__(self, table: Table, roles: dict[str, str], numbers: list[Numbers], labels: list[str]) -> None:
        self._table, self._roles = table, roles
        if "episode" in roles and "order" not in roles and not table.fragments[0].has_order:
            raise UnfitData(f"{table.name} keeps its rows in no order, so its episodes need a column for order.")
        amounts = [role for role in ("reward", "cost", "probability") if role in roles]
        wanted = [Numbers(roles[role], "float64" if role == "probability" else "float32", True) for role in amounts]
        arrays, self.labels = table.read([*wanted, *numbers], [*labels, *filter(None, map(roles.get, _LABELS))])
        self._amounts = dict(zip(amounts, arrays, strict=False))
        self.numbers = dict(zip((each.name for each in numbers), arrays[len(amounts) :], strict=True))

    def rows(self, spec: EnvSpec, observation: dict[str, np.ndarray], choice: np.ndarray, acts: np.ndarray) -> RawRows:
        """Hands the arrays over, so that sorting can free them."""
        table, found = self._table, {role: self.labels[self._roles[role]] for role in _LABELS if role in self._roles}
        self.labels.clear()
        episode = episodes_of(table, found["episode"]) if "episode" in found else None
        order = order_of(table, found["order"], episode) if "order" in found else None
        terminated = flags_of(table, found["terminated"]) if "terminated" in found else None
        truncated = flags_of(table, found["truncated"]) if "truncated" in found else None
        reward = self._amounts.pop("reward") if "reward" in self._roles else np.zeros(len(acts), np.float32)
        probability = self._amounts.pop("probability", None)
        rows = RawRows(spec, observation, choice, acts, reward, probability, terminated, truncated, episode, order)
        rows.cost = self._amounts.pop("cost", None)
        if episode is None and table.reader > 1:
            rows.episode = episodes_by_flags(table, rows)
        return rows

    def log(self, rows: RawRows) -> Dataset:
        def place(row: int, role: str) -> str:
            return f"{self._table.place(row)}, column {self._roles.get(role, role)!r}"

        log = assemble_dataset(self._table.name, rows, place, self._table.remarks)
        return replace(log, has_rewards="reward" in self._roles)


def read_described_table(data: Any, columns: Columns, cost_key: str | None, for_rules: bool, reader: int) -> Dataset:
    table = Table(data, columns.read, columns.names, reader=reader)
    if MASK in columns.observation:
        raise UnfitData(f"An observed column cannot be named {MASK}. Legal actions belong under the key mask.")
    roles = {role: name for role in (*_LABELS, "reward", "probability") if (name := getattr(columns, role))}
    roles["action"] = ", ".join(columns.action)
    stated = columns.probability
    if is_stated := isinstance(stated, float) or (stated == UNIFORM and not table.has(UNIFORM)):
        del roles["probability"]
    if cost_key:
        _require_costs(table, cost_key, "Add it, or set cost_key to the name that this column and `info` share.")
        roles["cost"] = cost_key
    numbers = [
        Numbers(name, "float64" if for_rules else "float32", may_lack=True, is_as_written=for_rules)
        for name, kind in columns.observation.items()
        if kind == NUMBER
    ]
    numbers += [Numbers(name, "float64", may_lack=True) for name, kind in columns.action.items() if kind != CATEGORY]
    labels = [name for name, kind in (columns.observation | columns.action).items() if kind in (CATEGORY, DATE)]
    cells = _RoleColumns(table, roles, numbers, labels + columns.mask)
    actions, choice, acts = _acted(table, columns, cells)
    observations, observation = _observed(table, columns, cells, actions)
    rows = cells.rows(EnvSpec(observations, actions, is_table=True), observation, choice, acts)
    del choice
    if columns.cost:
        costs = costs_of(table, columns.cost, roles["action"], actions.categories)
        rows.reward -= np.append(costs, 0)[rows.choice[:, 0]]
    if is_stated and stated:
        rows.probability = probabilities_of(table, stated, rows)
    for leaf in observations.leaves:
        if (values := observation[leaf.name]).dtype == np.float64:
            if for_rules:
                rows.own_values[leaf.name] = values if leaf.span else own_column(table, leaf.key, values)
            observation[leaf.name] = values.astype(np.float32)
    return cells.log(rows)


def _acted(table: Table, columns: Columns, cells: _RoleColumns) -> tuple[ActionSpec, np.ndarray, np.ndarray]:
    """Returns the action's spec, each row's choice, and whether it has any."""
    specs, choices, filled = {}, {}, {}
    for name, kind in columns.action.items():
        if kind == CATEGORY:
            require_no_gaps(table, cells.labels[name], "an action")
            offers, codes = categories_of(table, cells.labels[name])
            specs[name], choices[name], filled[name] = category_actions(offers), codes[:, None], codes >= 0
        else:
            specs[name] = describe_actions(spaces.Box(kind[0], kind[1], (), np.float64))
            choices[name], filled[name] = choices_of(table, name, cells.numbers.pop(name)[:, None], specs[name])
    acts = np.logical_or.reduce(list(filled.values()))
    for name, is_filled in filled.items():
        for row in np.flatnonzero(acts & ~is_filled)[:1]:
            raise table.error(row, name, "it is empty, though another column of the action is not.")
    if len(specs) == 1:
        return specs[name], choices[name], acts
    actions = nested_actions("Dict", {(name,): spec.factors[0] for name, spec in specs.items()})
    ordered = [choices[str(part.path[0])] for part in in_columns(actions.parts)]
    return actions, np.concatenate(ordered, 1, dtype=np.int32 if actions.is_discrete else np.float32), acts


def _observed(
    table: Table, columns: Columns, cells: _RoleColumns, actions: ActionSpec
) -> tuple[ObservationSpec, dict[str, np.ndarray]]:
    number, category = spaces.Box(-np.inf, np.inf, ()), spaces.Discrete(1)
    # From pairs, since Gymnasium would sort the keys of a dict.
    space = spaces.Dict(
        [(name, category if kind == CATEGORY else number) for name, kind in columns.observation.items()]
    )
    spec = ObservationSpec.of(space, 1, "info" if columns.mask else None, len(columns.mask))
    leaves, observation = [], {}
    for leaf in spec.leaves:
        if (kind := columns.observation.get(leaf.key)) == CATEGORY:
            categories, values = observed_categories(table, cells.labels[leaf.key], leaf.key in columns.unknown)
            leaves.append(of_categories(leaf, categories, values))
        elif kind == DATE:
            leaves.append(of_dates(leaf, values := days_of(table, cells.labels[leaf.key])))
        elif kind == NUMBER:
            leaves.append(of_numbers(leaf, values := cells.numbers.pop(leaf.key)))
        else:
            values = _mask(table, [cells.labels[name] for name in columns.mask], actions.categories)
            leaves.append(leaf)
        observation[leaf.name] = values
    is_wide = len(columns.observation) > MOST_SEPARATE_COLUMNS
    return replace(spec, leaves=tuple(leaves), is_joined=is_wide), observation


def _mask(table: Table, columns: Sequence[Labels], offers: Categories) -> np.ndarray:
    if len(columns) != len(offers):
        raise UnfitData(
            f"mask names {len(columns)} columns, and {table.name} has {len(offers):,} actions: {offers}. "
            "Give one column for each, in that order."
        )
    # Names such as `may none` and `may month` say more than their order does.
    named = _named_after(offers, [each.name for each in columns])
    if len(named) == len(offers):
        columns = [columns[named[place]] for place in range(len(offers))]
    # Columns m1 to m3 may well stand for the actions 0 to 2.
    elif offers.dtype == "string" and (misplaced := [place for place in named if named[place] != place]):
        raise UnfitData(
            f"The mask's column {columns[named[misplaced[0]]].name!r} is named after {offers[misplaced[0]]!r}, but "
            f"does not stand in its place. Name every column after its action, or list them in this order: {offers}."
        )
    return np.stack([flags_of(table, each) for each in columns], 1).astype(np.int8)


def _named_after(offers: Categories, columns: list[str]) -> dict[int, int]:
    """Maps each action's place to its column's. Once `email_coupon` has its own, only one is left for `email`."""
    naming = [{at for at, column in enumerate(columns) if _names(column, str(offer))} for offer in offers]
    named: dict[int, int] = {}
    while sure := {place: min(found) for place, found in enumerate(naming) if len(found) == 1}:
        # Of two actions that only the same column names, it belongs to the longer.
        owners = {sure[place]: place for place in sorted(sure, key=lambda place: len(str(offers[place])))}
        named |= {place: column for column, place in owners.items()}
        naming = [found - owners.keys() for found in naming]
    return named


def _names(column: str, offer: str) -> bool:
    """Finds the action in a column's name as words of their own, also in canUp and m2, however they are joined."""
    words = re.split(r"(?<=[^\W_])[-_ ]+(?=[^\W_])|(?<=[a-z])(?=[A-Z])", offer)
    pattern = rf"(?<![^\W_]){'[-_ ]*'.join(map(re.escape, words))}(?![^\W_])"
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", column)
    return any(re.search(pattern, each, re.IGNORECASE) for each in (column, spaced))


def choices_of(table: Table, name: str, action: np.ndarray, actions: ActionSpec) -> tuple[np.ndarray, np.ndarray]:
    """Returns the choices for `[rows, width]` numbers, and whether each row has any."""
    acts = ~np.isnan(action).all(1)
    choice, is_inside = actions.logged_choice(np.nan_to_num(action))
    for row in np.flatnonzero(acts & ~(is_inside & np.isfinite(action).all(1)))[:1]:
        shown = ", ".join(f"{value:.10g}" for value in action[row, :20])
        raise table.error(row, name, f"{shown} is outside the action's space, {actions.summary}.")
    return choice, acts


def read_recorded(data: Any, env: EnvSpec | None, cost_key: str | None, for_rules: bool, reader: int) -> Dataset:
    table = Table(data, ReadOptions(), ROLES.values(), has_columns_file=False, reader=reader)
    spec = _spaces_of(table, env)
    _require_list_lengths(table, spec)
    roles = {role: name for role, name in ROLES.items() if table.has(name) or role in ("action", "reward")}
    if "probability" in roles and (lacking := [each for each in table.fragments if not each.has("probability")]):
        table.remarks.append(f"{lacking[0].name} has no probabilities, so those of the other files are not used.")
        del roles["probability"]
    if cost_key:
        roles["cost"] = cost_column(cost_key, spec.observations)
        _require_costs(table, roles["cost"], f"Record it again with --cost-key {cost_key}.")
    leaves, taken = (
        {column_of(leaf, spec.actions): leaf for leaf in spec.observations.leaves},
        action_columns(spec.actions),
    )
    roles["action"] = next(iter(taken))
    wide = [leaf.name for leaf in leaves.values() if for_rules and leaf.dtype == "float32"]
    numbers = [
        Numbers(name, "float64" if leaf.name in wide else leaf.dtype, width=_width(leaf.frame_shape))
        for name, leaf in leaves.items()
    ]
    cells = _RoleColumns(
        table, roles, numbers + [Numbers(name, "float64", True, _width(shape)) for name, shape in taken.items()], []
    )
    observation = {leaf.name: cells.numbers.pop(name).reshape(-1, *leaf.frame_shape) for name, leaf in leaves.items()}
    action = np.column_stack([cells.numbers.pop(name) for name in taken])
    rows = cells.rows(spec, observation, *choices_of(table, ", ".join(taken)[:200], action, spec.actions))
    rows.narrow(wide)
    _tell_recordings_apart(rows, np.diff(table.starts))
    return cells.log(rows)


def _require_costs(table: Table, column: str, remedy: str) -> None:
    if lacking := [each for each in table.fragments if not each.has(column)]:
        raise UnfitData(f"cost_limit needs each step's cost, and {lacking[0].name} has no column {column!r}. {remedy}")


def _require_list_lengths(table: Table, spec: EnvSpec) -> None:
    for leaf in (each for each in spec.observations.leaves if each.items):
        name, width = column_of(leaf, spec.actions), math.prod(leaf.shape)
        if table.has(f"{name}[0]") and (table.has(f"{name}[{width}]") or not table.has(f"{name}[{width - 1}]")):
            raise UnfitData(
                f"{table.name} does not pad {leaf.items!r} to {leaf.shape[0]:,} items. Give the max_items, choose_from "
                "and action space that it was recorded with."
            )


def _width(shape: tuple[int, ...]) -> int:
    return math.prod(shape) if shape else 0


def _spaces_of(table: Table, env: EnvSpec | None) -> EnvSpec:
    spec = env
    for fragment in table.fragments:
        if text := fragment.metadata.get(METADATA_KEY):
            try:
                carried = EnvSpec.from_json(parse_versioned(text, f"The description in {fragment.name}", FORMAT))
            except (KeyError, TypeError) as error:
                raise UnfitData(f"The description in {fragment.name} is damaged: {error!r}.") from None
            spec = spec or carried
            require_same_spaces(carried, spec, fragment.name, "this environment" if env else "an earlier file")
    if spec is None:
        raise UnfitData(
            f"{table.name} does not say what its columns mean. Describe them with --columns FILE, or give --env if "
            "`tfq record` wrote it."
        )
    return spec


def _tell_recordings_apart(rows: RawRows, counts: np.ndarray) -> None:
    """Each recording counts its episodes from 0. An episode that a file only continues begins nowhere else."""
    if len(counts) > 1 and rows.episode is not None:
        beginnings = rows.episode if rows.order is None else rows.episode[rows.order == 0]
        if len(np.unique(beginnings)) < len(beginnings):
            fragment = np.arange(len(counts)).repeat(counts)
            rows.episode = ranks(fragment * (int(rows.episode.max()) + 1) + rows.episode)
