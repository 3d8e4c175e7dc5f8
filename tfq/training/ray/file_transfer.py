"""Files as messages: the user's modules on their way to a worker, and run folders in both directions."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tfq.config.settings import Settings
from tfq.envs.factory import references_in
from tfq.envs.imports import import_callable, import_module
from tfq.envs.isolation.main_script import Script, from_script
from tfq.envs.isolation.module_contents import is_installed
from tfq.envs.transforms import Transform
from tfq.policies.sources import is_baseline
from tfq.utils.errors import RunError, UsageError
from tfq.utils.files import writing
from tfq.utils.references import is_users_code
from tfq.utils.version import VERSION

_PIECE_BYTES = 2**24
_MOST_CODE_BYTES = 100_000_000


class FileChunk(NamedTuple):
    name: str  # a relative path. The pieces of a large file follow one another
    content: bytes


class UserCode(NamedTuple):
    version: str
    pieces: list[FileChunk]
    script: Script
    has_algorithm: bool


def files_in(folder: Path) -> Iterator[Path]:
    """Yields all but hidden files, bytecode, and the run folders that may lie inside a package."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and name != "__pycache__" and not Path(parent, name, "run.json").exists()
        )
        yield from (Path(parent, name) for name in sorted(names) if name[0] != "." and Path(parent, name).is_file())


def pieces_of(files: Iterable[Path], root: Path) -> Iterator[FileChunk]:
    for path in files:
        with path.open("rb") as file:
            yield from pieces_from(file, path.relative_to(root).as_posix())


def pieces_from(file: BinaryIO, name: str) -> Iterator[FileChunk]:
    for _ in range(os.fstat(file.fileno()).st_size // _PIECE_BYTES + 1):
        yield FileChunk(name, file.read(_PIECE_BYTES))


def append(piece: FileChunk, folder: Path) -> None:
    path = folder / piece.name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise RunError(f"A file from the cluster is named {piece.name!r}, which lies outside its folder.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(piece.content)


def _references(settings: Settings) -> list[str]:
    names = [settings.algo, settings.env, settings.eval_env, settings.encoder]
    names += [settings.init] if is_baseline(settings.init) else []
    names += [getattr(settings, key) for key in settings.schedules()]
    return references_in([name for name in names if isinstance(name, str) and ":" in name], settings.wrappers)


def script_of(settings: Settings, transforms: Sequence[Transform]) -> Script:
    ids = [name for name in (settings.env, settings.eval_env) if name and not is_users_code(name)]
    objects = [value for key, value in settings if key not in ("data", "outcomes")]
    return from_script([*_references(settings), *ids], [*objects, *transforms])


def users_code(settings: Settings, transforms: Sequence[Transform]) -> UserCode:
    """Every imported module and package that is not installed, with the data files inside the packages."""
    for name in _references(settings):
        # Only a wrapper may be written as `module.name`.
        import_module(name.rpartition(":")[0]) if ":" in name else import_callable(name)
    places = {
        Path(place).resolve()
        for name, module in list(sys.modules.items())
        if "." not in name and name != "tfq" and not name.startswith("__")
        for place in getattr(module, "__dict__", {}).get("__path__")
        or [getattr(module, "__dict__", {}).get("__file__")]
        if isinstance(place, str) and os.path.exists(place)
    }
    files = {
        place: list(files_in(place)) if place.is_dir() else [place]
        for place in sorted(places)
        if not is_installed(place)
    }
    sizes = {place: sum(path.stat().st_size for path in paths) for place, paths in files.items()}
    if sum(sizes.values()) > _MOST_CODE_BYTES:
        raise UsageError(
            f"Your modules are too large to send to the cluster, above all {max(sizes, key=sizes.__getitem__)}. "
            "Install that on every node instead."
        )
    pieces = [piece for place, paths in files.items() for piece in pieces_of(paths, place.parent)]
    return UserCode(VERSION, pieces, script_of(settings, transforms), is_users_code(settings.algo))


def install(code: UserCode, folder: Path) -> None:
    """Makes the user's modules importable on a worker, from a folder that becomes the current one."""
    if code.version != VERSION:
        raise RunError(f"A worker has tfq {VERSION}, and the command has {code.version}. Install one version on all.")
    folder.mkdir(exist_ok=True)
    for piece in code.pieces:
        append(piece, folder)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
