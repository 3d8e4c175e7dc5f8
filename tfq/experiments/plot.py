"""Learning curves of several runs in one picture, with a band across seeds."""

import itertools
import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfq.evaluation.curves import EXPORTED, Scores, lengths_say_more, save_figure, tidy
from tfq.experiments.compare.statistics import interval, mean
from tfq.experiments.groups import warn_if_unlike
from tfq.runs.monitor_reader import Episodes, read_monitor
from tfq.runs.scores import stored_scores
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)


_POINTS = 120
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_RETURN, _EVALUATION, _LENGTH = "Return while training", "Evaluation return", "Episode length while training"

_MONITORS = "*monitor.csv"


class History(NamedTuple):
    episodes: Episodes
    scores: Scores


def histories_in(source: Path) -> list[History]:
    """Reads a monitor file, a folder with one run's monitor files, or a folder of such folders."""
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


@dataclass(frozen=True)
class Plot:
    """Learning curves, as `plot` returns them. A notebook shows the picture.

    Attributes:
        figure: The Matplotlib figure.
        path: Where it was saved, or None without `out`.
    """

    figure: Figure
    path: Path | None

    def _repr_png_(self) -> bytes:
        """Shows the picture in a notebook."""
        with tempfile.TemporaryDirectory() as folder:
            save_figure(self.figure, picture := Path(folder, "plot.png"), "png")
            return picture.read_bytes()


def draw_runs(sources: Sequence[Path], x: str, smoothing: float, title: str | None, labels: Sequence[str]) -> Figure:
    groups = [histories_in(source) for source in sources]
    every = [run for runs in groups for run in runs]
    longest = max(run.episodes.rows[-1, 2] if len(run.episodes.rows) else 0 for run in every)
    unit, seconds = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    names = _panels(every)
    figure = Figure(figsize=(max(3.6 * len(names) + 3.6, 8), 4.2), dpi=130, layout="constrained")
    panels, entries = dict(zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True)), []
    styles: Any = itertools.cycle(itertools.product(("-", "--", "-."), _COLOURS))
    for runs, label, (dashes, colour) in zip(groups, labels or _labels(sources), styles, strict=False):
        for name, axes in panels.items():
            lines = [_line(run, name, None if x == "steps" else seconds) for run in runs]
            if not all(len(line) for line, _ in lines):
                continue
            places, values = zip(*(line.T for line, _ in lines), strict=True)
            grid, curves = on_one_grid(places, values, 0 if name == _EVALUATION else smoothing)
            axes.plot(grid, mean(curves), dashes, color=colour, linewidth=1.8, marker="o" * int(grid[0] == grid[-1]))
            if len(runs) > 1:
                axes.fill_between(grid, *interval(mean, curves), color=colour, alpha=0.16, linewidth=0)
            if len(chosen := np.concatenate([marked for _, marked in lines])):
                axes.scatter(*chosen.T, **EXPORTED | {"edgecolors": colour, "s": 70})
        text = label if len(runs) == 1 else f"{label} ({len(runs)} seeds)"
        entries.append(Line2D([], [], color=colour, linestyle=dashes, linewidth=2.5, label=text))
    if _EVALUATION in panels and any(len(run.scores.chosen) for run in every):
        entries.append(Line2D([], [], color="black", linestyle="", marker="o", fillstyle="none", label="exported"))
    has_updates = not all(len(run.episodes.rows) for run in every)
    if has_updates and x == "time":
        raise UsageError("A run that learns from a log has no times of episodes. Use --x steps.")
    for name, axes in panels.items():
        across = "Environment steps" + ", or updates from a log" * has_updates if x == "steps" else f"Time in {unit}"
        axes.set(xlabel=across, ylabel=name)
        axes.set_xlim(left=0)
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        tidy(axes)
    envs = sorted({str(env) for run in every if (env := run.episodes.header.get("env_id"))})
    figure.suptitle(", ".join(envs) if title is None else title, parse_math=False)
    note = "Mean across seeds, with its 95% bootstrap interval" if max(map(len, groups)) > 1 else None
    columns = max(
        1,
        min(len(entries), 3 if len(entries) > 4 else 4, 120 // max(len(str(each.get_label())) + 8 for each in entries)),
    )
    legend = figure.legend(
        entries,
        [str(each.get_label()) for each in entries],
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        title=note,
        title_fontsize="small",
    )
    for entry in legend.get_texts():
        entry.set_parse_math(False)
    return figure


def _panels(runs: list[History]) -> list[str]:
    """Names the panels to draw. There is none for a line that is flat, or that another shows already."""
    episodes, scores = (
        np.concatenate(each) for each in zip(*((run.episodes.rows, run.scores.points) for run in runs), strict=True)
    )
    says_something = {
        _RETURN: len(episodes) and np.ptp(episodes[:, 0]),
        _EVALUATION: len(scores) and (np.ptp(scores[:, 1]) or not len(episodes) or scores[0, 1] != episodes[0, 0]),
        _LENGTH: lengths_say_more(episodes),
    }
    return [name for name, is_wanted in says_something.items() if is_wanted] or [_RETURN]


def _line(run: History, panel: str, seconds: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns all rows of place and value, and that of the export. With `seconds` as the unit, a place is a time."""
    rows, scores = run.episodes.rows, run.scores
    steps = rows[:, 1].cumsum()
    if panel != _EVALUATION:
        return np.stack([rows[:, 2] / seconds if seconds else steps, rows[:, int(panel == _LENGTH)]], 1), np.zeros(
            (0, 2)
        )
    if not (seconds and len(rows)):
        return scores.points, scores.chosen
    points, chosen = (
        np.stack([np.interp(each[:, 0], [0, *steps], [0, *rows[:, 2]]) / seconds, each[:, 1]], 1)
        for each in (scores.points, scores.chosen)
    )
    return points, chosen


def on_one_grid(
    places: Sequence[np.ndarray], values: Sequence[np.ndarray], smoothing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Averages the episodes that ended in the last `smoothing` of each run's length, as `[points, runs]`.

    The grid covers what all runs share, since a mean that loses a seed would jump.
    """
    end = min(each[-1] for each in places)
    grid, curves = np.linspace(min(end, max(each[0] for each in places)), end, _POINTS), []
    for ends, numbers in zip(places, values, strict=True):
        sums, stop = np.concatenate([[0], numbers.cumsum()]), np.arange(1, len(ends) + 1)
        start = np.minimum(ends.searchsorted(ends - smoothing * end, "right"), stop - 1)
        curves.append(np.interp(grid, ends, (sums[stop] - sums[start]) / (stop - start)))
    return grid, np.transpose(curves)


def _labels(sources: Sequence[Path]) -> list[str]:
    """Returns as much of each path as tells them apart."""
    paths = [
        path.parent if path.name == "monitor.csv" else path
        for path in (Path(os.path.abspath(each)) for each in sources)
    ]
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]
