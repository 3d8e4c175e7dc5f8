"""A base folder of numbered versions, as TF Serving reads it."""

import errno
from pathlib import Path

from tfq.core.files import sync


def versions(base: Path) -> dict[int, Path]:
    """In rising order. Children whose names are not numbers are ignored."""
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
