"""Reading a decision log."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfq.core.categories import Categories
from tfq.core.errors import UnfitData
from tfq.core.spec import EnvSpec
from tfq.data.logs.assembling import Rows, assembled
from tfq.data.logs.decision_spaces import spaces_of
from tfq.data.logs.formats import action_columns
from tfq.data.logs.labels import require_filled
from tfq.data.logs.layouts import choices_of
from tfq.data.logs.log import Log
from tfq.data.logs.order import order_of
from tfq.data.logs.outcomes import ENDINGS, Cells, joined_outcomes, keep_with_outcomes
from tfq.data.logs.table import Labels, Numbers, Table


def read_decisions(name: str, files: list[Path], env: EnvSpec | None, outcomes: Any, remarks: list[str]) -> Log:
    table = Table.of_growing_files(name, files)
    if not table.sheets:
        raise UnfitData(f"{name} holds no decision yet.")
    spec = spaces_of([Path(sheet.name) for sheet in table.sheets], env)
    if outcomes is None and not table.has("reward"):
        raise UnfitData(
            f"{name} holds decisions without rewards. Give those with --outcomes: a table of id and reward."
        )
    leaves, actions = spec.observations.leaves, spec.actions
    columns = [(f"inputs.{leaf.name}", leaf.categories, leaf.dtype, leaf.shape) for leaf in leaves]
    columns += [(name, actions.categories, "float64", shape) for name, shape in action_columns(actions).items()]
    lists = {f"inputs.{name}" for name in spec.observations.along}
    numbers = [
        Numbers(at, dtype, width=math.prod(shape) if shape else 0, is_list=at in lists)
        for at, kinds, dtype, shape in columns
        if not kinds
    ]
    cells = Cells(
        table, [*numbers, Numbers("probability", "float64")], ["time", *(at for at, kinds, *_ in columns if kinds)]
    )
    found = [
        (_codes(table, cells.labels[at], kinds) if kinds else cells.numbers.pop(at)).reshape(-1, *shape)
        for at, kinds, _, shape in columns
    ]
    observed, action = (
        found[: len(leaves)],
        np.column_stack([each.reshape(len(each), -1) for each in found[len(leaves) :]]),
    )
    choice, acts = choices_of(table, "action", action.astype(float), actions)
    order = order_of(table, cells.labels["time"]).argsort(kind="stable").argsort().astype(np.int32)
    facts, is_kept = cells.facts(), _last_of_each_id(table, cells.labels["id"], order, remarks)
    if outcomes is not None:
        facts |= joined_outcomes(outcomes, cells.labels["id"], facts.get("reward"), is_kept, remarks)
    is_paid = ~np.isnan(facts["reward"]) & is_kept
    if not is_paid.any():
        raise UnfitData(f"No decision in {name} has an outcome. Call the policy's outcome(), or give --outcomes.")
    observation = {leaf.name: values for leaf, values in zip(leaves, observed, strict=True)}
    ends = {name: facts.get(name) for name in (*ENDINGS, "episode")}
    rows = Rows(spec, observation, choice, acts, facts["reward"], cells.numbers["probability"], order=order, **ends)
    del found, observed, observation, action, choice
    unpaid = float((is_kept & ~is_paid)[order < order[is_paid].max()].sum() / is_kept.sum())
    if count := np.count_nonzero(is_kept & ~is_paid):
        first = table.place(int((is_kept & ~is_paid).argmax()))
        remarks.append(
            f"{count:,} of {is_kept.sum():,} decisions have no outcome, and are left out. The first is {first}."
        )
    origins = keep_with_outcomes(table, rows, facts.get("step"), is_kept, is_paid)
    log = assembled(name, rows, lambda row, role: f"{table.place(origins[row])}, {role}", remarks)
    return replace(log, unpaid=unpaid)


def _codes(table: Table, labels: Labels, categories: Categories) -> np.ndarray:
    require_filled(table, labels)
    texts, places = labels.values.to_pylist(), {value: place for place, value in enumerate(categories)}
    try:
        codes = np.array([places.get(text if categories.dtype == "string" else json.loads(text), -1) for text in texts])
    except (ValueError, TypeError):
        codes = np.full(len(texts), -1)
    if (codes < 0).any():
        raise table.error(labels.first_row(codes < 0), labels.name, f"it is none of its categories, {categories}.")
    return codes[labels.codes]


def _last_of_each_id(table: Table, ids: Labels, order: np.ndarray, remarks: list[str]) -> np.ndarray:
    """A client that asks again has not had the first answer."""
    latest = np.zeros(len(ids.values), order.dtype)
    np.maximum.at(latest, ids.codes, order)
    is_last = order == latest[ids.codes]
    if count := np.count_nonzero(~is_last):
        first = table.place(int(is_last.argmin()))
        remarks.append(
            f"{count:,} decisions have the id of a later one, and are left out as retried. The first is {first}."
        )
    return is_last
