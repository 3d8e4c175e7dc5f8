"""Writing a decision log: a folder of JSON Lines files, each beside a description of its spaces."""

import hashlib
import json
import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from tfq.datasets.formats import DECISIONS_FORMAT, format_of, spaces_file
from tfq.spaces.action_leaves import split_by_leaf
from tfq.spaces.sequence_batches import as_stored
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError
from tfq.utils.files import writing

log = logging.getLogger(__name__)

MOST_FILE_BYTES = 100 * 2**20
_SECONDS_BETWEEN_WARNINGS = 60


def new_id() -> str:
    return os.urandom(12).hex()


def _plain(rows: np.ndarray) -> list[Any]:
    if rows.dtype.kind == "f" and rows.ndim == 1 and (is_missing := np.isnan(rows)).any():
        # JSON has no NaN.
        return np.where(is_missing, np.array(None), rows).tolist()
    if rows.dtype != object:
        return rows.tolist()
    return [text.decode() if isinstance(text, bytes) else text for text in rows]


def records(
    spec: EnvSpec,
    ids: Sequence[str],
    version: int | str | None,
    inputs: Mapping[str, np.ndarray],
    actions: np.ndarray,
    probabilities: Sequence[float | None],
) -> list[dict[str, Any]]:
    """Takes rows as the export has them. Of a stack, the newest frame is kept, as in any table."""
    now, leaves = datetime.now(UTC).isoformat(timespec="microseconds"), spec.observations.leaves
    inputs = as_stored(spec.observations, inputs)
    by_leaf = {
        name.removeprefix("action."): rows.tolist() for name, rows in split_by_leaf(spec.actions.parts, actions).items()
    }
    taken = [dict(zip(by_leaf, row, strict=True)) for row in zip(*by_leaf.values(), strict=True)] or _plain(actions)
    columns = [_plain(inputs[leaf.name][:, -1] if leaf.frames > 1 else inputs[leaf.name]) for leaf in leaves]
    names = [leaf.name for leaf in leaves]
    return [
        {
            "id": id_,
            "time": now,
            "version": version,
            "inputs": dict(zip(names, row, strict=True)),
            "action": action,
            "probability": probability,
        }
        for id_, action, probability, *row in zip(ids, taken, probabilities, *columns, strict=True)
    ]


class _File:
    def __init__(self, folder: Path, description: str) -> None:
        now, mark = datetime.now(UTC), hashlib.sha256(description.encode()).hexdigest()[:8]
        self.path = folder / f"decisions-{now:%Y%m%dT%H%M%S}-{new_id()[:8]}-{mark}.jsonl"
        self.day = now.date()
        self.size = 0
        folder.mkdir(parents=True, exist_ok=True)
        # Under a name of its own first, since several servers may share the folder.
        partial = folder / f".{new_id()}"
        try:
            partial.write_text(description)
            partial.replace(spaces_file(self.path))
        finally:
            partial.unlink(missing_ok=True)
        # In append mode, each line lands at the end even after a rotation has truncated the file.
        self._file = self.path.open("ab", buffering=0)

    def append(self, lines: bytes) -> None:
        """All or nothing, so that a full disk leaves no half line."""
        rest = memoryview(lines)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            written = len(lines) - len(rest)
            self._file.truncate(max(self._file.seek(0, os.SEEK_END) - written, 0))
            raise
        self.size = self._file.tell()

    def sync(self) -> None:
        # Another thread may have just closed it.
        with suppress(OSError, ValueError):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self.sync()
        with suppress(OSError):
            self._file.close()


class DecisionWriter:
    """A line is with the system when `write` returns, so killing the process loses none. It never raises."""

    def __init__(self, folder: Path) -> None:
        if format_of(folder) or folder.is_file():
            raise UsageError(
                f"A decision log is a folder, in which files follow one another, and {folder} is a file's name."
            )
        self.folder, self.lost, self.failure = folder.absolute(), 0, ""
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise RunError(f"Cannot write {folder}: Permission denied.")
        self._files: dict[str, _File] = {}
        self._last: tuple[EnvSpec | None, str] = None, ""
        self._lock, self._warn_at = threading.Lock(), 0.0

    def write(self, spec: EnvSpec, decisions: Sequence[Mapping[str, Any]]) -> None:
        if not decisions:
            return
        lines = "".join([f"{json.dumps(each)}\n" for each in decisions]).encode()
        with self._lock:
            try:
                self._file_for(spec).append(lines)
            except OSError as error:
                self.lost, self.failure = self.lost + len(decisions), str(error.strerror or error)
                if time.monotonic() >= self._warn_at:
                    self._warn_at = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
                    log.warning(f"Cannot write to {self.folder}: {self.failure}. {self._losses} Decisions go on.")
            else:
                if self.failure:
                    log.info(f"The decision log is being written again. {self._losses}")
                self.failure = ""

    @property
    def _losses(self) -> str:
        return f"It lacks {self.lost:,} decision{'s' * (self.lost != 1)}."

    def _file_for(self, spec: EnvSpec) -> _File:
        if spec is not self._last[0]:
            self._last = spec, json.dumps({"format": DECISIONS_FORMAT, **spec.with_frames(1).to_json()})
        file = self._files.get(description := self._last[1])
        # One that was moved or deleted would go on filling the disk unseen.
        if file and (
            file.size >= MOST_FILE_BYTES or file.day != datetime.now(UTC).date() or not os.path.exists(file.path)
        ):
            self._files.pop(description).close()
        if description not in self._files:
            self._files[description] = _File(self.folder, description)
        return self._files[description]

    def sync(self) -> None:
        """Against a power cut."""
        for file in list(self._files.values()):
            file.sync()

    def close(self) -> None:
        with self._lock:
            while self._files:
                self._files.popitem()[1].close()
        if self.lost:
            log.warning(f"The decision log in {self.folder} is not whole. {self._losses}")
