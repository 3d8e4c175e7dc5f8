"""One file or frame of a table, as batches of Arrow columns."""

import io
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from tfq.config.decoding import encoding_of
from tfq.core.errors import UnfitData, suggestion

BATCH_BYTES = 2**22
_MOST_BATCH_ROWS = 2**16
_SHOWN_NAMES = 20


def plain(name: str) -> str:
    """A column's name without what typing varies in."""
    return " ".join(name.replace("_", " ").split()).casefold()


class Sheet(ABC):
    name: str
    columns: list[str]
    metadata: Mapping[bytes, bytes] = {}
    separator = ""  # a sheet that has one holds only text

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]: ...

    def row_number(self, index: int) -> int:
        """As the user's editor counts."""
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


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    with open_bytes(path) as stream:
        encoding = encoding or encoding_of(stream.read(4))
    return io.TextIOWrapper(open_bytes(path), encoding, errors="replace", newline="")


class ParquetSheet(Sheet):
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with pyarrow.parquet.ParquetFile(path) as file:
            self.columns, self.metadata = file.schema_arrow.names, file.schema_arrow.metadata or {}
            group = file.metadata.row_group(0) if file.num_row_groups else None
        cells = sum(group.column(index).num_values for index in range(group.num_columns)) if group else 0
        self._batch_rows = _batch_rows(cells / max(group.num_rows, 1) if group else 1)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.columns[position] for position in positions]
        with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False, buffer_size=2**16) as file:
            for batch in file.iter_batches(self._batch_rows, columns=list(dict.fromkeys(names))):
                yield [batch[name] for name in names]


def _batch_rows(cells_in_a_row: float) -> int:
    return int(min(max(BATCH_BYTES / max(cells_in_a_row, 1), 1), _MOST_BATCH_ROWS))


class FrameSheet(Sheet):
    """A pandas or Polars frame, or an Arrow table."""

    def __init__(self, frame: Any) -> None:
        self.name, self._frame = "the frame", frame
        self._keys = list(getattr(frame, "column_names", None) or frame.columns)
        self.columns = list(map(str, self._keys))

    def row_number(self, index: int) -> int:
        return index

    def position(self, column: str) -> int:
        if not self.has(column) and column in getattr(getattr(self._frame, "index", None), "names", ()):
            raise UnfitData(f"{column!r} is in the frame's index. Make it a column with reset_index().")
        return super().position(column)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        columns = [self._column(self._frame[self._keys[position]]) for position in positions]
        for start in range(0, len(self._frame), _MOST_BATCH_ROWS):
            yield [column.slice(start, _MOST_BATCH_ROWS).combine_chunks() for column in columns]

    def _column(self, series: Any) -> pa.ChunkedArray:
        if isinstance(series, pa.ChunkedArray):
            return series
        with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
            column = pa.chunked_array(series)
            kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            if not getattr(kind, "extension_name", "").startswith("pandas."):
                return column
        # Periods, intervals, or objects of several types. As text, the odd one is named like any other cell.
        return pa.chunked_array([[None if cell is None or cell != cell else str(cell) for cell in series]])


class JsonLinesSheet(Sheet):
    """Nested objects give columns such as `customer.plan`. The first lines say which columns there are."""

    _may_be_empty = False

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.name, self._path, self._encoding = str(path), path, encoding
        self.columns = next((table.column_names for table in self._tables()), [])
        if not (self.columns or self._may_be_empty):
            raise UnfitData(f"{path} has no rows.")

    def row_number(self, index: int) -> int:
        with open_text(self._path, self._encoding) as text:
            return next(islice((number for number, line in enumerate(text, 1) if self._row(line)), index, None), 0)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.columns[position] for position in positions]
        for table in self._tables():
            present = set(table.column_names)
            yield [table[name].combine_chunks() if name in present else pa.nulls(len(table)) for name in names]

    def _row(self, line: str) -> str:
        """The part of a line that is a row, which is empty if there is none."""
        return line if line.strip() else ""

    def _tables(self) -> Iterator[pa.Table]:
        """Types are inferred for each batch, so a column may begin with whole numbers, or with none."""
        with open_text(self._path, self._encoding) as text:
            before = 0
            while lines := text.readlines(BATCH_BYTES):
                if lines := list(filter(None, map(self._row, lines))):
                    table = self._parsed(lines, before)
                    # Text that looks like a date has to stay as it stands.
                    if dates := _dates_as_text(table.schema):
                        table = self._parsed(lines, before, pa.schema(dates))
                    while any(pa.types.is_struct(each.type) for each in table.schema):
                        table = table.flatten()
                    before += len(lines)
                    yield table

    def _parsed(self, lines: list[str], before: int, schema: pa.Schema | None = None) -> pa.Table:
        if isinstance(result := _table_or_fault(lines, schema), pa.Table):
            return result

        def is_faulty(last: int) -> bool:
            return isinstance(_table_or_fault(lines[: last + 1], schema), str)

        row = bisect_left(range(len(lines)), True, key=is_faulty)
        cause = re.sub(r"\.? in row \d+|\.$", "", _table_or_fault(lines[: row + 1], schema))
        raise UnfitData(f"{self.name}, row {self.row_number(before + row):,}: not sound JSON Lines: {cause:.300}.")


def _dates_as_text(fields: Iterable[pa.Field]) -> list[pa.Field]:
    found = []
    for field in fields:
        if pa.types.is_timestamp(field.type):
            found.append(field.with_type(pa.string()))
        elif pa.types.is_struct(field.type) and (inner := _dates_as_text(field.type)):
            found.append(field.with_type(pa.struct(inner)))
    return found


class GrowingSheet(JsonLinesSheet):
    """Its last line may not be whole yet, and it may have no other."""

    _may_be_empty = True

    def _row(self, line: str) -> str:
        # A file that was truncated under its writer has zeros up to the place at which that went on.
        return super()._row(line.lstrip("\0")) if line.endswith("\n") else ""


def _table_or_fault(lines: list[str], schema: pa.Schema | None) -> Any:
    raw = "".join(lines).encode()
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(raw) + 1)
    try:
        table = pyarrow.json.read_json(io.BytesIO(raw), whole, pyarrow.json.ParseOptions(schema))
    except pa.ArrowInvalid as error:
        return str(error)
    return table if len(table) == len(lines) else "each line must hold one object"
