"""Which files hold a table, and the names in one that tfq has written."""

import re
from pathlib import Path

from tfq.core.action_parts import in_columns
from tfq.core.actions import ActionSpec
from tfq.core.errors import UnfitData
from tfq.core.observations import Leaf

CSV, PARQUET, JSON_LINES = "csv", "parquet", "jsonl"
PACKINGS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
MOST_FILES = 100_000

FORMAT, METADATA_KEY = 1, b"tfq"
DECISIONS_FORMAT = 1
ROLES = {role: role for role in ("episode", "action", "reward", "terminated", "truncated", "probability")}
ROLES["order"] = "step"

_FORMATS = {".csv": CSV, ".tsv": CSV, ".parquet": PARQUET, ".pq": PARQUET, ".jsonl": JSON_LINES, ".ndjson": JSON_LINES}
# A tool such as logrotate numbers or dates its copy, before the suffix or after it.
_ROTATION = r"([-._]\d[-._\d]*)?"
_DECISIONS = re.compile(
    rf"decisions-\d{{8}}T\d{{6}}-[0-9a-f]{{8}}-(?P<spaces>[0-9a-f]{{8}}){_ROTATION}\.jsonl{_ROTATION}"
    rf"({'|'.join(map(re.escape, PACKINGS))})?"
)
_OTHERS = (".xlsx", ".xls", ".ods", ".zip", ".xz", ".7z", ".json", ".pkl", ".npz", ".h5", ".hdf5", ".feather")


def column_of(leaf: Leaf, actions: ActionSpec) -> str:
    """An observation may well have a key such as `step`."""
    taken = {*ROLES.values(), *(part.name.lower() for part in actions.parts)}
    return f"observation.{leaf.name}" if leaf.name.lower().strip("_") in taken else leaf.name


def action_columns(actions: ActionSpec) -> dict[str, tuple[int, ...]]:
    """Each with its shape, in the order in which they are joined."""
    return {part.name: part.shape for part in in_columns(actions.parts)} or {"action": actions.shape}


def format_of(path: Path) -> str | None:
    if is_of_decisions(path):
        return JSON_LINES
    unpacked = path.with_suffix("") if path.suffix in PACKINGS else path
    return _FORMATS.get(unpacked.suffix.lower())


def spaces_file(decisions: Path) -> Path:
    """The description that lies beside a file of a decision log."""
    name = _DECISIONS.fullmatch(decisions.name)
    assert name
    return decisions.with_name(f"_spaces-{name['spaces']}.json")


def is_of_decisions(path: Path) -> bool:
    return bool(_DECISIONS.fullmatch(path.name))


def files_in(path: Path, remarks: list[str]) -> list[Path]:
    """A file of an unknown kind that is given alone is tried as CSV."""
    if not path.is_dir():
        if path.suffix.lower() in _OTHERS:
            raise UnfitData(f"{path} is a {path.suffix} file. Save it as .csv, .csv.gz, .parquet or .jsonl.")
        return [path]
    found, others = list[Path](), list[Path]()
    for each in path.rglob("*"):
        # Spark and editors leave marks such as _SUCCESS and .lock.
        if each.is_file() and not any(part.startswith((".", "_")) for part in each.relative_to(path).parts):
            (found if format_of(each) else others).append(each)
        if len(found) + len(others) > MOST_FILES:
            raise UnfitData(f"{path} holds over {MOST_FILES:,} files, which is the limit.")
    if not found:
        raise UnfitData(f"{path} holds no .csv, .parquet or .jsonl file, and no Minari data set.")
    if others := sorted(each for each in others if each.suffix.lower() not in (".yaml", ".yml", ".md")):
        remarks.append(f"{len(others):,} of the files in {path} are no tables and were not read, such as {others[0]}.")
    # A rotation or a full disk leaves empty files. Where all are, their reader says so.
    return sorted([each for each in found if each.stat().st_size] or found)
