"""`curves.png`: return and length for each episode, or the scores of a run that learns from a log."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfq.evaluation.fonts import save_figure

_MOST_POINTS = 4000


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def draw_curves(episodes: np.ndarray, title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 4), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    count, steps = len(episodes), episodes[:, 1].cumsum()
    window = max(1, count // 20)
    shown = np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int)
    start = np.maximum(shown + 1 - window, 0)
    for axes, name, values in zip(figure.subplots(1, 2), ("Return", "Length"), episodes.T, strict=False):
        sums = np.concatenate([[0], values.cumsum()])
        axes.scatter(steps[shown], values[shown], s=7, alpha=0.35, linewidths=0, label="episode")
        axes.plot(
            steps[shown],
            (sums[shown + 1] - sums[start]) / (shown + 1 - start),
            color="#0b3d6b",
            label=f"mean of the last {window}",
        )
        axes.set(xlabel="Environment steps", ylabel=f"{name} while training")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        tidy(axes)
        if not count:
            axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    save_figure(figure, path, "png")


def draw_scores(scores: np.ndarray, label: str, exported: int, title: str, path: Path) -> None:
    """For a run that plays no episodes of its own. `scores` has a row of step and score for each evaluation."""
    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes, chosen = figure.subplots(), scores[scores[:, 0] == exported]
    axes.plot(*scores.T[:2], marker=".", color="#0b3d6b", label="this checkpoint")
    if scores.shape[1] > 2:
        axes.plot(*scores.T[::2], "--", color="grey", label="the best before it, against the same targets")
    if len(chosen):
        axes.scatter(
            exported,
            chosen[0, 1],
            s=120,
            facecolors="none",
            edgecolors="#d1495b",
            linewidths=2,
            label="exported",
            zorder=3,
        )
        axes.legend(frameon=False)
    axes.set(xlabel="Updates", ylabel=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    tidy(axes)
    save_figure(figure, path, "png")
