"""Which files of a folder hold its table, in which order, and what their paths say."""

import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from tfq.datasets.formats import PARQUET, READER, format_of, may_be_a_part
from tfq.datasets.tables.files import open_bytes
from tfq.utils.errors import UnfitData

MOST_FILES = 100_000

DELTA = "Delta Lake"
# Each keeps files of deleted and outdated rows beside the live ones, and is known by the record of which are which.
_RECORDS = {DELTA: "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}
# As Spark, Hive and Athena name their files.
_PART = re.compile(r"part-\d|\d+_\d")
_OTHERS = (".xlsx", ".xls", ".ods", ".zip", ".xz", ".7z", ".pkl", ".npz", ".h5", ".hdf5", ".feather")


def table_format_of(folder: Path) -> str | None:
    return next((name for name, record in _RECORDS.items() if any(folder.glob(record))), None)


def is_delta(path: Path, reader: int) -> bool:
    return reader > 1 and table_format_of(path) == DELTA


def files_in(path: Path, remarks: list[str], reader: int = READER) -> list[Path]:
    """A file that is given alone is tried whatever its name, unless that shows a format which tfq does not read."""
    if not path.is_dir():
        if path.suffix.lower() in _OTHERS:
            raise UnfitData(f"{path} is a {path.suffix} file. Save it as .csv, .csv.gz, .parquet or .jsonl.")
        return [path]
    found, others = list[Path](), list[Path]()
    for each in _walk(path) if reader > 1 else _walk_without_links(path):
        (found if format_of(each) else others).append(each)
        if len(found) + len(others) > MOST_FILES:
            raise UnfitData(f"{path} holds over {MOST_FILES:,} files, which is the limit.")
    if reader > 1:
        # Beside other tables, such a file is more often a note or a schema, unless it is named as a part.
        possible = set(filter(may_be_a_part, others))
        parts = {each for each in possible if _PART.match(each.name)} or (set() if found else possible)
        found, others = [*found, *parts], [each for each in others if each not in parts]
        _require_plain_files(path, found)
    if not found:
        raise UnfitData(f"{path} holds no .csv, .parquet or .jsonl file, and no Minari data set.")
    if others := sorted(each for each in others if each.suffix.lower() not in (".yaml", ".yml", ".md")):
        remarks.append(f"{len(others):,} of the files in {path} are no tables and were not read, such as {others[0]}.")
    # A rotation or a full disk leaves empty files. Where all are, their reader says so.
    found = sorted(list(filter(_has_content, found)) or found)
    return sorted(found, key=counting_order) if reader > 1 else found


def _has_content(path: Path) -> bool:
    """Spark writes a part for an empty partition too, which is not 0 bytes long once it is packed."""
    try:
        with open_bytes(path) as stream:
            return bool(path.stat().st_size and stream.read(1))
    except (OSError, pa.ArrowException):
        # Its reader names the fault.
        return True


def counting_order(path: Path) -> list[list[str | int]]:
    """A key by which `part-2` comes before `part-10`."""
    pieces = [re.split("([0-9]+)", unquote(name)) for name in path.parts]
    return [[int(piece) if index % 2 else piece for index, piece in enumerate(each)] for each in pieces]


def _walk(root: Path) -> Iterator[Path]:
    """Each file once, under its own name if it has one here.

    Arrow's own walk follows links too, but it lists a file again for each link to it, and goes round a loop of links.
    """
    pending, seen = deque([root]), set[str]()
    while pending:
        path = pending.popleft()
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path):
            for each in _entries(path):
                (pending.append if each.is_symlink() else pending.appendleft)(each)
        elif path.is_symlink():
            raise UnfitData(f"{path} links to {path.readlink()}, which cannot be read. Mend the link, or remove it.")


def _entries(folder: Path) -> list[Path]:
    """Spark and editors leave marks such as `_SUCCESS` and `.lock`, whereas `_day=3` is a partition."""
    try:
        return sorted(each for each in folder.iterdir() if not re.fullmatch(r"\..*|_[^=]*", each.name))
    except OSError as error:
        raise UnfitData(f"Cannot read {folder}: {error.strerror}.") from None


def _walk_without_links(root: Path) -> Iterator[Path]:
    for each in root.rglob("*"):
        if each.is_file() and not any(part.startswith((".", "_")) for part in each.relative_to(root).parts):
            yield each


def _require_plain_files(path: Path, files: list[Path]) -> None:
    """The table that owns a Parquet file may lie within the folder, or around it."""
    folders = {each.resolve() for each in {file.parent for file in files if format_of(file) in (PARQUET, None)}}
    for folder in sorted({path.resolve(), *folders, *(above for each in folders for above in each.parents)}):
        if kind := table_format_of(folder):
            remedy = "Give that folder itself" if kind == DELTA else "Export its rows to Parquet, or pass a frame"
            raise UnfitData(
                f"Cannot read {path} file by file: {folder} is a table of {kind}, whose files also hold deleted and "
                f"outdated rows. {remedy}."
            )


def partition_keys(file: Path, root: Path) -> dict[str, str | None]:
    """Reads the names of the folders below `root` that have the form `key=value`."""
    folders = [name for name in file.relative_to(root).parts[:-1] if "=" in name[1:]]
    if not folders:
        return {}
    # It is slow to import.
    from pyarrow import dataset

    fields = {unquote(name.partition("=")[0]): pa.string() for name in folders}
    return dataset.get_partition_keys(dataset.HivePartitioning(pa.schema(fields)).parse("/".join([*folders, "file"])))
