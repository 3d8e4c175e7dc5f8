"""Writing files so that a crash leaves the old content or the new, and reading versioned JSON."""

import errno
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from tfq.utils.errors import RunError, UsageError

PARTIAL_SUFFIX = ".partial"
# How a file system says that it has no such operation. Some network mounts have none for folders.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)

UNDECODABLE = "\ufffd"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a full disk or a missing permission as one message."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with writing(path):
            with partial.open("wb") as file:
                yield file
                file.flush()
                sync_descriptor(file.fileno())
            partial.replace(path)
            sync(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


class FolderLock:
    """The system drops the lock with the process, so a killed run leaves none behind."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / ".lock"
        self._lock = FileLock(self.file, thread_local=False)

    def take(self) -> None:
        with writing(self.file.parent):
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise UsageError(f"Another process is training in {self.file.parent}. Stop it first.") from None

    def release(self) -> None:
        self._lock.release()

    __enter__ = take

    def __exit__(self, *_: object) -> None:
        self.release()


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def sync(path: Path) -> None:
    """Makes a file's content, or a folder's list of names, survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """Syncs as far as the file system can. An error that means lost data, such as a full disk, is raised."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


class NewerFormatError(RunError):
    """The file is sound, and a later tfq wrote it."""


def parse_versioned(text: str | bytes, what: str, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(text)
        is_newer = content["format"] > newest
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise RunError(f"{what} is damaged: it is not JSON with a format version.") from error
    if is_newer:
        raise NewerFormatError(
            f"{what} has format {content['format']}, and this tfq reads up to {newest}. Upgrade tfq."
        )
    return content


def decoded(raw: bytes) -> str:
    """Decodes UTF-8, 16 or 32, with or without a mark, and with any line ends. Other bytes become `UNDECODABLE`.

    JSON and YAML tell these apart by the same fixed rule. A statistical detector would also guess at old code pages,
    and on a file of a few lines it takes sound UTF-8 for one of them.
    """
    return io.TextIOWrapper(io.BytesIO(raw), encoding_of(raw), errors="replace").read()


def encoding_of(raw: bytes) -> str:
    """The first four bytes are enough."""
    return json.detect_encoding(raw)
