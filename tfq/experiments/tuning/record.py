"""`study.json`: the settings and the space that a study began with, and keeps when tfq's defaults change."""

import ast
import json
import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from tfq.config.fields import Values
from tfq.config.settings import Settings
from tfq.experiments.tuning.search_space import Space, describe
from tfq.runs.checkpoints import settings_fingerprint
from tfq.runs.migrations import settings as settings_formats
from tfq.runs.migrations import studies as study_formats
from tfq.runs.resolve import changed
from tfq.utils.errors import RunError, UsageError
from tfq.utils.files import NewerFormatError, parse_versioned, write_text

log = logging.getLogger(__name__)

RECORD = "study.json"


class _Record(NamedTuple):
    settings: Values
    space: dict[str, str]


class _Text(NamedTuple):
    """A stored value that is no literal, such as a mapping that holds infinity. It can only be compared."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _value_of(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _Text(text)


def _read(path: Path, kind: type[Settings]) -> _Record:
    content = parse_versioned(path.read_bytes(), str(path), study_formats.FORMAT)
    try:
        record = study_formats.migrate(content)
        values = {key: _value_of(text) for key, text in record["settings"].items()}
        if record["settings_format"] > settings_formats.FORMAT:
            raise NewerFormatError(f"{path} has settings of format {record['settings_format']}. Upgrade tfq.")
        return _Record(settings_formats.migrate(values, record["settings_format"], kind), record["space"])
    except (AttributeError, KeyError, TypeError) as error:
        raise RunError(f"{path} is damaged: it lacks the study's settings or its space.") from error


def _differences(stored: Values, settings: Settings) -> Values:
    now = settings_fingerprint(settings)
    return {key: value for key, value in stored.items() if repr(value) != now.get(key)}


def continued(folder: Path, settings: Settings, given: Collection[str]) -> Settings:
    """A study that has begun keeps its own values of the keys that the user has not `given`."""
    if not (folder / RECORD).is_file():
        return settings
    stored = _read(folder / RECORD, type(settings)).settings
    # `--env-kwarg` sets `env_kwargs` without giving it.
    fixed = {*given, "env_kwargs"}
    if differing := [key for key in _differences(stored, settings) if key in fixed]:
        raise _another_search(folder, differing[0])
    stored = {key: value for key, value in stored.items() if key in dict(settings) and not isinstance(value, _Text)}
    own: dict[str, object] = {}
    kept = settings
    # A default that follows from a value which is taken over may come to differ in its turn.
    while _differences(stored, kept).keys() - own.keys():
        own |= _differences(stored, kept)
        kept = changed(settings, own, str(folder / RECORD))
    if own:
        log.warning(f"{folder} goes on with its own {', '.join(f'{key}={value!r}' for key, value in own.items())}.")
    return kept


def require_same_search(folder: Path, settings: Settings, space: Space) -> None:
    """Writes the record of a new study, and compares that of one that has begun."""
    path = folder / RECORD
    if not path.exists():
        formats = {"format": study_formats.FORMAT, "settings_format": settings_formats.FORMAT}
        search = {"settings": settings_fingerprint(settings), "space": describe(space)}
        write_text(path, json.dumps({**formats, **search}, indent=1) + "\n")
        return
    stored = _read(path, type(settings))
    differing = list(_differences(stored.settings, settings))
    if differing or stored.space != describe(space):
        raise _another_search(folder, differing[0] if differing else "space")


def _another_search(folder: Path, what: str) -> UsageError:
    return UsageError(
        f"{folder} holds a study with another {what}. Repeat its command to continue it, or choose another --out."
    )
