"""From a SOURCE to a policy. Each kind of source imports only what it needs."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tfq.policies.backends.adapters import with_indices
from tfq.policies.backends.base import StoredModel
from tfq.policies.backends.baseline import CONSTANT, RANDOM, ConstantBackend, RandomBackend
from tfq.policies.backends.rule import Rule, RuleBackend
from tfq.policies.checksums import require_checksums
from tfq.policies.export_folder import FORMATS, SAVED_MODEL, format_of, versions
from tfq.policies.loaded_policy import LoadedPolicy
from tfq.policies.policy import InferencePolicy, policy_behind
from tfq.utils.arguments import Place, path_of
from tfq.utils.errors import RunError, UsageError, import_extra
from tfq.utils.references import target_of

Source = LoadedPolicy | Place | Rule


@contextmanager
def opened(source: Any, timeout: float = 10.0) -> Iterator[InferencePolicy]:
    """A policy that is loaded already stays open, and what is played here is no part of its log."""
    source = target_of(source)
    if loaded := policy_behind(source):
        yield loaded
    elif is_baseline(source):
        yield load_baseline(source)
    else:
        place = source if isinstance(source, str | os.PathLike) else getattr(source, "path", None)
        with closing(load_model(source, timeout)) as policy:
            yield replace(policy, label=os.fspath(place) if place else None)


def require_source(source: Any) -> None:
    """Checks what can be told without loading a model."""
    if is_baseline(source):
        load_baseline(source)
    elif isinstance(source, str) and "://" not in source and not format_of(Path(source)):
        base_of(Path(source))


def is_baseline(source: Any) -> bool:
    """A path that exists wins over the other readings."""
    if not isinstance(source, str):
        return callable(source)
    module, _, name = source.rpartition(":")
    names_a_rule = bool(module) and "://" not in source and all(part.isidentifier() for part in name.split("."))
    return (source in (RANDOM, CONSTANT) or names_a_rule) and not os.path.exists(source)


def load_baseline(source: Any) -> InferencePolicy:
    """Loads `random`, `constant`, a rule or its `module:function`."""
    if callable(source) or (isinstance(source, str) and ":" in source):
        return InferencePolicy(RuleBackend(source))
    if not (isinstance(source, str) and source in (RANDOM, CONSTANT)):
        raise UsageError(f"--baseline must be {RANDOM}, {CONSTANT} or module:function, not {source!r}.")
    return InferencePolicy(RandomBackend() if source == RANDOM else ConstantBackend())


def load_model(source: Any, timeout: float = 10.0) -> InferencePolicy:
    """Loads a run folder, one version or its file, the highest version in a base folder, or a served model."""
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        from tfq.policies.backends.rest import RestModel

        rest = RestModel(source, timeout)
        return InferencePolicy(with_indices(rest), version=rest.version)
    if isinstance(source, str) and source.startswith("grpc://"):
        import_extra("grpc", "serve", "A grpc:// source")
        from tfq.policies.backends.grpc import GrpcModel

        grpc = GrpcModel(source, timeout)
        return InferencePolicy(with_indices(grpc), version=grpc.version)
    path = path_of(source, "A source that is no rule")
    place = path if format_of(path) else max(versions(base_of(path)).items())[1]
    folder = place.parent if place.is_file() else place
    return InferencePolicy(
        with_indices(open_model(place)),
        folder=folder.absolute(),
        run_folder=path if _is_run(path) else None,
        version=int(folder.name) if folder.name.isascii() and folder.name.isdigit() else None,
    )


def open_model(place: Path, threads: int = 1) -> StoredModel:
    """Opens one version's folder, or an ONNX, LiteRT or C file. 0 threads are all the cores."""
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
    """Returns the run in whose `export` a version's folder lies."""
    base = Path(os.path.normpath(version)).parent
    return base.parent if base.name == "export" and _is_run(base.parent) else None


def _is_run(path: Path) -> bool:
    return (path / "run.json").exists()


def base_of(path: Path) -> Path:
    """Returns the folder of versions that a path stands for. It holds at least one."""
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
    found = "is a file, and ends in none of .onnx, .tflite and .c" if path.is_file() else found
    hint = " A server's address begins with http:// or grpc://." if ":" in str(path) else ""
    raise UsageError(f"{path} {found}.{hint}")
