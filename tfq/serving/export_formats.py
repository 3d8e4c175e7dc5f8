"""The formats of an export, and what tells them apart on disk."""

from pathlib import Path
from typing import NamedTuple

SAVED_MODEL, ONNX, LITERT = "savedmodel", "onnx", "litert"


class Format(NamedTuple):
    title: str
    file: str  # in a version's folder
    indexed: tuple[str, ...] = ()  # the dtypes of categories that it cannot hold, and takes as indices


FORMATS = {
    SAVED_MODEL: Format("SavedModel", "saved_model.pb"),
    ONNX: Format("ONNX", "policy.onnx"),
    LITERT: Format("LiteRT", "policy.tflite", ("string", "float64")),
}


def format_of(path: Path) -> str | None:
    """Of one version's folder, or of a file that holds a whole policy."""
    if path.is_file():
        return next((name for name in (ONNX, LITERT) if path.suffix.lower() == Path(FORMATS[name].file).suffix), None)
    return next((name for name, each in FORMATS.items() if (path / each.file).exists()), None)
