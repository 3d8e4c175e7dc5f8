"""Which lines of a decision log are one decision, and which decision an outcome's id names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tfq.datasets.tables.table import Labels, Table
from tfq.utils.errors import UnfitData

_FIRST_ROW = "/0"


class DecisionIds(NamedTuple):
    table: Table
    labels: Labels
    last: np.ndarray  # for each line, the one that counts among those with its id
    differs: np.ndarray  # for each line, whether that one has other inputs

    @property
    def is_kept(self) -> np.ndarray:
        return self.differs | (self.last == np.arange(len(self.last)))

    def named_by(self, outcomes: Labels) -> np.ndarray:
        """Returns the log's index for each id of the outcomes, or -1. A request of one row is ID and ID/0."""
        names, known = outcomes.values, self.labels.values
        requests = pc.if_else(pc.ends_with(names, _FIRST_ROW), pc.utf8_slice_codeunits(names, 0, -2), None)
        exact = pc.index_in(names, known).fill_null(-1).to_numpy()
        alone = pc.index_in(requests, known).fill_null(-1).to_numpy()
        is_told_apart = pc.is_in(requests, names).to_numpy(zero_copy_only=False)
        if (is_twofold := (exact >= 0) & (alone >= 0) & ~is_told_apart).any():
            index = is_twofold.argmax()
            line, other = (int((self.labels.codes == each[index]).argmax()) for each in (exact, alone))
            raise self._reused(line, other, "a request of another size", int(is_twofold.sum()))
        found = np.where(exact >= 0, exact, alone)
        if (is_reused := self.differs & np.isin(self.labels.codes, found)).any():
            line = int(is_reused.argmax())
            count = len(np.unique(self.labels.codes[is_reused]))
            raise self._reused(line, int(self.last[line]), "a decision with other inputs", count)
        return found

    def _reused(self, line: int, other: int, kind: str, count: int) -> UnfitData:
        name = self.labels.values[self.labels.codes[line]].as_py()
        more = f" The same goes for {count - 1:,} more." * (count > 1)
        return self.table.error(
            line,
            "id",
            f"{name!r} also names {kind}, at {self.table.place(other)}, so its outcome could belong to either.{more} "
            "Give each request an id that never recurs, and leave these ids out of the outcomes.",
        )


def decision_ids(
    table: Table,
    labels: Labels,
    inputs: Sequence[np.ndarray],
    order: np.ndarray,
    is_from_client: np.ndarray,
    remarks: list[str],
) -> DecisionIds:
    """A client that asks again has not had the first answer. One that logs for itself knows what it then did."""
    rank = order + is_from_client * np.int64(len(order))
    highest = np.zeros(len(labels.values), np.int64)
    np.maximum.at(highest, labels.codes, rank)
    is_last = rank == highest[labels.codes]
    line_of_id = np.zeros(len(labels.values), np.int32)
    line_of_id[labels.codes[is_last]] = np.flatnonzero(is_last)
    last = line_of_id[labels.codes]
    earlier = np.flatnonzero(~is_last)
    differs = np.zeros(len(last), bool)
    for values in inputs:
        ours, theirs = values[earlier], values[last[earlier]]
        is_same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
        differs[earlier] |= ~is_same.all(tuple(range(1, values.ndim)))
    is_retried = ~is_last & ~differs & (is_from_client == is_from_client[last])
    if count := np.count_nonzero(is_retried):
        remarks.append(
            f"{count:,} decisions have the id and the inputs of a later one, and are left out as retried. "
            f"The first is {table.place(int(is_retried.argmax()))}."
        )
    return DecisionIds(table, labels, last, differs)
