"""The formats of a run folder, whose number is in its `run.json`."""

from collections.abc import Mapping
from typing import Any

FORMAT = 1
# What it means if a record of that format lacks a key. `reader` numbers the rules by which a run reads its data.
_MISSING_IN_1 = {"reader": 1, "transforms": 0}


def migrate(record: Mapping[str, Any]) -> dict[str, Any]:
    return {**_MISSING_IN_1, **record}
