"""What a policy keeps of the rows that it has learned from: hashes of their cells on a few grids, and no values."""

import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.leakage.grid import Column, Grid, Input, Units, columns_of, inputs_of
from tfq.datasets.leakage.luck import ActionFrequencies
from tfq.datasets.splits import held_out_rows
from tfq.utils.errors import RunError

# A grid tells rows apart if no more than this share of new ones would fall into the cell of a learned one.
_MOST_CHANCE = 5e-4
_BINS = 2.0 ** np.arange(18)
_OFFSETS = (0.382, 0.715, 0.049)
_MOST_GRID_COLUMNS = 32
_WINDOW = 23
# A grid's chance is measured on a sample. Fewer rows than the least cannot show so small a one.
_MOST_SAMPLED, _LEAST_SAMPLED = 200_000, 5_000
# Each grid takes four bytes for each row, in every checkpoint and export.
_MOST_ROWS_FOR_THREE_GRIDS = 1_000_000
_MOST_ROWS_FOR_SHORT_KEYS = 2**24
_BINS_OF_A_SITUATION = 1024.0


class View(NamedTuple):
    """The cells of one grid that hold a learned row."""

    grid: Grid
    chance: float
    keys: np.ndarray


@dataclass(frozen=True)
class LearnedRows:
    """Where the inputs tell rows apart, up to three views have only those, so that a row is known with any reward.

    Where inputs recur, a row is known with its action and reward, or by its neighbours, and `luck` tests the rest.
    """

    inputs: list[Input]
    units: Units
    views: list[View]
    luck: ActionFrequencies | None

    @classmethod
    def of(cls, log: Dataset, held_out: float) -> Self:
        inputs = inputs_of(log)
        columns = columns_of(log, inputs)
        assert columns
        training = _Training(log, columns, held_out)
        if views := list(training.by_inputs(len(inputs))):
            return cls(inputs, training.units, views, None)
        luck = None
        if log.spec.actions.is_discrete:
            rows = training.rows[training.is_learned]
            cells = [grid.cells(columns, training.units, rows) for grid in luck_grids(len(inputs), len(columns))]
            luck = ActionFrequencies.of(cells[0], cells[1], None if log.probability is None else log.probability[rows])
        return cls(inputs, training.units, list(training.by_decisions()), luck)


def luck_grids(inputs: int, columns: int) -> tuple[Grid, Grid]:
    """Returns the grid of a situation, and that of a situation with its action."""
    return Grid(tuple(range(inputs)), _BINS_OF_A_SITUATION), Grid(tuple(range(columns - 1)), _BINS_OF_A_SITUATION)


class _Training:
    """Finds the coarsest grids that tell a log's rows apart."""

    def __init__(self, log: Dataset, columns: Sequence[Column], held_out: float) -> None:
        self._columns = columns
        self.rows = np.flatnonzero(log.has_action)
        self.is_learned = ~held_out_rows(log, held_out)[self.rows]
        self.units = Units.of(columns, self.rows)
        self._sample = self.rows[:_MOST_SAMPLED]
        # A copy is no other episode, or the finest grid would seem to tell no rows apart.
        self._episodes = log.clusters[log.episode_of(self._sample)]

    def by_inputs(self, count: int) -> Iterator[View]:
        """Each view does without a third of the inputs if it can, so that one changed column hides no row."""
        every = tuple(range(count))
        for third, offset in enumerate(_OFFSETS if len(self.rows) <= _MOST_ROWS_FOR_THREE_GRIDS else _OFFSETS[:1]):
            some = tuple(place for place in every if place % 3 != third)
            some = some[:: 1 + len(some) // _MOST_GRID_COLUMNS]
            if view := (some and self._view(Grid(some, 0, offset))) or self._view(Grid(every, 0, offset)):
                yield view

    def by_decisions(self) -> Iterator[View]:
        every = tuple(range(len(self._columns)))
        grids = Grid(every, 0), Grid(every[:-1], 0, window=_WINDOW), Grid(every[:-1], 0, window=-_WINDOW)
        return filter(None, map(self._view, grids))

    def _view(self, grid: Grid) -> View | None:
        if self._chance(grid._replace(bins=_BINS[-1])) > _MOST_CHANCE:
            return None
        bins = next(each for each in _BINS if self._chance(grid._replace(bins=each)) <= _MOST_CHANCE)
        numbers = max(sum(self._columns[place].is_number for place in grid.columns), 1)
        grid = grid._replace(bins=float(bins * max(_LEAST_SAMPLED / len(self.rows), 1) ** (1 / numbers)))
        cells = grid.cells(self._columns, self.units, self.rows)[self.is_learned]
        keys = np.unique(cells.astype(np.uint32 if len(cells) <= _MOST_ROWS_FOR_SHORT_KEYS else np.uint64))
        # What never came up in the sample may have been due three times.
        unmeasured = 3 / max(len(self._sample), _LEAST_SAMPLED) + len(keys) / 2 ** (8 * keys.itemsize)
        return View(grid, self._chance(grid) + unmeasured, keys)

    def _chance(self, grid: Grid) -> float:
        """Estimates the share of rows whose cell also holds a row of another episode, which a new row would have."""
        cells = grid.cells(self._columns, self.units, self._sample)
        order = np.lexsort((self._episodes, cells))
        cells, episodes = cells[order], self._episodes[order]
        starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
        sizes = np.diff(starts, append=len(cells))
        is_shared = episodes[starts] != episodes[starts + sizes - 1]
        return float(sizes[is_shared].sum() / len(cells) * len(self.rows) / len(self._sample))


def to_bytes(records: Sequence[LearnedRows]) -> bytes:
    """Writes an `.npz` file. A policy has a record for its own log, and those of the policy that it started from."""
    arrays, index = dict[str, np.ndarray](), []
    for number, record in enumerate(records):
        parts = record.units._asdict() | (record.luck._asdict() if record.luck else {})
        parts |= {f"keys_{place}": view.keys for place, view in enumerate(record.views)}
        arrays |= {f"{number}/{name}": array for name, array in parts.items()}
        views = [view.grid._asdict() | {"chance": view.chance} for view in record.views]
        index.append({"inputs": record.inputs, "views": views, "has_luck": record.luck is not None})
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, index=np.frombuffer(json.dumps(index).encode(), np.uint8), **arrays)
    return file.getvalue()


def from_bytes(content: bytes, source: str) -> list[LearnedRows]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            records = []
            for number, entry in enumerate(json.loads(arrays["index"].tobytes())):
                views = [
                    View(Grid(*(view[name] for name in Grid._fields)), view["chance"], arrays[f"{number}/keys_{place}"])
                    for place, view in enumerate(entry["views"])
                ]
                units = Units(*(arrays[f"{number}/{name}"] for name in Units._fields))
                luck = (
                    ActionFrequencies(*(arrays[f"{number}/{name}"] for name in ActionFrequencies._fields))
                    if entry["has_luck"]
                    else None
                )
                records.append(LearnedRows(entry["inputs"], units, views, luck))
            return records
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise RunError(f"{source} is damaged: {error}.") from error
