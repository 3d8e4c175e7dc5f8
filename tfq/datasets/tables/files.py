"""One file or frame of a table, as batches of Arrow columns."""

import codecs
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from tfq.datasets.formats import CSV, JSON_LINES, PARQUET
from tfq.datasets.tables.dialect import plain
from tfq.utils.errors import UnfitData, suggestion
from tfq.utils.files import encoding_of

BATCH_BYTES = 2**22
MOST_BATCH_ROWS = 2**16
_SHOWN_NAMES = 20


class Fragment(ABC):
    name: str
    columns: list[str]
    metadata: Mapping[bytes, bytes] = {}
    separator = ""  # a fragment that has one holds only text
    has_order = True  # its rows stand as they were written
    _keys: Mapping[int, str | None] = {}

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]: ...

    def add_keys(self, keys: Mapping[str, str | None]) -> None:
        """Makes a column of each partition key that the file lacks, with the same text in every row."""
        own = set(map(plain, self.columns))
        added = {name: text for name, text in keys.items() if plain(name) not in own}
        self._keys = dict(enumerate(added.values(), len(self.columns)))
        self.columns = [*self.columns, *added]

    def cells(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The same as `batches`, but it knows the partition keys too."""
        stored = [position for position in positions if position not in self._keys] or [0]
        for batch in self.batches(stored):
            found = dict(zip(stored, batch, strict=True))
            for position in self._keys.keys() & positions:
                found[position] = pa.repeat(pa.scalar(self._keys[position], pa.string()), len(batch[0]))
            yield [found[position] for position in positions]

    def has_types(self, position: int) -> bool:
        return not self.separator and position not in self._keys

    def row_number(self, index: int) -> int:
        """Counts as the user's editor does."""
        return index + 1

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        spellings: dict[str, list[int]] = {}
        for position, name in enumerate(self.columns):
            spellings.setdefault(plain(name), []).append(position)
        return spellings

    def has(self, column: str) -> bool:
        return plain(column) in self._spellings

    def position(self, column: str) -> int:
        alike = self._spellings.get(plain(column), [])
        found = [position for position in alike if self.columns[position] == column] or alike
        if len(found) > 1:
            raise UnfitData(f"{self.name} has {len(found)} columns that are named {column!r}. Rename the others.")
        if not found:
            shown = ", ".join(f"{name!r:.40}" for name in self.columns[:_SHOWN_NAMES])
            hint = suggestion(column, self.columns) or f" It has {shown}{', ...' * (len(self.columns) > _SHOWN_NAMES)}."
            raise UnfitData(f"{self.name} has no column {column!r}.{hint}")
        return found[0]


def open_bytes(path: Path) -> Any:
    """Unpacked, if its name says so."""
    return pa.input_stream(path, compression="detect")


def format_by_content(path: Path) -> str:
    """For a file whose name does not tell."""
    with open_bytes(path) as stream:
        start = stream.read(64)
    is_json = start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") or ".json" in path.suffixes
    return PARQUET if start.startswith(b"PAR1") else JSON_LINES if is_json else CSV


def flattened(table: pa.Table) -> pa.Table:
    """Makes a column such as `customer.plan` of each field of a struct."""
    while any(pa.types.is_struct(each.type) for each in table.schema):
        table = table.flatten()
    return table


def flat_names(schema: pa.Schema) -> dict[str, str]:
    """Maps each column that `flattened` gives to the one that holds it."""
    return {name: field.name for field in schema for name in flattened(pa.schema([field]).empty_table()).column_names}


def columns_in(batch: pa.RecordBatch, names: Sequence[str]) -> list[pa.Array]:
    table = flattened(pa.Table.from_batches([batch]))
    return [table[name].combine_chunks() for name in names]


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    with open_bytes(path) as stream:
        encoding = encoding or encoding_of(stream.read(4))
    return io.TextIOWrapper(open_bytes(path), encoding, errors="replace", newline="")


class ParquetFragment(Fragment):
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with pyarrow.parquet.ParquetFile(path) as file:
            self._holders, self.metadata = flat_names(file.schema_arrow), file.schema_arrow.metadata or {}
            self.columns = flattened(file.schema_arrow.empty_table()).column_names
            group = file.metadata.row_group(0) if file.num_row_groups else None
        cells = sum(group.column(index).num_values for index in range(group.num_columns)) if group else 0
        self._batch_rows = _batch_rows(cells / max(group.num_rows, 1) if group else 1)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.columns[position] for position in positions]
        with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False, buffer_size=2**16) as file:
            for batch in file.iter_batches(
                self._batch_rows, columns=list(dict.fromkeys(map(self._holders.get, names)))
            ):
                yield columns_in(batch, names)


def _batch_rows(cells_in_a_row: float) -> int:
    return int(min(max(BATCH_BYTES / max(cells_in_a_row, 1), 1), MOST_BATCH_ROWS))


class FrameFragment(Fragment):
    """A pandas or Polars frame, or an Arrow table."""

    def __init__(self, frame: Any) -> None:
        self.name, self._frame = "the frame", frame
        self._labels = list(getattr(frame, "column_names", None) or frame.columns)
        self.columns = list(map(str, self._labels))

    def row_number(self, index: int) -> int:
        return index

    def position(self, column: str) -> int:
        if not self.has(column) and column in getattr(getattr(self._frame, "index", None), "names", ()):
            raise UnfitData(f"{column!r} is in the frame's index. Make it a column with reset_index().")
        return super().position(column)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        columns = [self._column(self._frame[self._labels[position]]) for position in positions]
        for start in range(0, len(self._frame), MOST_BATCH_ROWS):
            yield [column.slice(start, MOST_BATCH_ROWS).combine_chunks() for column in columns]

    def _column(self, series: Any) -> pa.ChunkedArray:
        if isinstance(series, pa.ChunkedArray):
            return series
        is_pandas = hasattr(series, "isna")
        with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
            column = pa.array(series, from_pandas=True) if is_pandas else pa.chunked_array(series)
            column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
            kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            if not getattr(kind, "extension_name", "").startswith("pandas."):
                return column
        # Periods, intervals, huge integers or objects of several types. As text, the odd one is named like any other.
        gaps = series.isna() if is_pandas else series.is_null()
        texts = [None if is_gap else str(cell) for cell, is_gap in zip(series, gaps, strict=True)]
        return pa.chunked_array([texts], pa.string())
