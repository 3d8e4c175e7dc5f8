"""`curves.png`: the return while training and in evaluations, or the scores of a run that learns from a log."""

import io
import itertools
import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter

from tfq.utils.files import atomic_file

log = logging.getLogger(__name__)


EXPORTED: dict[str, Any] = {"s": 130, "facecolors": "none", "edgecolors": "black", "linewidths": 1.6, "zorder": 4}
"""The ring around the exported checkpoint."""
_MOST_POINTS = 4000
_DARK, _WARM = "#0b3d6b", "#d55e00"
_RIVALS = (("#009e73", "--"), ("#cc79a7", "-."), ("#555555", ":"))


def save_figure(figure: Figure, path: Path, form: str) -> None:
    """Saves a figure. Where its font lacks a character, Matplotlib falls back on the installed fonts that have it."""
    content, missing = _render(figure, form)
    if missing and (fallbacks := _families_with(missing)):
        for text in figure.findobj(Text):
            text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
        content, missing = _render(figure, form)
    if missing:
        log.warning(
            f"No installed font has {' '.join(map(chr, sorted(missing)[:10]))}, so {path.name} shows boxes there. "
            "Install one that does, such as a Noto font."
        )
    with atomic_file(path) as file:
        file.write(content)


def _render(figure: Figure, form: str) -> tuple[bytes, set[int]]:
    """Returns the file's content, and the code points that Matplotlib has found in no font."""
    file = io.BytesIO()
    # It would also complain of each font that comes in another weight only.
    font_log = logging.getLogger(font_manager.__name__)
    level = font_log.level
    font_log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            figure.savefig(file, format=form)
    finally:
        font_log.setLevel(level)
    found = (re.match(r"Glyph (\d+) .*missing", str(each.message)) for each in caught)
    return file.getvalue(), {int(each[1]) for each in found if each}


def _families_with(code_points: set[int]) -> list[str]:
    """Only fonts that can help are offered, since Matplotlib keeps a file open for each."""
    families = set()
    for path in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError, ValueError):
            font = font_manager.get_font(path)
            # Last Resort has a box for every character.
            if any(map(font.get_char_index, code_points)) and "LastResort" not in font.family_name.replace(" ", ""):
                # Matplotlib lists the system's fonts once, and never notices one that is installed later.
                font_manager.fontManager.addfont(path)
                families.add(font.family_name)
    return sorted(families)


class Scores(NamedTuple):
    points: np.ndarray  # a row of step and score for each evaluation, and on held-out steps the score to beat
    exported: int | None  # its step
    rivals: Mapping[str, float] = {}  # the mean return of each policy that the run has to beat
    costs: Sequence[Sequence[float]] = ()  # a row of step and mean cost for each evaluation
    cost_limit: float | None = None

    @property
    def chosen(self) -> np.ndarray:
        return self.points[self.points[:, 0] == self.exported][:1]


NO_SCORES = Scores(np.zeros((0, 2)), None)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def plain_label(name: str) -> str:
    """Shortens a name, and escapes each dollar sign that Matplotlib would take for mathematics."""
    return (name if len(name) <= 28 else f"{name[:13]}…{name[-14:]}").replace("$", r"\$")


def lengths_say_more(episodes: np.ndarray) -> bool:
    """They do not if they are all the same, or the returns over again, as with a reward for each step."""
    returns, lengths = episodes[:, 0], episodes[:, 1]
    if len(episodes) < 2 or not np.ptp(lengths):
        return False
    return not np.ptp(returns) or abs(np.corrcoef(returns, lengths)[0, 1]) < 0.999


def draw_curves(episodes: np.ndarray, title: str, path: Path, scores: Scores = NO_SCORES) -> None:
    names = ["Return", "Length"][: 1 + lengths_say_more(episodes)]
    figure = Figure(figsize=(4 + 3.5 * (len(names) + bool(scores.costs)), 4.2), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    count, steps = len(episodes), episodes[:, 1].cumsum()
    window = max(1, count // 20)
    shown = np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int)
    start = np.maximum(shown + 1 - window, 0)
    panels = figure.subplots(1, len(names) + bool(scores.costs), squeeze=False)[0]
    for axes, name, values in zip(panels, names, episodes.T, strict=False):
        if count:
            sums = np.concatenate([[0], values.cumsum()])
            means = (sums[shown + 1] - sums[start]) / (shown + 1 - start)
            axes.scatter(steps[shown], values[shown], s=7, alpha=0.35, linewidths=0, label="training episode")
            axes.plot(steps[shown], means, color=_DARK, label=f"mean of the last {window}")
        elif not len(scores.points):
            axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)
        _label(axes, "Environment steps", name)
    _add_scores(panels[0], scores, _WARM, "evaluation")
    if scores.costs:
        _draw_costs(panels[-1], scores, _WARM, "Environment steps")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path, "png")


def draw_scores(scores: Scores, label: str, title: str, path: Path) -> None:
    """Draws the scores of a run that plays no episodes of its own."""
    figure = Figure(figsize=(7 + 4 * bool(scores.costs), 4.4), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(1, 1 + bool(scores.costs), squeeze=False)[0]
    _add_scores(axes := panels[0], scores, _DARK, "this checkpoint")
    rule = (
        "Targets move, so errors may grow. A checkpoint takes the lead below the dashed line"
        if scores.points.shape[1] > 2
        else None
    )
    figure.legend(
        loc="outside lower center", ncols=3, frameon=False, title=rule, fontsize="small", title_fontsize="small"
    )
    _label(axes, "Updates", label)
    if scores.costs:
        _draw_costs(panels[1], scores, _DARK, "Updates")
    save_figure(figure, path, "png")


def _add_scores(axes: Axes, scores: Scores, colour: str, label: str) -> None:
    if len(scores.points):
        axes.plot(*scores.points.T[:2], marker=".", color=colour, label=label)
    if scores.points.shape[1] > 2:
        axes.plot(*scores.points.T[::2], "--", color="grey", label="the best before it, against the same targets")
    if len(scores.chosen):
        axes.scatter(*scores.chosen.T[:2], label="exported", **EXPORTED)
    for (name, value), (hue, dashes) in zip(scores.rivals.items(), itertools.cycle(_RIVALS)):
        axes.axhline(value, color=hue, linestyle=dashes, label=f"{plain_label(name)}: {value:.4g}")


def _draw_costs(axes: Axes, scores: Scores, colour: str, across: str) -> None:
    costs = Scores(np.array(scores.costs), scores.exported)
    _add_scores(axes, costs, colour, "evaluation")
    if scores.cost_limit is not None:
        limit = axes.axhline(scores.cost_limit, color="black", linestyle="--")
        axes.legend([limit], [f"cost_limit: {scores.cost_limit:g}"], frameon=False)
    _label(axes, across, "Cost of an episode")


def _label(axes: Axes, across: str, up: str) -> None:
    axes.set_xlabel(across)
    axes.set_ylabel(up, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    tidy(axes)
