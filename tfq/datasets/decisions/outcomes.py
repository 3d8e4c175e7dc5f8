"""What followed the decisions of a decision log, which may have arrived later, or not at all."""

from itertools import pairwise
from typing import Any

import numpy as np

from tfq.config.columns import ReadOptions
from tfq.datasets.decisions.ids import DecisionIds
from tfq.datasets.episodes import RawRows
from tfq.datasets.tables.csv import CsvFragment
from tfq.datasets.tables.labels import episodes_of, flags_of, ranks, require_filled
from tfq.datasets.tables.table import Labels, Numbers, Table
from tfq.utils.errors import UnfitData

ENDINGS = ("terminated", "truncated")
_BLANKS = {"reward": np.nan, "cost": np.nan, "step": np.nan, "episode": -1, "terminated": False, "truncated": False}

Facts = dict[str, np.ndarray]
"""Those columns of `_BLANKS` that a table has."""


class OutcomeColumns:
    """A table with ids. Both a log and its outcomes may say what followed a decision, and in which episode."""

    def __init__(self, table: Table, numbers: list[Numbers], labels: list[str], cost_key: str | None = None) -> None:
        self._table = table
        self._cost_key = cost_key
        numbers = numbers + [
            Numbers(name, dtype, True)
            for name, dtype in (("reward", "float32"), ("step", "float64"))
            if table.has(name)
        ]
        if cost_key:
            numbers.append(Numbers(cost_key, "float32", True))
        arrays, self.labels = table.read(numbers, ["id", *labels, *filter(table.has, ("episode", *ENDINGS))])
        self.numbers = dict(zip((each.name for each in numbers), arrays, strict=True))
        require_filled(table, self.labels["id"])

    def facts(self) -> Facts:
        found = {name: flags_of(self._table, self.labels[name]) for name in ENDINGS if name in self.labels}
        if episodes := self.labels.get("episode"):
            named = episodes._replace(codes=np.maximum(episodes.codes, 0))
            found["episode"] = np.where(episodes.codes < 0, -1, episodes_of(self._table, named))
        if self._cost_key:
            found["cost"] = self.numbers[self._cost_key]
        return found | {name: self.numbers[name] for name in ("reward", "step") if name in self.numbers}


def with_outcomes(logged: Facts, source: Any, ids: DecisionIds, cost_key: str | None, remarks: list[str]) -> Facts:
    """Returns for each decision what its outcome says, and otherwise what the log does."""
    table = Table(source, ReadOptions(letter_case="keep"), ("id", "reward"), has_columns_file=False)
    table.fragments[0].position("reward")
    cells = OutcomeColumns(table, [], [], cost_key)
    if "episode" in cells.labels:
        require_filled(table, cells.labels["episode"])
    told = cells.facts()
    remarks += table.remarks + _open_ends(table)
    rows = _outcome_rows(table, cells.labels["id"], ids, remarks)
    if "episode" in told and "episode" in logged:
        told["episode"] += logged["episode"].max() + 1
    joined = logged | {
        name: np.where(rows >= 0, values[rows], logged.get(name, np.array(_BLANKS[name], values.dtype)))
        for name, values in told.items()
    }
    if (known := logged.get("reward")) is not None:
        if "terminated" in logged and "terminated" not in told:
            _settle_endings(joined, ids.is_kept & np.isnan(known) & (rows >= 0), table, remarks)
        is_other = ids.is_kept & ~np.isnan(known) & ~np.isnan(joined["reward"]) & (known != joined["reward"])
        if is_other.any():
            raise table.error(rows[is_other.argmax()], "reward", "the log has another reward for this decision.")
        joined["reward"] = np.where(np.isnan(known), joined["reward"], known)
    if "episode" in joined:
        is_alone = (joined["episode"] < 0) & (rows >= 0)
        goes_on = ~joined["terminated"] if "terminated" in told else joined.get("truncated", False)
        if (is_open := is_alone & goes_on).any():
            raise table.error(rows[is_open.argmax()], "id", "its episode goes on, so the outcomes need `episode`.")
    return joined


