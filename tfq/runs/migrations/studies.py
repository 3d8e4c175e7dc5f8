"""The formats of `study.json`."""

from collections.abc import Callable, Mapping
from typing import Any


def _from_1(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Format 2 says which format its settings have, so that those are migrated as a run's are."""
    return {**record, "settings_format": 1}


_STEPS: Mapping[int, Callable[[Mapping[str, Any]], Mapping[str, Any]]] = {1: _from_1}
FORMAT = max(_STEPS) + 1


def migrate(record: Mapping[str, Any]) -> Mapping[str, Any]:
    for version in range(record["format"], FORMAT):
        record = _STEPS[version](record)
    return record
