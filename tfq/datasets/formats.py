"""The format of a file of a table, and the names in one that tfq has written."""

import re
from pathlib import Path

from tfq.spaces.action_leaves import in_columns
from tfq.spaces.actions import ActionSpec
from tfq.spaces.observations import Leaf, ObservationSpec

CSV, PARQUET, JSON_LINES = "csv", "parquet", "jsonl"
PACKINGS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

FORMAT, METADATA_KEY = 1, b"tfq"
DECISIONS_FORMAT = 2
# A run reads its data to the end as it began. Reader 1 takes any folder for plain files, in the order of the alphabet
# and without linked folders, and knows nothing of daylight saving or of copied episodes.
READER = 2
ROLES = {role: role for role in ("episode", "action", "reward", "terminated", "truncated", "probability")}
ROLES["order"] = "step"

_FORMATS = {".csv": CSV, ".tsv": CSV, ".parquet": PARQUET, ".pq": PARQUET, ".jsonl": JSON_LINES, ".ndjson": JSON_LINES}
# A tool such as logrotate numbers or dates its copy, before the suffix or after it.
_ROTATION = r"([-._]\d[-._\d]*)?"
_DECISIONS = re.compile(
    rf"decisions-\d{{8}}T\d{{6}}-[0-9a-f]{{8}}-(?P<spaces>[0-9a-f]{{8}}){_ROTATION}\.jsonl{_ROTATION}"
    rf"({'|'.join(map(re.escape, PACKINGS))})?"
)


def column_of(leaf: Leaf, actions: ActionSpec) -> str:
    """An observation may well have a key such as `step`."""
    taken = {*ROLES.values(), *(part.name.lower() for part in actions.parts)}
    return f"observation.{leaf.name}" if leaf.name.lower().strip("_") in taken else leaf.name


def cost_column(key: str, observations: ObservationSpec) -> str:
    """Names the column that holds `info[key]`, in letters that need no quotes, and unlike any input."""
    name = "info." + re.sub(r"[^\w.-]", "_", key)
    while any(leaf.name.lower() == name.lower() for leaf in observations.leaves):
        name = f"info.{name}"
    return name


def action_columns(actions: ActionSpec) -> dict[str, tuple[int, ...]]:
    """Returns each with its shape, in the order in which they are joined."""
    return {part.name: part.shape for part in in_columns(actions.parts)} or {"action": actions.shape}


def format_of(path: Path) -> str | None:
    if is_of_decisions(path):
        return JSON_LINES
    unpacked = path.with_suffix("") if path.suffix in PACKINGS else path
    return _FORMATS.get(unpacked.suffix.lower())


def may_be_a_part(path: Path) -> bool:
    """Spark names its JSON Lines `.json`, and Athena and Hive give their files no suffix at all."""
    return (path.with_suffix("") if path.suffix in PACKINGS else path).suffix.lower() in ("", ".json")


def spaces_file(decisions: Path) -> Path:
    """The description that lies beside a file of a decision log."""
    name = _DECISIONS.fullmatch(decisions.name)
    assert name
    return decisions.with_name(f"_spaces-{name['spaces']}.json")


def is_of_decisions(path: Path) -> bool:
    return bool(_DECISIONS.fullmatch(path.name))
