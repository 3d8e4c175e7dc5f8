"""Runs of a user's algorithm from before tfq applied every key that such an algorithm declares again."""

import zipfile
from contextlib import suppress
from pathlib import Path

from tfq.config.settings import Settings
from tfq.runs.archive import read_archive
from tfq.utils.errors import RunError
from tfq.utils.references import is_users_code

# What a checkpoint holds under `loop` if tfq applied the key.
_TRACES = {"cost_limit": "multiplier", "overlap": "acting"}


def as_trained(settings: Settings, checkpoints: Path) -> Settings:
    """Its learner was built without what those keys add, so it has to go on without."""
    values = dict(settings)
    asked = {key: trace for key, trace in _TRACES.items() if values.get(key) is not None and values[key] is not False}
    if not (asked and is_users_code(settings.algo)):
        return settings
    for path in sorted(checkpoints.glob("step_*.zip"), reverse=True):
        # Whoever loads a damaged checkpoint says so.
        with suppress(OSError, ValueError, KeyError, RunError, zipfile.BadZipFile):
            loop = read_archive(path, [f"loop/{trace}" for trace in asked.values()]).get("loop", {})
            return settings.leaving_out(key for key, trace in asked.items() if trace not in loop)
    return settings
