"""A file of JSON Lines."""

import io
import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfq.datasets.tables.dialect import plain
from tfq.datasets.tables.files import BATCH_BYTES, Fragment, flattened, open_text
from tfq.datasets.tables.numbers import LARGEST_WHOLE
from tfq.utils.errors import UnfitData

_KINDS = {"string": "text", "number": "a number", "boolean": "true or false", "array": "a list", "object": "an object"}
_ONE_A_LINE = "Write one whole object on each line"


class JsonLinesFragment(Fragment):
    """Nested objects give columns such as `customer.plan`. The first lines say which columns there are."""

    _may_be_empty = False

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.name, self._path, self._encoding = str(path), path, encoding
        self.columns = next((table.column_names for table in self._tables()), [])
        if not (self.columns or self._may_be_empty):
            raise UnfitData(f"{path} has no rows.")

    def all_keys(self) -> list[str]:
        """Reads the whole file, for a key that its first lines lack."""
        return list(dict.fromkeys(name for table in self._tables() for name in table.column_names))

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
                    table = self._exact(lines, before)
                    before += len(lines)
                    yield table

    def _exact(self, lines: list[str], before: int) -> pa.Table:
        table = self._parsed(lines, before)
        # Text that looks like a date has to stay as it stands.
        if dates := _dates_as_text(table.schema):
            table = self._parsed(lines, before, pa.schema(dates))
        # Arrow takes integers from 2**63 up for floats, in which two ids become one.
        wholes = {}
        for path in _huge_numbers(table.column_names, table.columns):
            field = pa.field(path[-1], pa.decimal128(38, 0))
            for name in reversed(path[:-1]):
                field = pa.field(name, pa.struct([field]))
            if isinstance(again := _table_or_fault(lines, pa.schema([field])), pa.Table):
                wholes[".".join(path)] = flattened(again.select([path[0]]))[".".join(path)]
        table = flattened(table)
        columns = [wholes.get(name, column) for name, column in zip(table.column_names, table.columns, strict=True)]
        return pa.table(columns, table.column_names)

    def _parsed(self, lines: list[str], before: int, schema: pa.Schema | None = None) -> pa.Table:
        if isinstance(result := _table_or_fault(lines, schema), pa.Table):
            return result

        def is_faulty(last: int) -> bool:
            return isinstance(_table_or_fault(lines[: last + 1], schema), str)

        row = bisect_left(range(len(lines)), True, key=is_faulty)
        cause = _cause(lines[row], _table_or_fault(lines[: row + 1], schema))
        raise UnfitData(f"{self.name}, row {self.row_number(before + row):,}: {cause}.")


def _cause(line: str, fault: str) -> str:
    """Why a line cannot be read, and what to do. `fault` is in the words of Arrow's parser."""
    words: list[str] = []
    try:
        value = json.loads(line.rstrip(), parse_constant=words.append)
    except json.JSONDecodeError as error:
        return f"it is not sound JSON from character {error.pos + 1:,} on. {_ONE_A_LINE}, with text in double quotes"
    except (RecursionError, ValueError):
        return "it is nested too deeply, or holds a number that is too long. Remove that value"
    if not isinstance(value, dict):
        return f"it holds {line.strip():.40}, which is no object. {_ONE_A_LINE}"
    if found := re.search(r"Column\(/(.*)\) changed from (\w+) to (\w+)", fault):
        name, earlier, later = found[1].replace("/", "."), _KINDS.get(found[2]), _KINDS.get(found[3])
        return f"{name!r:.80} is {later} here, and {earlier} before. Write it in one way, with null for an empty cell"
    if found := re.search(r"Column\(/(.*)\) was specified twice", fault):
        return f"it has the key {found[1].replace('/', '.')!r:.80} twice. Remove one"
    if words:
        return f"JSON has no {words[0]}. Write a number, or null for an empty cell"
    return "it holds a number of over 64 bits, or a broken escape. Write that key's values as text, with JSON's escapes"


def _huge_numbers(names: Iterable[str], columns: Iterable[pa.ChunkedArray]) -> Iterator[tuple[str, ...]]:
    """The keys that lead to each column of floats which may have been rounded."""
    for name, column in zip(names, columns, strict=True):
        if pa.types.is_struct(column.type):
            yield from ((name, *path) for path in _huge_numbers(column.type.names, column.flatten()))
        elif pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= LARGEST_WHOLE:
            yield (name,)


def _dates_as_text(fields: Iterable[pa.Field]) -> list[pa.Field]:
    found = []
    for field in fields:
        if pa.types.is_timestamp(field.type):
            found.append(field.with_type(pa.string()))
        elif pa.types.is_struct(field.type) and (inner := _dates_as_text(field.type)):
            found.append(field.with_type(pa.struct(inner)))
    return found


def share_keys(fragments: Sequence[JsonLinesFragment], expected: Collection[str]) -> None:
    """Spark and BigQuery leave out a key whose value is null, so a column that any line has is empty in the others."""
    keys = {plain(name): name for fragment in fragments for name in fragment.columns}
    for fragment in fragments:
        if set(map(plain, expected)) <= keys.keys():
            break
        keys |= {plain(name): name for name in fragment.all_keys()}
    for fragment in fragments:
        own = set(map(plain, fragment.columns))
        fragment.columns = [*fragment.columns, *(name for key, name in keys.items() if key not in own)]


class GrowingJsonLinesFragment(JsonLinesFragment):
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
