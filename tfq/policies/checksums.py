"""Telling a damaged export from a sound one. A runtime takes any bytes for weights, and then acts on them."""

import hashlib
import re
from pathlib import Path

from tfq.policies.export_folder import FORMATS, SAVED_MODEL, format_of
from tfq.policies.metadata import FILE
from tfq.policies.metadata_migrations import read_metadata
from tfq.utils.errors import RunError

CHECKSUMS = "assets.extra/SHA256SUMS"
CHECKSUM_KEY = "tfq_checksum"

_LABEL = "tfq-sha256:"
_ZEROS = b"0" * 64
BLANK_CHECKSUM = _LABEL + _ZEROS.decode()
"""What a converter stores under `CHECKSUM_KEY`, for `sealed` to fill in."""

_POLICY_FILES = (
    *(name for each in FORMATS.values() for name in (each.file, *each.headers)),
    "variables/variables.*",
    FILE,
)
_REMEDY = "Copy it again, or export it anew."


def sealed(content: bytes) -> bytes:
    """Returns a portable file with its own checksum, which is that of the file with zeros in its place."""
    start = content.index(BLANK_CHECKSUM.encode()) + len(_LABEL)
    return content[:start] + _digest_around(content, start) + content[start + len(_ZEROS) :]


def check_seal(content: bytes, file: Path) -> bool:
    """Whether it has a checksum, which then holds. This parses nothing, since damage can crash a runtime's parser."""
    found = list(re.finditer(_LABEL.encode() + b"([0-9a-f]{64})", content))
    if found and not any(each[1] == _digest_around(content, each.start(1)) for each in found):
        raise RunError(f"{file} is damaged or has been changed: it does not match its checksum. {_REMEDY}")
    return bool(found)


def require_no_checksum_needed(description: str | bytes, source: Path) -> None:
    """Refuses an export that has no checksum, unless it was written without one."""
    if read_metadata(description, source).get("needs_checksum", True):
        raise RunError(f"{source} is damaged or incomplete: its checksum is missing. {_REMEDY}")


def write_checksums(folder: Path) -> None:
    """Writes what `sha256sum -c` reads. It leaves out the example and the warm-up, which users may replace."""
    lines = [f"{digest}  {name}\n" for name, digest in _digests(folder).items()]
    (folder / CHECKSUMS).write_bytes("".join(lines).encode())


def require_checksums(folder: Path) -> None:
    """Checks one version's folder. A portable file has its own too, so it may lie there alone."""
    try:
        description = (folder / FILE).read_bytes() if (folder / FILE).is_file() else None
        if description is not None:
            # A later format may keep its checksums in another way, and is not to be called damaged.
            read_metadata(description, folder)
        if (folder / CHECKSUMS).exists():
            _require_listed(folder)
        elif description is not None and format_of(folder) == SAVED_MODEL:
            require_no_checksum_needed(description, folder)
    except OSError as error:
        raise RunError(f"Cannot read {error.filename or folder} ({error.strerror}).") from None


def _require_listed(folder: Path) -> None:
    lines = (folder / CHECKSUMS).read_text("ascii", errors="replace").splitlines()
    listed = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    found = _digests(folder)
    for name in found | listed:
        if found.get(name) != listed.get(name):
            fault = "does not match its checksum" if name in found else "is missing"
            raise RunError(f"{folder} is damaged or has been changed: {name:.80} {fault}. {_REMEDY}")


def _digests(folder: Path) -> dict[str, str]:
    digests = {}
    for pattern in _POLICY_FILES:
        for path in sorted(folder.glob(pattern)):
            with path.open("rb") as file:
                digests[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _digest_around(content: bytes, start: int) -> bytes:
    view = memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(_ZEROS)
    digest.update(view[start + len(_ZEROS) :])
    return digest.hexdigest().encode()
