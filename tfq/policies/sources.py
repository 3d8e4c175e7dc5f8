"""From a SOURCE to a policy. Each kind of source imports only what it needs."""

import os
from importlib.util import find_spec
from pathlib import Path

from tfq.policies.adapters import Stored, coded
from tfq.policies.checksums import require_checksums
from tfq.policies.export_folder import FORMATS, SAVED_MODEL, format_of, versions
from tfq.policies.policy import LoadedPolicy
from tfq.utils.errors import RunError, UsageError, import_extra


def load_model(source: str | Path, timeout: float = 10.0) -> LoadedPolicy:
    """A run folder, one version or its file, the highest version in a base folder, or a served model."""
    text = str(source)
    if text.startswith(("http://", "https://")):
        from tfq.policies.backends.rest import RestModel

        return LoadedPolicy(coded(rest := RestModel(text, timeout)), None, rest.version)
    if text.startswith("grpc://"):
        import_extra("grpc", "serve", "A grpc:// source")
        from tfq.policies.backends.grpc import GrpcModel

        return LoadedPolicy(coded(grpc := GrpcModel(text, timeout)), None, grpc.version)
    path = Path(source)
    place = path if format_of(path) else max(versions(base_of(path)).items())[1]
    folder = place.parent if place.is_file() else place
    number = folder.name
    version = int(number) if number.isascii() and number.isdigit() else None
    return LoadedPolicy(coded(open_model(place)), path if _is_run(path) else None, version, folder=folder.absolute())


def open_model(place: Path, threads: int = 1) -> Stored:
    """One version's folder, or an ONNX or LiteRT file. 0 threads are all the cores."""
    if (format := format_of(place)) is None:
        raise RunError(f"{place} holds none of {', '.join(each.file for each in FORMATS.values())}.")
    if place.is_dir():
        require_checksums(place)
    if format == SAVED_MODEL:
        if find_spec("tensorflow") is None:
            raise UsageError(f"{place} is a SavedModel, which needs TensorFlow. Install it, or export with --format.")
        from tfq.policies.backends.saved_model import SessionModel

        return SessionModel(place, threads)
    from tfq.policies.backends.portable import PortableModel

    return PortableModel(place if place.is_file() else place / FORMATS[format].file, format, threads)


def run_around(version: Path) -> Path | None:
    """The run in whose `export` a version's folder lies."""
    base = Path(os.path.normpath(version)).parent
    return base.parent if base.name == "export" and _is_run(base.parent) else None


def _is_run(path: Path) -> bool:
    return (path / "run.json").exists()


def base_of(path: Path) -> Path:
    """The folder of versions that a path stands for. It holds at least one."""
    base = path / "export" if _is_run(path) else path
    if versions(base):
        return base
    if _is_run(path):
        raise UsageError(f"The run {path} has no export yet. Finish it with `tfq resume`, or use `tfq export`.")
    if format_of(path):
        version = path.parent if path.is_file() else path
        where = f", {version.parent}" if version.name.isdigit() else ", with this in a folder named 1"
        raise UsageError(f"{path} is one version. Give the folder of versions{where}.")
    if seeds := sorted(path.glob("seed_*/run.json")):
        raise UsageError(f"{path} is a group. Give one of its runs, such as {seeds[0].parent}, or use `tfq compare`.")
    found = "holds no run, SavedModel or numbered version" if path.exists() else "does not exist"
    found = "is a file, and ends in neither .onnx nor .tflite" if path.is_file() else found
    hint = " A server's address begins with http:// or grpc://." if ":" in str(path) else ""
    raise UsageError(f"{path} {found}.{hint}")
