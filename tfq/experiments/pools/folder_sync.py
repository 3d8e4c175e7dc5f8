"""Keeping the command's copy of a run folder in step with the one that a Ray worker trains in."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tfq.runs.folder import RunFolder
from tfq.runs.monitor import warn_if_unwritable
from tfq.training.ray.file_transfer import FileChunk, append, files_in, pieces_from
from tfq.utils.files import PARTIAL_SUFFIX, sync, sync_descriptor, writing


class Manifest(NamedTuple):
    """Follows the pieces of the files that have changed, and names all that the folder holds."""

    names: frozenset[str]


class FolderSender:
    """The worker's side. What it sends while the run goes on is what a kill at that moment would have left."""

    def __init__(self, path: Path) -> None:
        self._folder = RunFolder(path)
        self._sent, self._checkpoint = self._stamps(), self._newest_checkpoint()

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        stamps = {}
        for path in files_in(self._folder.path):
            with suppress(FileNotFoundError):
                if path.suffix != PARTIAL_SUFFIX:
                    stamps[path] = (status := path.stat()).st_size, status.st_mtime_ns
        return stamps

    def _newest_checkpoint(self) -> Path | None:
        return max(self._folder.checkpoints.glob("*.zip"), default=None)

    @property
    def has_new_checkpoint(self) -> bool:
        return self._newest_checkpoint() != self._checkpoint

    def changes(self) -> Iterator[FileChunk | Manifest]:
        """They count as sent only once the item after the manifest is asked for."""
        folder = self._folder
        with ExitStack() as opened:
            try:
                # In this order, so that the record promises no more than the checkpoints, nor they than the logs.
                files = {folder.record: opened.enter_context(folder.record.open("rb"))}
                checkpoint, stamps = self._newest_checkpoint(), self._stamps()
                for path, stamp in stamps.items():
                    is_log = path == folder.monitor or path.parent == folder.tensorboard
                    if path not in files and (is_log or stamp != self._sent.get(path)):
                        files[path] = opened.enter_context(path.open("rb"))
            except FileNotFoundError:
                # The run has not begun, or it has just made a newer checkpoint, which the next call will send.
                return
            for path, file in files.items():
                yield from pieces_from(file, path.relative_to(folder.path).as_posix())
        yield Manifest(frozenset(path.relative_to(folder.path).as_posix() for path in stamps))
        self._sent, self._checkpoint = stamps, checkpoint


class FolderReceiver:
    """The command's side. Pieces gather beside the folder, and enter it only when their manifest has come."""

    def __init__(self, path: Path) -> None:
        self._folder, self._incoming = RunFolder(path), path.with_name(f".{path.name}.incoming")
        # An earlier tfq swapped whole folders, and a kill could fall between its two renames.
        if (replaced := path.with_name(f".{path.name}.replaced")).exists() and not path.exists():
            replaced.rename(path)
        self.drop_pieces()

    def drop_pieces(self) -> None:
        shutil.rmtree(self._incoming, ignore_errors=True)

    def take(self, item: FileChunk | Manifest) -> None:
        if isinstance(item, FileChunk):
            return append(item, self._incoming)
        with writing(self._folder.path):
            for path in files_in(self._incoming):
                sync(path)
            with suppress(OSError):
                self._folder.path.rmdir()
            if self._folder.path.exists():
                self._merge(item.names)
            else:
                self._incoming.rename(self._folder.path)
        return self.drop_pieces()

    def _merge(self, names: frozenset[str]) -> None:
        """Moves the files in an order that can be resumed from at every point."""
        folder, arrived = self._folder, RunFolder(self._incoming)
        for version in sorted(arrived.export.glob("*/")):
            folder.export.mkdir(exist_ok=True)
            if not (folder.export / version.name).exists():
                version.rename(folder.export / version.name)
        for path in sorted(
            files_in(arrived.path), key=lambda path: (path == arrived.record, path.parent == arrived.checkpoints)
        ):
            target = folder.path / path.relative_to(arrived.path)
            with self._changing(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                if path.parent == arrived.tensorboard and target.is_file():
                    _overwrite(target, path.read_bytes())
                else:
                    path.replace(target)
        for path in [*files_in(folder.checkpoints), *files_in(folder.tensorboard)]:
            if path.relative_to(folder.path).as_posix() not in names:
                with self._changing(path):
                    path.unlink()

    def _changing(self, path: Path) -> AbstractContextManager[None]:
        folder = self._folder
        is_for_reading = path in (folder.monitor, folder.curves) or path.parent == folder.tensorboard
        return warn_if_unwritable(path) if is_for_reading else writing(path)


def _overwrite(path: Path, content: bytes) -> None:
    """Writes in place, since an open TensorBoard keeps reading the file that it first found."""
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        sync_descriptor(file.fileno())
