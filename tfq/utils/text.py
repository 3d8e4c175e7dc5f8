"""Results as text, for a terminal and a notebook alike."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def within(value: float, interval: Sequence[float] | None = None, form: str | None = None) -> str:
    form = form or (".1f" if 10 <= abs(value) < 1e9 else ".3g")
    return f"{value:{form}}" + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")


def aligned(rows: Sequence[Sequence[Any]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def shell_path(path: Path) -> str:
    """Returns a path as an argument of a command, where it cannot be taken for an option."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
