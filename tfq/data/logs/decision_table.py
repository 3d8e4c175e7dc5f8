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
from tfq.data.logs.decision_ids import decision_ids
from tfq.data.logs.decision_spaces import spaces_of
from tfq.data.logs.formats import action_columns
from tfq.data.logs.labels import require_filled
from tfq.data.logs.layouts import choices_of
from tfq.data.logs.log import Log
from tfq.data.logs.order import order_of
from tfq.data.logs.outcomes import ENDINGS, Cells, keep_with_outcomes, with_outcomes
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
    numbers.append(Numbers("probability", "float64", may_lack=True))
    cells = Cells(table, numbers, ["time", *(at for at, kinds, *_ in columns if kinds)])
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
    facts = cells.facts()
    is_from_client = facts["episode"] >= 0 if "episode" in facts else np.zeros(len(order), bool)
    ids = decision_ids(table, cells.labels["id"], observed, order, is_from_client, remarks)
    is_kept = ids.is_kept
    if outcomes is not None:
        facts = with_outcomes(facts, outcomes, ids, remarks)
    is_paid = ~np.isnan(facts["reward"]) & is_kept
    if not is_paid.any():
        raise UnfitData(f"No decision in {name} has an outcome. Call the policy's outcome(), or give --outcomes.")
    observation = {leaf.name: values for leaf, values in zip(leaves, observed, strict=True)}
    ends = {name: facts.get(name) for name in (*ENDINGS, "episode")}
    probability = _known_probabilities(table, cells.numbers["probability"], is_kept, remarks)
    rows = Rows(spec, observation, choice, acts, facts["reward"], probability, order=order, **ends)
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


def _known_probabilities(
    table: Table, logged: np.ndarray, is_kept: np.ndarray, remarks: list[str]
) -> np.ndarray | None:
    """None if any is unknown, since a rule's noise may have shown only after its first lines were written."""
    if not (is_unknown := np.isnan(logged) & is_kept).any():
        return logged
    remarks.append(
        f"{is_unknown.sum():,} decisions come from a rule that adds noise of its own, so the log's probabilities are "
        f"unknown. The first is {table.place(int(is_unknown.argmax()))}."
    )
    return None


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
