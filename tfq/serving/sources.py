"""From a SOURCE to a policy. Each kind of source imports only what it needs."""

from pathlib import Path

from tfq.core.errors import UsageError, import_extra
from tfq.serving.loaded import LoadedPolicy
from tfq.serving.translating import coded
from tfq.serving.versions import versions


def load_model(source: str | Path, timeout: float = 10.0) -> LoadedPolicy:
    """A run folder, a SavedModel, the highest version in a base folder, or a served model."""
    text = str(source)
    if text.startswith(("http://", "https://")):
        from tfq.serving.rest_client import RestModel

        return LoadedPolicy(coded(rest := RestModel(text, timeout)), None, rest.version)
    if text.startswith("grpc://"):
        import_extra("tensorflow_serving", "serve", "A grpc:// source")
        from tfq.serving.grpc_client import GrpcModel

        return LoadedPolicy(coded(grpc := GrpcModel(text, timeout)), None, grpc.version)
    path = Path(source)
    folder = path if (path / "saved_model.pb").exists() else max(versions(base_of(path)).items())[1]
    from tfq.serving.session import SessionModel

    version = int(folder.name) if folder.name.isascii() and folder.name.isdigit() else None
    return LoadedPolicy(coded(SessionModel(folder)), path if _is_run(path) else None, version)


def _is_run(path: Path) -> bool:
    return (path / "run.json").exists()


def base_of(path: Path) -> Path:
    """The folder of versions that a path stands for. It holds at least one."""
    base = path / "export" if _is_run(path) else path
    if versions(base):
        return base
    if _is_run(path):
        raise UsageError(f"The run {path} has no export yet. Finish it with `tfq resume`, or use `tfq export`.")
    if (path / "saved_model.pb").exists():
        raise UsageError(f"{path} is one version. Give the folder of versions, {path.parent}.")
    if seeds := sorted(path.glob("seed_*/run.json")):
        raise UsageError(f"{path} is a group. Give one of its runs, such as {seeds[0].parent}, or use `tfq compare`.")
    found = "holds no run, SavedModel or numbered version" if path.exists() else "does not exist"
    hint = " A server's address begins with http:// or grpc://." if ":" in str(path) else ""
    raise UsageError(f"{path} {found}.{hint}")
