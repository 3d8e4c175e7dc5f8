"""A CSV file, whose header is the line that holds the columns that are looked for."""

import csv
import functools
import io
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfq.config.columns import ReadOptions
from tfq.datasets.tables.dialect import find_header, record_at
from tfq.datasets.tables.files import BATCH_BYTES, Fragment, open_bytes, open_text
from tfq.utils.errors import UnfitData


class CsvFragment(Fragment):
    def __init__(self, path: Path, options: ReadOptions, expected: Collection[str], has_columns_file: bool) -> None:
        self.name, self._path = str(path), path
        self._has_columns_file = has_columns_file
        with open_text(path, options.encoding) as text:
            self._encoding = text.encoding
            lines = io.StringIO(text.read(BATCH_BYTES // 4), newline="").readlines()
        start, self.separator = find_header(lines, expected, options.skip, options.separator)
        self.columns, self._skipped = record_at(lines, start, self.separator)
        if not self.columns:
            raise UnfitData(f"{path} has no header{f' after {start} lines' * bool(start)}.")
        # Some programs end only the header, or only the other lines, with a separator.
        first = next((cells for _, cells in self._records()), self.columns)
        shorter, longer = sorted((first, self.columns), key=len)
        self._width = len(self.columns if "".join(longer[len(shorter) :]).strip() else first)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the line that it begins on. Slow, but only an error needs many."""
        with open_text(self._path, self._encoding) as text:
            reader = csv.reader(islice(text, self._skipped, None), delimiter=self.separator)
            line = self._skipped + 1
            try:
                for cells in reader:
                    if "".join(cells).strip():
                        yield line, cells
                    line = self._skipped + reader.line_num + 1
            except csv.Error:
                yield line, []

    def row_number(self, index: int) -> int:
        return next(islice(self._records(), index, None), (0,))[0]

    def ends_within_a_line(self) -> bool:
        last = "\n"
        with open_text(self._path, self._encoding) as text:
            while piece := text.read(BATCH_BYTES):
                last = piece[-1]
        return last not in "\r\n"

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        before = 0
        for batch in self._parsed():
            self._require_closed_quotes(batch := _without_blank_rows(batch), before)
            yield [self._text(batch, position, before) for position in positions]
            before += len(batch)

    def _parsed(self) -> Iterator[pa.RecordBatch]:
        """Cells are read as bytes, since a column that is not used may be in any encoding."""
        if next(self._records(), None) is None:
            return
        names = list(map(str, range(self._width)))
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=BATCH_BYTES,
            skip_rows=self._skipped,
            column_names=names,
            encoding=self._encoding.removesuffix("-sig"),
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()), null_values=[""], strings_can_be_null=True
        )
        try:
            with open_bytes(self._path) as stream:
                yield from pyarrow.csv.open_csv(stream, reading, _parsing(self.separator), converting)
        except pa.ArrowInvalid:
            for line, cells in self._records():
                if not cells or self._has_swallowed_rows(cells):
                    raise self._open_quote(line) from None
                if len(cells) != self._width:
                    cause = f"it has {len(cells)} cells, and the header has {self._width}"
                    raise UnfitData(
                        f"{self.name}, row {line:,}: {cause}: {self.separator.join(cells)!r:.200}"
                    ) from None
            raise

    def _require_closed_quotes(self, batch: pa.RecordBatch, before: int) -> None:
        for column in batch.columns:
            if has_byte(column, b"\n\r"):
                for index in np.flatnonzero(pc.match_substring(column, self.separator).fill_null(False)):
                    if self._has_swallowed_rows([column[index].as_py().decode(errors="replace")]):
                        raise self._open_quote(self.row_number(before + int(index)))

    def _has_swallowed_rows(self, cells: list[str]) -> bool:
        """A stray quote makes one cell of all up to the next, or to the end of the file."""
        pieces = [[line.count(self.separator) for line in cell.splitlines()] for cell in cells]
        return any(sum(counts) >= self._width - 1 and len(counts) > 1 for counts in pieces)

    def _open_quote(self, line: int) -> UnfitData:
        return UnfitData(f"{self.name}, row {line:,}: a quote opens here, and takes the next rows into one cell.")

    def _text(self, batch: pa.RecordBatch, position: int, before: int) -> pa.Array:
        try:
            return batch[position].cast(pa.string())
        except pa.ArrowInvalid:
            cells = batch[position].fill_null(b"").to_pylist()
            index = next(index for index, cell in enumerate(cells) if cell.decode(errors="ignore").encode() != cell)
            or_else = ", or add to the columns file, say, read: {encoding: cp1252}" if self._has_columns_file else "."
            raise UnfitData(
                f"{self.name}, row {self.row_number(before + index):,}, column {self.columns[position]!r}: "
                f"{cells[index]!r:.80} is not UTF-8. Save the file as UTF-8{or_else}"
            ) from None


@functools.cache
def _parsing(separator: str) -> pyarrow.csv.ParseOptions:
    """Kept for good. If a thread of Arrow's were the last to hold the callback at the exit, the process would abort."""

    def verdict(row: Any) -> str:
        return "error" if row.text.replace(separator, "").replace('"', "").strip() else "skip"

    return pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=verdict)


def has_byte(column: pa.Array, wanted: bytes) -> bool:
    """A quick look at the whole buffer of a text column, which may be shared with neighbouring rows."""
    data = (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(byte in data for byte in wanted)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_blank = None
    for column in batch.columns:
        is_empty = pc.match_substring_regex(column, r"^\s*$").fill_null(True)
        is_blank = is_empty if is_blank is None else pc.and_(is_blank, is_empty)
        if not is_blank.true_count:
            return batch
    return batch.filter(pc.invert(is_blank))
