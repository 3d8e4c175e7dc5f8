"""The README's picture, drawn from the tables of docs/benchmarks.md so that the two cannot disagree.

python tools/headline.py
"""

import itertools
import math
import re
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from race import Finish, median_finish

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"tfq": "#0072b2", "Stable-Baselines3": "#999999", "SBX": "#e69f00", "RLtools": "#009e73"}
_BAR = 0.22
_MISSED = ", missed"

Row = dict[str, str]
Bar = tuple[float, str]
"""Its length and its label."""


def first_table(page: str, corner: str) -> dict[str, Row]:
    """The rows, by their first cell, of the first table whose header begins with `corner`."""
    lines = itertools.takewhile(bool, page[page.index(f"| {corner} |") :].splitlines())
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def speed(row: Row, library: str) -> Bar:
    own, base = (float(re.sub(r",| .*|none", "", row[name]) or 0) for name in (library, "Stable-Baselines3"))
    return own / base, f"{own / base:.1f}" if own else ""


def seconds(row: Row, library: str) -> Bar:
    if row.get(library, "not run") == "not run":
        return 0, ""
    cells = row[library].split(", ")
    middle = median_finish([Finish(int(cell.strip(")").split()[-1]), math.nan, cell.isdigit()) for cell in cells])
    return middle.seconds, f"{middle.seconds}{'' if middle.is_good else _MISSED}"


def draw(axes: Axes, title: str, names: list[str], bars: dict[str, list[Bar]]) -> None:
    for place, (library, colour) in enumerate(COLOURS.items()):
        lengths, labels = zip(*bars[library], strict=True)
        drawn = axes.barh(np.arange(len(names)) + (place - 1.5) * _BAR, lengths, _BAR, color=colour)
        for bar, label in zip(drawn, labels, strict=True):
            if label.endswith(_MISSED):
                bar.set(facecolor="white", edgecolor=colour, hatch="////")
        axes.bar_label(drawn, labels, padding=2, fontsize=8)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(yticks=range(len(names)), yticklabels=names, xticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.margins(x=0.17)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text()
    figure = Figure(figsize=(10, 6.4), dpi=100, layout="constrained")
    panels = [
        ("Workload", "Steps per second, with Stable-Baselines3 as 1", speed),
        ("Race", "Seconds to a good policy (shorter is better)", seconds),
    ]
    for axes, (corner, title, bar) in zip(figure.subplots(1, 2), panels, strict=True):
        rows = first_table(page, corner)
        draw(axes, title, list(rows), {library: [bar(row, library) for row in rows.values()] for library in COLOURS})
    key = [Patch(color=colour, label=library) for library, colour in COLOURS.items()]
    key.append(Patch(facecolor="white", edgecolor="#555555", hatch="////", label="out of steps, short of the goal"))
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    figure.savefig(DOCS / "images" / "headline.png")


if __name__ == "__main__":
    main()
