"""Reading a decision log."""

import json
import math
from contextlib import suppress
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
from tfq.spaces.categories import REFUSED, Categories
from tfq.spaces.leaves import Leaf
from tfq.spaces.spec import EnvSpec, require_same_spaces
from tfq.spaces.table_columns import of_categories, of_dates, widened, widened_leaf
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

    def grown(spec: EnvSpec, by: EnvSpec) -> EnvSpec:
        actions, ours, theirs = spec.actions, spec.actions.categories, by.actions.categories
        if ours and theirs and ours.dtype == theirs.dtype and not by.observations.mask_source:
            actions = actions.with_options(len(both := Categories.of(ours + theirs)), both)
        observations = widened(spec.observations, by.observations, keeps_unknown=True)
        return replace(spec, observations=observations, actions=actions)

    united = grown(one, other)
    require_same_spaces(united, grown(other, one), "One version in the log", "another")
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
    taken, coded = action_columns(actions), actions.categories_by_output
    numbers = [
        Numbers(
            f"inputs.{leaf.name}",
            leaf.dtype,
            leaf.may_lack,
            math.prod(leaf.shape) if leaf.shape else 0,
            is_list=leaf.name in spec.observations.along,
        )
        for leaf in leaves
        if not leaf.categories
    ]
    numbers += [
        Numbers(name, "float64", width=math.prod(shape) if shape else 0)
        for name, shape in taken.items()
        if name not in coded
    ]
    numbers.append(Numbers("probability", "float64", may_lack=True))
    labels = ["time", *(f"inputs.{leaf.name}" for leaf in leaves if leaf.categories), *coded]
    cells = OutcomeColumns(table, numbers, labels)
    found = [_input_of(table, cells, leaf) for leaf in leaves]
    leaves, observed = tuple(leaf for leaf, _ in found), [values for _, values in found]
    spec = replace(spec, observations=replace(spec.observations, leaves=leaves))
    action = np.column_stack(
        [_codes(table, cells.labels[name], coded[name]) if name in coded else cells.numbers.pop(name) for name in taken]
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


def _input_of(table: Table, cells: OutcomeColumns, leaf: Leaf) -> tuple[Leaf, np.ndarray]:
    """Returns its values, and a leaf that also has the categories and the dates that came after training."""
    name = f"inputs.{leaf.name}"
    if not leaf.categories:
        values = cells.numbers.pop(name).reshape(-1, *leaf.shape)
        return (widened_leaf(leaf, of_dates(leaf, values)) if leaf.span else leaf), values
    if leaf.categories.other_code == REFUSED:
        return leaf, _codes(table, cells.labels[name], leaf.categories)
    logged = _values(cells.labels[name], leaf.categories)
    new = [each for each in logged if leaf.categories.find(each) == leaf.categories.other_code]
    categories = Categories.of([*leaf.categories, *new])
    codes = _codes(table, cells.labels[name], categories)
    return of_categories(leaf, categories, codes), codes


def _values(labels: Labels, categories: Categories) -> list[Any]:
    """A cell that is no JSON stays text, which a column of numbers refuses."""
    values = labels.values.to_pylist()
    for place, text in enumerate(values if categories.dtype != "string" else ()):
        with suppress(ValueError):
            values[place] = json.loads(text)
    return values


def _codes(table: Table, labels: Labels, categories: Categories) -> np.ndarray:
    if categories.missing_code == REFUSED:
        require_filled(table, labels)
    codes = np.array([categories.find(value) for value in _values(labels, categories)], np.int32)
    if (is_refused := codes == REFUSED).any():
        raise table.error(labels.first_row(is_refused), labels.name, f"it is none of its categories, {categories}.")
    return np.append(codes, np.int32(categories.missing_code))[labels.codes]
