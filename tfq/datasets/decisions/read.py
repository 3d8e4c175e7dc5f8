"""Reading a decision log."""

import json
import math
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.decisions.ids import decision_ids
from tfq.datasets.decisions.missing_outcomes import MissingOutcomes
from tfq.datasets.decisions.outcomes import ENDINGS, OutcomeColumns, keep_with_outcomes, with_outcomes
from tfq.datasets.episodes import RawRows, assemble_dataset
from tfq.datasets.formats import DECISIONS_FORMAT, action_columns, spaces_file
from tfq.datasets.layouts import choices_of
from tfq.datasets.tables.dates import order_of
from tfq.datasets.tables.labels import require_filled
from tfq.datasets.tables.table import Labels, Numbers, Table
from tfq.spaces.categories import Categories
from tfq.spaces.observations import MASK
from tfq.spaces.spec import EnvSpec, require_same_spaces
from tfq.utils.errors import UnfitData
from tfq.utils.files import parse_versioned


def spaces_of(files: list[Path], env: EnvSpec | None) -> EnvSpec:
    specs = []
    for path, owner in {spaces_file(each): each for each in files}.items():
        if not path.exists() and env:
            continue
        try:
            specs.append(EnvSpec.from_json(parse_versioned(path.read_bytes(), str(path), DECISIONS_FORMAT)))
        except OSError:
            raise UnfitData(f"{owner} needs {path.name} beside it, which holds its spaces. Or give --env.") from None
        except (KeyError, TypeError) as error:
            raise UnfitData(f"{path} is damaged: {error!r}.") from None
        if not specs[-1].is_table:
            require_same_spaces(
                specs[-1].as_long_as(env or specs[0]),
                env or specs[0],
                str(owner),
                "this environment" if env else "an earlier file",
            )
    if not any(each.is_table for each in specs):
        return env or specs[0]
    return reduce(_united, specs)


def _united(one: EnvSpec, other: EnvSpec) -> EnvSpec:
    """Each version that was learned from a table knows the categories of its own."""

    def both(ours: Categories, theirs: Categories) -> Categories:
        return Categories(sorted({*ours, *theirs})) if ours and theirs and ours.dtype == theirs.dtype else ours

    def grown(spec: EnvSpec, by: EnvSpec) -> EnvSpec:
        known, leaves, actions = {leaf.name: leaf.categories for leaf in by.observations.leaves}, [], spec.actions
        for leaf in spec.observations.leaves:
            kinds = both(leaf.categories, known.get(leaf.name, Categories()))
            leaves.append(replace(leaf, categories=kinds, sizes=(len(kinds),)) if kinds else leaf)
        if MASK not in known and (kinds := both(actions.categories, by.actions.categories)):
            actions = actions.with_options(len(kinds), kinds)
        return replace(spec, observations=replace(spec.observations, leaves=tuple(leaves)), actions=actions)

    require_same_spaces(united := grown(one, other), grown(other, one), "One version in the log", "another")
    return united


def read_decisions(
    name: str,
    files: list[Path],
    env: EnvSpec | None,
    outcomes: Any,
    unpaid: MissingOutcomes,
    cost_key: str | None,
    remarks: list[str],
) -> Dataset:
    table = Table.of_growing_files(name, files)
    if not table.fragments:
        raise UnfitData(f"{name} holds no decision yet.")
    spec = spaces_of([Path(fragment.name) for fragment in table.fragments], env)
    if outcomes is None and not table.has("reward"):
        raise UnfitData(
            f"{name} holds decisions without rewards. Give those with --outcomes: a table of id and reward."
        )
    if cost_key and outcomes is None:
        raise UnfitData(
            f"cost_limit needs each step's cost, and {name} holds none. Give --outcomes: a table of id, reward and "
            f"{cost_key}."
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
    cells = OutcomeColumns(table, numbers, ["time", *(at for at, kinds, *_ in columns if kinds)])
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
        facts = with_outcomes(facts, outcomes, ids, cost_key, remarks)
    is_paid = ~np.isnan(facts["reward"]) & is_kept
    if not is_paid.any():
        raise UnfitData(f"No decision in {name} has an outcome. Call the policy's outcome(), or give --outcomes.")
    observation = {leaf.name: values for leaf, values in zip(leaves, observed, strict=True)}
    ends = {name: facts.get(name) for name in (*ENDINGS, "episode")}
    probability = _known_probabilities(table, cells.numbers["probability"], is_kept, remarks)
    rows = RawRows(spec, observation, choice, acts, facts["reward"], probability, order=order, **ends)
    rows.cost = facts.get("cost")
    del found, observed, observation, action, choice
    is_missing = is_kept & ~is_paid
    # The outcomes of the newest decisions may still be on their way.
    is_overdue = is_missing & (order < order[is_paid].max())
    is_filled = np.zeros(len(order), bool)
    if unpaid.reward is not None:
        is_filled = is_missing
        if (is_lost := is_missing & ~_place_missing(rows, is_paid, is_missing, is_from_client)).any():
            problem = "it has no outcome, so its episode is unknown, which --missing-reward cannot make up for."
            raise table.error(int(is_lost.argmax()), "id", f"{problem} Give it a row in the outcomes.")
        rows.reward[is_filled] = unpaid.reward
    elif unpaid.is_kept and is_overdue.any():
        is_filled = rows.is_unpaid = is_overdue & _place_missing(rows, is_paid, is_overdue, is_from_client)
        rows.reward[is_filled] = rows.reward[is_paid].mean()
        if is_filled.any():
            remarks.append(_without_outcome(table, is_filled, is_kept, "Intervals allow for any reward of theirs"))
    if (is_left_out := is_missing & ~is_filled).any():
        remarks.append(_without_outcome(table, is_left_out, is_kept, "They are left out"))
    origins = keep_with_outcomes(table, rows, facts.get("step"), is_kept, is_paid | is_filled)
    log = assemble_dataset(name, rows, lambda row, role: f"{table.place(origins[row])}, {role}", remarks)
    return replace(log, unplaced=float((is_overdue & ~is_filled).sum() / is_kept.sum()))


def _place_missing(
    rows: RawRows, is_paid: np.ndarray, is_missing: np.ndarray, is_from_client: np.ndarray
) -> np.ndarray:
    """Makes each an episode of its own where all the others are, and flags the decisions whose episode is known."""
    if rows.episode is None:
        is_alone = is_missing
    else:
        episodes, sizes = np.unique(rows.episode[is_paid], return_counts=True)
        is_in_episode = is_paid & np.isin(rows.episode, episodes[(sizes > 1) & (episodes >= 0)])
        # A client names its episodes at each decision, and a server's are known from the outcomes alone.
        is_alone = is_missing & ~np.where(is_from_client, is_in_episode.any(), (is_in_episode & ~is_from_client).any())
        rows.episode[is_alone] = -1
    if rows.terminated is not None:
        rows.terminated[is_alone] = True
    return is_alone | is_from_client


def _without_outcome(table: Table, is_meant: np.ndarray, is_kept: np.ndarray, fate: str) -> str:
    return (
        f"{is_meant.sum():,} of {is_kept.sum():,} decisions have no outcome, such as "
        f"{table.place(int(is_meant.argmax()))}. {fate}. If no outcome means a reward of 0, add --missing-reward 0."
    )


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
