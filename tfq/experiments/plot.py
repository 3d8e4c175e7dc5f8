"""Learning curves of several runs in one picture, with a band across seeds."""

import itertools
import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfq.core.arguments import Place, one_by_one, path_of, require_one_of
from tfq.core.errors import UsageError
from tfq.core.files import writing
from tfq.evaluation.curves import tidy
from tfq.evaluation.fonts import save_figure
from tfq.experiments.groups import warn_if_unlike
from tfq.experiments.statistics import interval, mean
from tfq.storage.monitor_reader import Episodes, read_monitor

log = logging.getLogger(__name__)

_FORMATS = ("png", "svg", "pdf")
_MONITORS = "*monitor.csv"
_POINTS = 120
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


@dataclass(frozen=True)
class Plot:
    figure: Figure
    path: Path | None  # where it was saved

    def _repr_png_(self) -> bytes:
        """For a notebook."""
        with tempfile.TemporaryDirectory() as folder:
            save_figure(self.figure, picture := Path(folder, "plot.png"), "png")
            return picture.read_bytes()


def plot(
    *runs: Place | Sequence[Place],
    out: str | Path | None = None,
    x: str = "steps",
    smoothing: float = 0.05,
    labels: Sequence[str] = (),
    title: str | None = None,
) -> Plot:
    """Draws return and length for runs, groups or Monitor files, over `steps` or `time`, and saves that as `out`."""
    sources = [path_of(each, "A run") for each in one_by_one(runs, "run or group to plot")]
    path, labels = (
        None if out is None else path_of(out, "out"),
        [labels] if isinstance(labels, str) else list(labels or ()),
    )
    if path and path.suffix[1:].lower() not in _FORMATS:
        raise UsageError(f"--out must end in .{', .'.join(_FORMATS)}, not {path.name!r}.")
    if labels and len(labels) != len(sources):
        raise UsageError(f"Give one --label for each of the {len(sources)} runs or groups, not {len(labels)}.")
    require_one_of(x, "x", ("steps", "time"))
    if not 0 <= smoothing <= 1:
        raise UsageError(f"smoothing must be from 0 to 1, not {smoothing}.")
    figure = _drawn(sources, x, smoothing, title, labels)
    if path:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        save_figure(figure, path, path.suffix[1:].lower())
    return Plot(figure, path)


def _drawn(sources: Sequence[Path], x: str, smoothing: float, title: str | None, labels: Sequence[str]) -> Figure:
    groups = [_runs_of(source) for source in sources]
    longest = max(run.rows[-1, 2] for runs in groups for run in runs)
    unit, seconds = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    figure = Figure(figsize=(11, 4.2), dpi=130, layout="constrained")
    panels, entries = figure.subplots(1, 2), []
    styles: Any = itertools.cycle(itertools.product(("-", "--", "-."), _COLOURS))
    for runs, label, (dashes, colour) in zip(groups, labels or _labels(sources), styles, strict=False):
        places = [run.rows[:, 1].cumsum() if x == "steps" else run.rows[:, 2] / seconds for run in runs]
        for column, axes in enumerate(panels):
            grid, curves = on_one_grid(places, [run.rows[:, column] for run in runs], smoothing)
            axes.plot(
                grid, mean(curves), dashes, color=colour, linewidth=1.8, marker="o" if grid[0] == grid[-1] else ""
            )
            if len(runs) > 1:
                axes.fill_between(grid, *interval(mean, curves), color=colour, alpha=0.16, linewidth=0)
        text = label if len(runs) == 1 else f"{label} ({len(runs)} seeds)"
        entries.append(Line2D([], [], color=colour, linestyle=dashes, linewidth=2.5, label=text))
    for axes, name in zip(panels, ("Return", "Episode length"), strict=True):
        axes.set(xlabel="Environment steps" if x == "steps" else f"Time in {unit}", ylabel=f"{name} while training")
        axes.set_xlim(left=0)
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        tidy(axes)
    envs = sorted({str(run.header["env_id"]) for runs in groups for run in runs if run.header.get("env_id")})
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


def on_one_grid(
    places: Sequence[np.ndarray], values: Sequence[np.ndarray], smoothing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's mean over the episodes that ended in the last `smoothing` of its length, as `[points, runs]`.

    The grid covers what all runs share, since a mean that loses a seed would jump.
    """
    end = min(each[-1] for each in places)
    grid, curves = np.linspace(min(end, max(each[0] for each in places)), end, _POINTS), []
    for ends, numbers in zip(places, values, strict=True):
        sums, stop = np.concatenate([[0], numbers.cumsum()]), np.arange(1, len(ends) + 1)
        start = np.minimum(ends.searchsorted(ends - smoothing * end, "right"), stop - 1)
        curves.append(np.interp(grid, ends, (sums[stop] - sums[start]) / (stop - start)))
    return grid, np.transpose(curves)


def _runs_of(source: Path) -> list[Episodes]:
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
    merged = {name: _merged([read_monitor(path) for path in paths]) for name, paths in runs.items()}
    if empty := [str(name) for name, run in merged.items() if not len(run.rows)]:
        if len(empty) == len(merged):
            raise UsageError(f"No episode has ended in {source} yet.")
        log.warning(f"No episode has ended in {', '.join(empty)}, which is left out.")
    played = [run for run in merged.values() if len(run.rows)]
    steps = [run.rows[:, 1].sum() for run in played]
    if min(steps) < 0.8 * max(steps):
        log.warning(
            f"The runs of {source} have {min(steps):,.0f} to {max(steps):,.0f} steps. The curve ends with the shortest."
        )
    return played


def _merged(files: list[Episodes]) -> Episodes:
    """Stable-Baselines3 writes a file for each environment, with times from that file's own start."""
    starts = [start if isinstance(start := each.header.get("t_start"), int | float) else 0.0 for each in files]
    rows = np.concatenate(
        [each.rows + np.array([0, 0, start - min(starts)]) for each, start in zip(files, starts, strict=True)]
    )
    return Episodes(files[0].header, rows[rows[:, 2].argsort(kind="stable")])


def _labels(sources: Sequence[Path]) -> list[str]:
    """As much of each path as tells them apart."""
    paths = [
        path.parent if path.name == "monitor.csv" else path
        for path in (Path(os.path.abspath(each)) for each in sources)
    ]
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]
