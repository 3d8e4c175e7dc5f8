"""A stored run's evaluation returns, and which of them was exported."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

from tfq.policies.export_folder import versions
from tfq.policies.metadata import FILE, Description
from tfq.runs.archive import read_archive
from tfq.runs.folder import RunFolder
from tfq.utils.errors import RunError


def stored_scores(path: Path) -> tuple[list[list[float]], int | None]:
    """Returns rows of step and return, and the exported step. Whatever is missing or damaged is left out."""
    folder, points, exported = RunFolder(path), dict[float, float](), None
    for newest in list(versions(folder.export).values())[-1:]:
        with suppress(OSError, RunError):
            scores = Description.parse((newest / FILE).read_bytes(), "").scores
            # A checkpoint of format 1 has no history, so this may be the only point.
            if "selection_mean_return" in scores:
                points[exported := scores["policy_steps"]] = scores["selection_mean_return"]
    for newest in sorted(folder.checkpoints.glob("step_*.zip"))[-1:]:
        with suppress(OSError, RunError, BadZipFile, KeyError, ValueError):
            selection = read_archive(newest, ["format", "selection/history", "selection/latest"])["selection"]
            if selection["latest"] is not None:
                points |= dict(selection["history"])
    return [[step, score] for step, score in sorted(points.items())], exported
