"""Reading the `tfq.json` of any earlier format. Each migration maps the content of one format to that of the next."""

from collections.abc import Callable
from typing import Any

from tfq.utils.files import parse_versioned

FORMAT = 4

Content = dict[str, Any]


def _from_format_3(content: Content) -> Content:
    """Checksums came with format 4, so an older export without one is not damaged."""
    return content | {"needs_checksum": False}


# By the format that each reads. Formats 2 and 3 only added keys that are left out where they are empty.
_MIGRATIONS: dict[int, Callable[[Content], Content]] = {3: _from_format_3}


def read_metadata(text: str | bytes, source: object) -> Content:
    """Returns the content in the current format, and refuses a later format."""
    content = parse_versioned(text, f"The description of {source}", FORMAT)
    stored = content["format"]
    for format, migrate in _MIGRATIONS.items():
        if stored <= format:
            content = migrate(content)
    return content | {"format": FORMAT}
