"""Reading chosen columns of a file, a folder or a frame into arrays, and naming the cell that is wrong."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfq.config.columns import ReadOptions
from tfq.datasets.dataset import MOST_ROWS
from tfq.datasets.formats import CSV, JSON_LINES, PARQUET, READER, format_of
from tfq.datasets.tables.csv import CsvFragment
from tfq.datasets.tables.delta import delta_fragments
from tfq.datasets.tables.files import Fragment, FrameFragment, ParquetFragment, format_by_content
from tfq.datasets.tables.folders import files_in, is_delta, partition_keys
from tfq.datasets.tables.json_lines import GrowingJsonLinesFragment, JsonLinesFragment, share_keys
from tfq.datasets.tables.numbers import LARGEST_WHOLE, AmbiguousNumber, as_numbers, as_written, decimal_mark, is_text
from tfq.utils.errors import UnfitData
from tfq.utils.limits import LARGEST_FLOAT32
from tfq.utils.machine import require_room

# As Parquet stores one.
_UUID = pa.binary(16)


class Numbers(NamedTuple):
    """A column that is read as `[rows]`, or with a `width` as `[rows, width]`, from lists or from `name[0]` and on."""

    name: str
    dtype: str = "float32"
    may_lack: bool = False  # an empty cell is NaN, and no error
    width: int = 0
    is_list: bool = False  # a cell with fewer numbers is padded
    is_as_written: bool = False  # a float32 stands for the digits that it prints as


class Labels(NamedTuple):
    """A column as text, in which a value may recur."""

    name: str
    values: pa.Array  # each once, and trimmed
    codes: np.ndarray  # for each row, an index into them, or -1 for an empty cell
    is_declared_text: bool  # by a format that has types

    def first_row(self, is_meant: np.ndarray) -> int:
        """Returns the first row that holds one of the flagged values."""
        return int(np.append(is_meant, False)[self.codes].argmax())


class Table:
    def __init__(
        self,
        data: Any,
        options: ReadOptions,
        expected: Collection[str],
        has_columns_file: bool = True,
        reader: int = READER,
    ) -> None:
        """`expected` are names by which a header is known. Only a columns file lets the user set the options."""
        self.has_columns_file = has_columns_file
        self.reader = reader
        self.options, self.remarks = options, list[str]()
        self.mark: str = options.decimal or "."
        self.name = str(data) if isinstance(data, Path) else "the frame"
        if isinstance(data, Path):
            self.fragments = list(self._fragments_in(data, expected))
            if has_columns_file:
                with _reading(self.name):
                    share_keys([each for each in self.fragments if isinstance(each, JsonLinesFragment)], expected)
        else:
            self.fragments = data if isinstance(data, list) else [FrameFragment(data)]
        self.starts = [0]  # of each fragment's rows, once they are read

    @classmethod
    def of_growing_files(cls, name: str, paths: list[Path]) -> Self:
        """JSON Lines that tfq may still be writing. A column that only some files have is empty in the others."""
        with _reading(name):
            fragments = [fragment for path in paths if (fragment := GrowingJsonLinesFragment(path, "utf-8")).columns]
        columns = list(dict.fromkeys(column for fragment in fragments for column in fragment.columns))
        for fragment in fragments:
            fragment.columns = columns
        table = cls(fragments, ReadOptions(decimal=".", letter_case="keep"), (), has_columns_file=False)
        table.name = name
        return table

    def _fragments_in(self, root: Path, expected: Collection[str]) -> Iterator[Fragment]:
        if is_delta(root, self.reader):
            with _reading(str(root)):
                yield from delta_fragments(root)
            return
        for path in files_in(root, self.remarks, self.reader):
            with _reading(str(path)):
                yield self._open(path, root, expected)

    def _open(self, path: Path, root: Path, expected: Collection[str]) -> Fragment:
        fragment: Fragment = {
            CSV: lambda: CsvFragment(path, self.options, expected, self.has_columns_file),
            JSON_LINES: lambda: JsonLinesFragment(path, self.options.encoding),
            PARQUET: lambda: ParquetFragment(path),
        }[format_of(path) or format_by_content(path)]()
        fragment.add_keys(partition_keys(path, root))
        return fragment

    def has(self, column: str) -> bool:
        return any(fragment.has(column) for fragment in self.fragments)

    def place(self, row: int) -> str:
        index = min(bisect_right(self.starts, row), len(self.fragments)) - 1
        return f"{self.fragments[index].name}, row {self.fragments[index].row_number(int(row) - self.starts[index]):,}"

    def error(self, row: int, column: str, problem: str) -> UnfitData:
        return UnfitData(f"{self.place(row)}, column {column!r}: {problem}")

    def read(self, numbers: Sequence[Numbers], labels: Collection[str]) -> tuple[list[np.ndarray], dict[str, Labels]]:
        arrays = [np.empty((0, each.width) if each.width else 0, each.dtype) for each in numbers]
        coders, rows, checked = [_Coder(name) for name in dict.fromkeys(labels)], 0, 0
        for fragment in self.fragments:
            parts = [_parts(fragment, each) for each in numbers]
            positions = [fragment.position(name) for names in parts for name in names]
            places = [fragment.position(coder.name) for coder in coders]
            with _reading(fragment.name):
                self.mark = self.options.decimal or self._decimal_mark(fragment, positions, rows)
                for batch in fragment.cells(positions + places):
                    columns = iter(batch)
                    for wanted, names, array in zip(numbers, parts, arrays, strict=True):
                        values = [self._numbers(next(columns), name, wanted, len(names), rows) for name in names]
                        _append(array, np.stack(values, 1).reshape(-1, *array.shape[1:]))
                    for coder, place, column in zip(coders, places, columns, strict=True):
                        coder.add(column, fragment.has_types(place))
                    rows += len(batch[0])
                    checked = self._require_room(rows, arrays, checked)
            self.starts.append(rows)
        if not rows:
            raise UnfitData(f"{self.name} has no rows.")
        found = {coder.name: coder.labels() for coder in coders}
        # Arrow would keep what it has freed, which is as much as the arrays take.
        pa.default_memory_pool().release_unused()
        return arrays, found

    def labels_of(self, column: str) -> Labels:
        """Reads one column again, after `read`."""
        coder = _Coder(column)
        for fragment in self.fragments:
            with _reading(fragment.name):
                for (cells,) in fragment.cells([place := fragment.position(column)]):
                    coder.add(cells, fragment.has_types(place))
        if len((labels := coder.labels()).codes) != self.starts[-1]:
            raise UnfitData(f"{self.name} has changed while it was read. Try again.")
        return labels

    def _require_room(self, rows: int, arrays: list[np.ndarray], checked: int) -> int:
        """Each time that the arrays have grown by a quarter, there has to be room for twice that."""
        if rows > MOST_ROWS:
            raise UnfitData(f"{self.name} has over {MOST_ROWS:,} rows, which is the limit.")
        if (size := sum(array.nbytes for array in arrays)) <= 1.25 * checked:
            return checked
        require_room({f"Reading on after row {rows:,} of {self.name}": size / 2})
        return size

    def _decimal_mark(self, fragment: Fragment, positions: list[int], before: int) -> str:
        # The types of JSON Lines may change from one batch to the next.
        has_schema = not isinstance(fragment, CsvFragment | JsonLinesFragment)
        if has_schema and not any(map(is_text, next(fragment.cells(positions), []))):
            return "."
        found = decimal_mark(fragment.cells(positions), fragment.separator)
        if isinstance(found, AmbiguousNumber):
            column = fragment.columns[positions[found.column]]
            raise self.error(before + found.row, column, unclear(found, self.has_columns_file))
        return found

    def _numbers(self, column: pa.Array, name: str, wanted: Numbers, parts: int, before: int) -> np.ndarray:
        width = (wanted.width or 1) // parts
        cells, is_present = column, column.is_valid().to_numpy(zero_copy_only=False)
        if wanted.width and parts == 1:
            cells, counts = _elements(column)
            hint = " Give --env with room for the longest list." * wanted.is_list
            for row in np.flatnonzero(is_present & (counts > width if wanted.is_list else counts != width))[:1]:
                raise self.error(
                    before + row, name, f"it holds {counts[row]:,} numbers, and its space has {width:,}.{hint}"
                )
        values = as_numbers(as_written(cells) if wanted.is_as_written else cells, self.mark)
        if cells is not column:
            values, found = np.where(is_present[:, None], np.zeros(width), np.nan), values
            values[is_present[:, None] & (np.arange(width) < counts[:, None])] = found
        is_sound = _is_sound(values, np.dtype(wanted.dtype)) | (wanted.may_lack and np.isnan(values))
        for place in np.argwhere(~is_sound)[:1]:
            cause = _fault(column[place[0]].as_py(), values[tuple(place)], wanted.dtype, self.mark)
            raise self.error(before + place[0], name, cause)
        # Minus zero is zero, also for the fingerprint.
        return (values + 0.0).astype(wanted.dtype)


def unclear(doubt: AmbiguousNumber, has_columns_file: bool) -> str:
    problem = f"in {doubt.text!r}, the mark could part thousands or decimals"
    if has_columns_file:
        return f'{problem}. Add read: {{decimal: "."}} or read: {{decimal: ","}} to the columns file.'
    # One cell that only one mark can read decides for its file.
    other_mark = "." if "," in doubt.text else ","
    thousands, decimals = (re.sub(r"[.,]\d{3}", rf"\g<0>{end}", doubt.text) for end in (f"{other_mark}0", "0"))
    return f"{problem}, so settle it for the file by writing this cell as {thousands!r} or as {decimals!r}."


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise UnfitData(f"Cannot read {name}: {error!s:.300}") from None


def _parts(fragment: Fragment, wanted: Numbers) -> list[str]:
    if wanted.width and not fragment.has(wanted.name):
        if fragment.has(beyond := f"{wanted.name}[{wanted.width}]"):
            raise UnfitData(f"{fragment.name} has a column {beyond}, and its space has only {wanted.width:,} numbers.")
        return [f"{wanted.name}[{index}]" for index in range(wanted.width)]
    return [wanted.name]


def _elements(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """What the cells hold, in lists of any depth or alone, and how many of those each has."""
    cells, owners = column, np.arange(len(column))
    while hasattr(cells, "value_lengths"):
        owners, cells = owners.repeat(cells.value_lengths().fill_null(0).to_numpy()), cells.flatten()
    return cells, np.bincount(owners, minlength=len(column))


def _is_sound(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return np.abs(values) <= LARGEST_FLOAT32
    lowest, highest = max(np.iinfo(dtype).min, 1 - LARGEST_WHOLE), min(np.iinfo(dtype).max, LARGEST_WHOLE - 1)
    return (values >= lowest) & (values <= highest) & (values == np.floor(values))


def _fault(cell: Any, value: float, dtype: str, mark: str) -> str:
    if np.isnan(value):
        return f"it is {'empty' if cell is None else f'{cell!r:.80}'}, and needs a number."
    if np.isinf(value):
        return f"{cell!r:.80} is not a finite number{' with a decimal comma, as the others are' * (mark == ',')}."
    return f"{value:.17g} does not fit {dtype.replace('float64', 'float32')}."


def _append(array: np.ndarray, rows: np.ndarray) -> None:
    """Appends in place. Joining batches at the end would need the memory twice."""
    start = len(array)
    array.resize((start + len(rows), *array.shape[1:]), refcheck=False)
    array[start:] = rows


class _Coder:
    def __init__(self, name: str) -> None:
        self.name, self._codes, self._count = name, np.empty(0, np.int32), 0
        self._values: list[pa.Array] = []
        self._is_declared_text = False

    def add(self, column: pa.Array, is_typed: bool) -> None:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary.cast(pa.string()).take(column.indices) if is_text(column.dictionary) else column
            column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.storage
        if column.type == _UUID:
            column = pa.array([each and str(UUID(bytes=each)) for each in column.to_pylist()], pa.string())
        if pa.types.is_nested(column.type):
            raise pa.ArrowInvalid(f"its column {self.name!r} holds {column.type}, and needs single values.")
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        self._is_declared_text |= is_typed and is_text(column)
        encoded = column.dictionary_encode(null_encoding="encode")
        self._values.append(encoded.dictionary.cast(pa.string()))
        _append(self._codes, encoded.indices.to_numpy() + self._count)
        self._count += len(encoded.dictionary)

    def labels(self) -> Labels:
        batches, self._values = self._values, []
        encoded = pa.chunked_array(map(_trimmed, batches), pa.string()).dictionary_encode().combine_chunks()
        smallest = np.min_scalar_type(-len(encoded.dictionary) - 1)
        codes = encoded.indices.fill_null(-1).to_numpy().astype(smallest)[self._codes]
        self._codes = self._codes[:0].copy()
        return Labels(self.name, encoded.dictionary, codes, self._is_declared_text)


def _trimmed(values: pa.Array) -> pa.Array:
    # A quote after a space is no quote to a CSV parser.
    values = pc.utf8_trim_whitespace(pc.replace_substring_regex(values, r'^\s+"(.*)"\s*$', r"\1"))
    return pc.if_else(pc.equal(values, ""), None, values)
