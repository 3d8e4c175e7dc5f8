"""The numbered versions in a base folder, as TF Serving reads them, and the format of each."""

import errno
from pathlib import Path
from typing import NamedTuple

from tfq.utils.files import sync

SAVED_MODEL, ONNX, LITERT, C = "savedmodel", "onnx", "litert", "c"


def versions(base: Path) -> dict[int, Path]:
    """Returns them in rising order. Children whose names are not numbers are ignored."""
    children = base.iterdir() if base.is_dir() else ()
    numbered = {
        int(child.name): child for child in children if child.name.isascii() and child.name.isdigit() and child.is_dir()
    }
    return dict(sorted(numbered.items()))


def publish(staged: Path) -> Path:
    """Renames a finished sibling of the versions to the next free number, so that it appears whole or not at all."""
    for path in [*staged.rglob("*"), staged]:
        sync(path)
    number = max(versions(staged.parent), default=0)
    while True:
        number += 1
        try:
            published = staged.rename(staged.with_name(str(number)))
        except OSError as error:
            # Another export took the number first.
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise
        else:
            sync(staged.parent)
            return published


class Format(NamedTuple):
    title: str
    file: str  # in a version's folder
    library: str = ""  # the module that runs a portable file. Without one, a C compiler does
    runtime: str = ""  # the class that wraps it, in the module of `backends` that is named after the format
    indexed: tuple[str, ...] = ()  # the dtypes of categories that it cannot hold, and takes as indices
    headers: tuple[str, ...] = ()  # the files beside it that it needs


FORMATS = {
    SAVED_MODEL: Format("SavedModel", "saved_model.pb"),
    ONNX: Format("ONNX", "policy.onnx", "onnxruntime", "OnnxRuntime"),
    LITERT: Format("LiteRT", "policy.tflite", "ai_edge_litert", "LiteRtRuntime", ("string", "float64")),
    C: Format("C", "policy.c", "", "CRuntime", ("string",), ("policy.h",)),
}


def format_of(path: Path) -> str | None:
    """Returns the format of one version's folder, or of a file that holds a whole policy."""
    if path.is_file():
        by_suffix = {Path(each.file).suffix: name for name, each in FORMATS.items() if each.runtime}
        return by_suffix.get(path.suffix.lower())
    return next((name for name, each in FORMATS.items() if (path / each.file).exists()), None)
