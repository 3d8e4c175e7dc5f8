"""A run folder: its layout, its status, and the lock that keeps a second process out."""

import functools
import itertools
import json
import platform
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Self, Unpack, cast

from pydantic import ValidationError

from tfq.config.fields import Values
from tfq.config.settings import Settings
from tfq.runs.migrations.folders import FORMAT, migrate
from tfq.runs.record import RunRecord, StopReason
from tfq.runs.resolve import read_stored, stored_values, to_yaml
from tfq.utils.errors import UsageError
from tfq.utils.files import FolderLock, parse_versioned, write_text, writing
from tfq.utils.references import is_users_code
from tfq.utils.version import VERSION

GROUP_RECORD = "group.json"
_OF_THE_ENV = ("algo", "env", "env_kwargs", "wrappers", "frame_stack", "atari", "max_items", "choose_from")


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    export_dir: Path  # the folder of versions
    steps: int
    episodes: int
    best_return: float | None  # of the best evaluation during training, or None with evaluation off
    stopped_by: StopReason


def _part(name: str) -> Any:
    return property(lambda folder: folder.path / name)


class RunFolder:
    config, record, monitor, curves = map(_part, ("config.yaml", "run.json", "monitor.csv", "curves.png"))
    tensorboard, checkpoints, export = map(_part, ("tensorboard", "checkpoints", "export"))

    def __init__(self, path: Path) -> None:
        self._given = path
        self._absolute = path.absolute()
        self._lock = FolderLock(self._absolute)

    @property
    def path(self) -> Path:
        """The path is as it was given, for as long as that leads here. An environment may change the working folder."""
        with suppress(FileNotFoundError):
            if self._given.absolute() == self._absolute:
                return self._given
        return self._absolute

    @property
    def _parts(self) -> list[Path]:
        return [self.record, self.config, self.monitor, self.curves, self.tensorboard, self.checkpoints, self.export]

    @classmethod
    def create(cls, settings: Settings, out: str | Path | None) -> Self:
        """Makes a new run, and locks it."""
        folder = cls(Path(out) if out else numbered_folder(settings))
        folder.require_unused()
        with writing(folder.path):
            folder.path.mkdir(parents=True, exist_ok=True)
        folder.lock()
        try:
            folder.require_unused()
            folder.write_settings(settings)
            write_text(folder.record, json.dumps({"format": FORMAT, "status": "running", "checkpoint_step": None}))
        except BaseException:
            folder.unlock()
            raise
        return folder

    def require_unused(self) -> None:
        if self.record.exists() or (self.path / GROUP_RECORD).exists():
            raise UsageError(
                f"{self.path} already holds a run. Continue it with `tfq resume`, or choose another --out."
            )
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file. Choose a folder for --out.")
        if taken := [part.name for part in self._parts if part.exists()]:
            raise UsageError(
                f"{self.path} already holds {', '.join(taken)}, which a run would overwrite. Choose another --out."
            )

    def discard(self) -> None:
        """Takes back a run that failed before its first step, so that the corrected command can use the folder."""
        for part in self._parts:
            shutil.rmtree(part) if part.is_dir() else part.unlink(missing_ok=True)
        self.unlock()
        with suppress(OSError):
            self._lock.file.unlink(missing_ok=True)
            self.path.rmdir()

    def lock(self) -> None:
        self._lock.take()

    def unlock(self) -> None:
        self._lock.release()

    def status(self) -> RunRecord:
        return cast(RunRecord, migrate(self._stored_status()))

    def _stored_status(self) -> dict[str, Any]:
        if not self.record.is_file():
            around = [parent for parent in self.path.parents if RunFolder(parent).record.is_file()]
            around += sorted(self.path.glob("seed_*"))
            hint = f" Did you mean {around[0]}?" if around else ""
            raise UsageError(f"{self.path} is not a run folder: it has no run.json.{hint}")
        return parse_versioned(self.record.read_bytes(), str(self.record), FORMAT)

    def update_status(self, **changes: Unpack[RunRecord]) -> None:
        status = {**self._stored_status(), **changes, "versions": _versions()}
        write_text(self.record, json.dumps(status, indent=2) + "\n")

    def run(self) -> Run:
        status = self.status()
        return Run(
            self.path, self.export, status["steps"], status["episodes"], status["best_return"], status["stopped_by"]
        )

    def settings(self) -> Settings:
        self.status()
        return read_stored(self.config)

    def values(self) -> Values:
        """Returns the settings for a reader who may lack the run's algorithm, if that is a user's own."""
        self.status()
        written = stored_values(self.config)
        return written if is_users_code(str(written.get("algo"))) else dict(self.settings())

    def env_settings(self) -> Settings:
        """Returns enough settings to build the environment, without the run's algorithm."""
        try:
            return Settings(**{key: value for key, value in self.values().items() if key in _OF_THE_ENV})
        except ValidationError as error:
            raise UsageError(f"{self.config} does not describe an environment: {error}") from None

    def write_settings(self, settings: Settings) -> None:
        write_text(self.config, to_yaml(settings))


def numbered_folder(settings: Settings) -> Path:
    subject = settings.subject if settings.subject == settings.env else settings.subject.partition(".")[0]
    algo, env = (re.sub(r"[^\w.-]+", "-", name.rpartition(":")[2]).strip("-") for name in (settings.algo, subject))
    with writing(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                (path := Path("runs", f"{algo}_{env}_{number}")).mkdir()
                break
    return path


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"tfq": VERSION, "python": platform.python_version()}
    for package in ("tensorflow", "keras", "gymnasium", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
