"""What `plot` reads of runs: their episodes and their evaluations."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfq.core.errors import UsageError
from tfq.evaluation.curves import Scores
from tfq.experiments.groups import warn_if_unlike
from tfq.storage.monitor_reader import Episodes, read_monitor
from tfq.storage.scores import stored_scores

log = logging.getLogger(__name__)

_MONITORS = "*monitor.csv"


class History(NamedTuple):
    episodes: Episodes
    scores: Scores


def histories_in(source: Path) -> list[History]:
    """A monitor file, a folder with one run's monitor files, or a folder of such folders."""
    if source.is_file():
        runs = {source: [source]}
    else:
        folders = (
            [source]
            if any(source.glob(_MONITORS))
            else sorted({path.parent for path in source.glob(f"[!.]*/{_MONITORS}")})
        )
        if deeper := sorted({path.parent.parent.name for path in source.glob(f"[!.]*/[!.]*/{_MONITORS}")}):
            raise UsageError(f"{source} holds groups of its own: {', '.join(deeper)}. Name each group or run.")
        warn_if_unlike(folders)
        runs = {folder: sorted(folder.glob(_MONITORS)) for folder in folders}
    if not runs:
        raise UsageError(
            f"{source} {'holds no monitor.csv, nor do its folders' if source.exists() else 'does not exist'}."
        )
    merged = {
        name: History(_merged([read_monitor(path) for path in paths]), _scores(name)) for name, paths in runs.items()
    }
    if empty := [str(name) for name, run in merged.items() if not len(run.episodes.rows) + len(run.scores.points)]:
        if len(empty) == len(merged):
            raise UsageError(
                f"No episode has ended in {source} yet. A run that learns from a log plays none: see its curves.png."
            )
        log.warning(f"No episode has ended in {', '.join(empty)}, which is left out.")
    played = [run for name, run in merged.items() if str(name) not in empty]
    steps = [run.episodes.rows[:, 1].sum() for run in played]
    if min(steps) < 0.8 * max(steps):
        log.warning(
            f"The runs of {source} have {min(steps):,.0f} to {max(steps):,.0f} steps. The curve ends with the shortest."
        )
    return played


def _scores(run: Path) -> Scores:
    points, exported = stored_scores(run)
    return Scores(np.reshape(points, (-1, 2)), exported)


def _merged(files: list[Episodes]) -> Episodes:
    """Stable-Baselines3 writes a file for each environment, with times from that file's own start."""
    starts = [start if isinstance(start := each.header.get("t_start"), int | float) else 0.0 for each in files]
    rows = np.concatenate(
        [each.rows + np.array([0, 0, start - min(starts)]) for each, start in zip(files, starts, strict=True)]
    )
    return Episodes(files[0].header, rows[rows[:, 2].argsort(kind="stable")])