def _settle_endings(facts: Facts, is_late: np.ndarray, table: Table, remarks: list[str]) -> None:
    """A client writes that a decision did not terminate whenever it was not told, so late outcomes leave that open.

    As in any table without `terminated`, decisions are whole episodes if all of them stand alone.
    """
    episodes = facts["episode"]
    if not (is_late := is_late & (episodes >= 0)).any():
        return
    if np.bincount(episodes[episodes >= 0])[episodes[is_late]].max() == 1:
        facts["terminated"] = facts["terminated"] | (is_late & ~facts["truncated"])
    elif not any(facts[name].any() for name in ENDINGS):
        remarks.append(
            f"{table.name} has no column `terminated`, so all decisions between two calls of reset are one episode "
            "that was cut off. If episodes did end, give the outcomes the columns `episode` and `terminated`."
        )


def _outcome_rows(table: Table, theirs: Labels, ids: DecisionIds, remarks: list[str]) -> np.ndarray:
    """Returns the row of each decision's outcome, or -1."""
    found, ours = ids.named_by(theirs)[theirs.codes], ids.labels
    is_repeated = np.ones(len(found), bool)
    is_repeated[np.unique(np.where(found < 0, -1 - theirs.codes, found), return_index=True)[1]] = False
    if is_repeated.any():
        problem = "an earlier row has it too. Add up a decision's rewards, or drop the copy."
        raise table.error(int(is_repeated.argmax()), "id", problem)
    if (found < 0).all():
        shown = f"{theirs.values[0].as_py()!r:.60} there, and {ours.values[0].as_py()!r:.60} here"
        raise UnfitData(f"No id of {table.name} is in the decision log. They are such as {shown}.")
    if count := np.count_nonzero(found < 0):
        remarks.append(
            f"{count:,} outcomes have an id that no decision has. The first is {table.place(int(found.argmin()))}."
        )
    row_of_id = np.full(len(ours.values), -1)
    row_of_id[found[found >= 0]] = np.flatnonzero(found >= 0)
    return row_of_id[ours.codes]


def _open_ends(table: Table) -> list[str]:
    """A program may still be writing the file, and what it has written of 99 is a number too."""
    return [
        f"{table.place(end - 1)} has no line end, so its last cell may be cut off. It is taken as it stands. "
        "If it is whole, end the file with a newline."
        for fragment, (start, end) in zip(table.fragments, pairwise(table.starts), strict=True)
        if end > start and isinstance(fragment, CsvFragment) and fragment.ends_within_a_line()
    ]


def keep_with_outcomes(
    table: Table, rows: RawRows, steps: np.ndarray | None, is_kept: np.ndarray, is_paid: np.ndarray
) -> np.ndarray:
    """Keeps those rows in their order, and returns their places. One that follows them is still a successor."""
    assert rows.order is not None
    if rows.episode is None:
        rows.keep(kept := np.flatnonzero(is_paid))
        return kept
    # Beside a client's episodes, each decision of a server is one of its own.
    alone = np.flatnonzero(is_paid & (rows.episode < 0))
    rows.episode[alone] = rows.episode.max() + 1 + np.arange(len(alone))
    if rows.terminated is not None:
        rows.terminated[alone] = True
    kept = np.flatnonzero(is_kept & (rows.episode >= 0))
    kept = kept[np.lexsort((rows.order[kept], *([] if steps is None else [steps[kept]]), rows.episode[kept]))]
    goes_on, paid = np.append(False, np.diff(rows.episode[kept]) == 0), is_paid[kept]
    for row in kept[np.flatnonzero(goes_on & paid & ~np.roll(paid, 1))[:1] - 1]:
        problem = "it has no outcome, and a later decision of its episode has. Give it one, or add --missing-reward 0."
        raise table.error(row, "reward", problem)
    if steps is not None:
        is_uncounted = np.isnan(steps[kept]) & np.roll(np.isnan(steps[kept]), 1)
        for row in kept[goes_on & paid & ~is_uncounted & (np.diff(steps[kept], prepend=0) != 1)][:1]:
            raise table.error(
                row, "step", f"{steps[row]:g} does not follow the step before it, so an outcome is missing."
            )
    ended = np.any(
        [flags[kept] for flags in (rows.terminated, rows.truncated) if flags is not None] or [paid & False], 0
    )
    kept = kept[paid | (goes_on & np.roll(paid & ~ended, 1))]
    # Episodes in the order of time, so that the log is the same whatever their names.
    began = np.full(rows.episode.max() + 1, len(rows.order))
    np.minimum.at(began, rows.episode[kept], rows.order[kept])
    rows.episode, rows.has_action, rows.order = ranks(began[rows.episode]), is_paid, None
    rows.keep(kept)
    return kept
