"""The versions that are being served, kept in step with the base folder."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tfq.policies.backends.base import StoredModel
from tfq.policies.backends.protos import GetModelStatusResponse, SignatureDefMap
from tfq.policies.export_folder import versions
from tfq.policies.sources import open_model
from tfq.serving.errors import NotFound
from tfq.serving.options import ServerOptions, VersionPolicy
from tfq.utils.errors import RunError, TfqError, UsageError

log = logging.getLogger(__name__)


class ModelSelector(NamedTuple):
    """What a request asks for."""

    name: str
    version: int | None = None
    label: str | None = None


class _Served(NamedTuple):
    models: dict[int, StoredModel]
    labels: dict[str, int]


class Repository:
    """`poll` runs on its own thread and swaps `served` whole. A model is freed when its last request lets go."""

    def __init__(self, options: ServerOptions) -> None:
        self._options = options
        self.served = _Served({}, {})
        self._ended: dict[int, str] = {}
        self._failed_with: dict[int, list[tuple[str, int, int]]] = {}
        self._complaint = ""
        self._refresh()

    def poll(self) -> None:
        try:
            self._refresh()
            self._complaint = ""
        except (TfqError, OSError) as error:
            if str(error) != self._complaint:
                log.warning(f"{error} Serving goes on as before.")
            self._complaint = str(error)

    def _refresh(self) -> None:
        config, on_disk, before = self._read_config(), versions(self._options.base), self.served.models
        models: dict[int, StoredModel] = {}
        for number in reversed(on_disk):
            is_wanted = len(models) < config.most and (config.only is None or number in config.only)
            if is_wanted and (model := before.get(number) or self._load(number, on_disk[number])):
                models[number] = model
        if not models:
            raise RunError(f"{self._options.base} has no version that can be served.")
        for label, number in config.labels.items():
            if number not in models:
                raise RunError(f"The label {label} points to version {number}, which is not available.")
        pointed, self.served = self.served.labels, _Served(models, dict(config.labels))
        self._ended = dict.fromkeys(before, "") | self._ended
        self._ended = {number: cause for number, cause in self._ended.items() if number not in models}
        if models.keys() != before.keys():
            log.info(f"Loaded {self._options.name}, version {' and '.join(map(str, sorted(models)))}.")
        for number in sorted(before.keys() - models.keys()):
            log.info(f"Version {number} is no longer served.")
        for label in sorted(pointed.keys() | self.served.labels.keys()):
            if (now := self.served.labels.get(label)) != pointed.get(label):
                earlier = f", and no longer to {pointed[label]}" if label in pointed else ""
                log.info(f"The label {label} points to {'no version' if now is None else f'version {now}'}{earlier}.")

    def _read_config(self) -> VersionPolicy:
        if (path := self._options.models_config) is None:
            return VersionPolicy()
        from tfq.serving.models_config import choice_in

        return choice_in(path, self._options.name)

    def _load(self, number: int, folder: Path) -> StoredModel | None:
        # A failed version is tried again only once its files change, as they do while it is being copied.
        files = sorted((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*"))
        if self._failed_with.get(number) == files:
            return None
        try:
            model = open_model(folder, threads=0)
            model.warm_up()
        # Whatever is wrong with a new version, the old one has to go on.
        except Exception as error:
            self._failed_with[number] = files
            self._ended = self._ended | {number: str(error).replace(str(folder), f"version {number}")}
            log.warning(f"Version {number} is not served: {error}")
            return None
        return model

    def find(self, target: ModelSelector) -> tuple[int, StoredModel]:
        models, labels = self.served
        # TF Serving looks the label up before the model.
        if target.label is not None and (target.name != self._options.name or target.label not in labels):
            raise UsageError(f"Unrecognized servable version label: {target.label}")
        self._require_name(target)
        if target.label is None:
            number = max(models) if target.version is None else target.version
        else:
            number = labels[target.label]
        if number not in models:
            raise NotFound(f"Servable not found for request: Specific({target.name}, {number})")
        return number, models[number]

    def _require_name(self, target: ModelSelector) -> None:
        if not target.name:
            raise UsageError("Missing ModelSpec name")
        if target.name != self._options.name:
            raise NotFound(f"Servable not found for request: Latest({target.name})")

    def status(self, target: ModelSelector) -> Any:
        """A label is ignored here, as in TF Serving."""
        self._require_name(target)
        causes: dict[int, str | None] = {**self._ended, **dict.fromkeys(self.served.models)}
        numbers: Iterable[int] = sorted(causes, reverse=True) if target.version is None else [target.version]
        response = GetModelStatusResponse()
        for number in numbers:
            if number not in causes:
                raise NotFound(f"Could not find version {number} of model {target.name}")
            status = {"error_code": "UNKNOWN" if causes[number] else "OK", "error_message": causes[number] or ""}
            response.model_version_status.add(
                version=number, state="AVAILABLE" if causes[number] is None else "END", status=status
            )
        return response

    def signatures(self, target: ModelSelector) -> tuple[int, Any]:
        number, model = self.find(target)
        signatures = SignatureDefMap()
        for name, signature in model.signatures.items():
            signatures.signature_def[name].MergeFromString(signature.SerializeToString())
        return number, signatures
