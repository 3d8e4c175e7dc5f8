"""What followed the decisions of a decision log, which may have arrived later, or not at all."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfq.config.columns import ReadOptions
from tfq.core.errors import UnfitData
from tfq.data.logs.assembling import Rows
from tfq.data.logs.csv_sheet import CsvSheet
from tfq.data.logs.labels import episodes_of, flags_of, ranks, require_filled
from tfq.data.logs.table import Labels, Numbers, Table

ENDINGS = ("terminated", "truncated")


class Cells:
    """A table with ids. Both a log and its outcomes may say what followed a decision, and in which episode."""

    def __init__(self, table: Table, numbers: list[Numbers], labels: list[str]) -> None:
        self._table = table
        numbers = numbers + [
            Numbers(name, dtype, True)
            for name, dtype in (("reward", "float32"), ("step", "float64"))
            if table.has(name)
        ]
        arrays, self.labels = table.read(numbers, ["id", *labels, *filter(table.has, ("episode", *ENDINGS))])
        self.numbers = dict(zip((each.name for each in numbers), arrays, strict=True))
        require_filled(table, self.labels["id"])

    def facts(self) -> dict[str, np.ndarray]:
        meanings = {"episode": episodes_of} | dict.fromkeys(ENDINGS, flags_of)
        found = {
            name: meaning(self._table, self.labels[name]) for name, meaning in meanings.items() if name in self.labels
        }
        return found | {name: self.numbers[name] for name in ("reward", "step") if name in self.numbers}


def joined_outcomes(
    source: Any, ids: Labels, known: np.ndarray | None, is_kept: np.ndarray, remarks: list[str]
) -> dict[str, np.ndarray]:
    """What the outcomes say, for each decision."""
    table = Table(source, ReadOptions(letter_case="keep"), ("id", "reward"), has_columns_file=False)
    table.sheets[0].position("reward")
    cells = Cells(table, [], [])
    facts, theirs = cells.facts(), cells.labels["id"]
    remarks += table.remarks + _open_ends(table)
    is_repeated = np.ones(len(theirs.codes), bool)
    is_repeated[np.unique(theirs.codes, return_index=True)[1]] = False
    for row in np.flatnonzero(is_repeated)[:1]:
        raise table.error(row, "id", "an earlier row has it too. Add up a decision's rewards, or drop the copy.")
    found = pc.index_in(theirs.values, ids.values).fill_null(-1).to_numpy()[theirs.codes]
    if (found < 0).all():
        shown = f"{theirs.values[0].as_py()!r:.60} there, and {ids.values[0].as_py()!r:.60} here"
        raise UnfitData(f"No id of {table.name} is in the decision log. They are such as {shown}.")
    if count := np.count_nonzero(found < 0):
        remarks.append(
            f"{count:,} outcomes have an id that no decision has. The first is {table.place(int(found.argmin()))}."
        )
    row_of_id = np.full(len(ids.values), -1)
    row_of_id[found[found >= 0]] = np.flatnonzero(found >= 0)
    rows = row_of_id[ids.codes]
    blanks = {"reward": np.nan, "step": np.nan, "episode": -1}
    joined = {
        name: np.append(values, np.array(blanks.get(name, False), values.dtype))[rows] for name, values in facts.items()
    }
    if known is not None:
        for row in rows[is_kept & ~np.isnan(known) & ~np.isnan(joined["reward"]) & (known != joined["reward"])][:1]:
            raise table.error(row, "reward", "the log has another reward for this decision.")
        joined["reward"] = np.where(np.isnan(known), joined["reward"], known)
    return joined


def _open_ends(table: Table) -> list[str]:
    """A program may still be writing the file, and what it has written of 99 is a number too."""
    return [
        f"{table.place(end - 1)} has no line end, so its last cell may be cut off. It is taken as it stands. "
        "If it is whole, end the file with a newline."
        for sheet, (start, end) in zip(table.sheets, pairwise(table.starts), strict=True)
        if end > start and isinstance(sheet, CsvSheet) and sheet.ends_within_a_line()
    ]


def keep_with_outcomes(
    table: Table, rows: Rows, steps: np.ndarray | None, is_kept: np.ndarray, is_paid: np.ndarray
) -> np.ndarray:
    """Keeps those rows in their order, and returns their places. One that follows them is still a successor."""
    assert rows.order is not None
    if rows.episode is None:
        rows.keep(kept := np.flatnonzero(is_paid))
        return kept
    kept = np.flatnonzero(is_kept & (rows.episode >= 0))
    kept = kept[np.lexsort((rows.order[kept], *([] if steps is None else [steps[kept]]), rows.episode[kept]))]
    goes_on, paid = np.append(False, np.diff(rows.episode[kept]) == 0), is_paid[kept]
    for row in kept[np.flatnonzero(goes_on & paid & ~np.roll(paid, 1))[:1] - 1]:
        raise table.error(row, "reward", "it has no outcome, and a later decision of its episode has. Give it a 0.")
    if steps is not None:
        for row in kept[goes_on & paid & (np.diff(steps[kept], prepend=0) != 1)][:1]:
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
