"""A checkpoint's file: a zip of one JSON tree and its arrays as `.npy`. The zip keeps a CRC-32 of each member."""

import json
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfq.runs.migrations.checkpoints import FORMAT, migrate
from tfq.utils.files import atomic_file, parse_versioned

_TREE = "state.json"
_ARRAY = "$array"


def write_archive(path: Path, state: Mapping[str, Any]) -> None:
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:

        def store(value: np.ndarray | np.generic) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {_ARRAY: name}

        archive.writestr(_TREE, json.dumps({"format": FORMAT, **state}, default=store))


def read_archive(path: Path, only: Collection[str] | None = None) -> dict[str, Any]:
    """Gives the state in the present format, or only the named parts, such as `last` or `loop/learner`."""
    with zipfile.ZipFile(path) as archive:

        def fetch(value: Any) -> Any:
            if isinstance(value, list):
                return [fetch(item) for item in value]
            if not isinstance(value, dict):
                return value
            # A user's own key may be spelt the same, but no text is ever stored under one.
            if not isinstance(value.get(_ARRAY), str):
                return {key: fetch(item) for key, item in value.items()}
            with archive.open(value[_ARRAY]) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                # The checksum is compared at the member's end, which a damaged header might never lead to.
                if member.read(1):
                    raise ValueError(f"{member.name} is longer than its header says")
                return array

        tree = parse_versioned(archive.read(_TREE), str(path), FORMAT)
        return migrate(fetch(tree if only is None else _parts(tree, only)), tree["format"])


def _parts(tree: dict[str, Any], paths: Collection[str]) -> dict[str, Any]:
    found = {key: tree[key] for key in paths if key in tree}
    for outer, _, inner in (path.partition("/") for path in paths if "/" in path):
        # It stays even if it is empty, so that a migration can add what an older format lacks.
        found.setdefault(outer, {})
        if inner in tree[outer]:
            found[outer][inner] = tree[outer][inner]
    return found
