"""One picture with a panel of training returns for each run or folder of runs.

python tools/curves.py runs/scores/* --out docs/images/scores.png
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tfq.evaluation.curves import tidy
from tfq.experiments.groups import runs_in
from tfq.experiments.plot import on_one_grid
from tfq.runs.folder import RunFolder
from tfq.runs.monitor import read_monitor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--columns", type=int, default=4)
    arguments = parser.parse_args()
    rows = math.ceil(len(arguments.groups) / arguments.columns)
    figure = Figure(figsize=(3.1 * arguments.columns, 2.5 * rows + 0.3), dpi=100, layout="constrained")
    for index, group in enumerate(arguments.groups):
        axes, folders = figure.add_subplot(rows, arguments.columns, index + 1), [*map(RunFolder, runs_in(group))]
        for folder in folders:
            episodes = read_monitor(folder.monitor).rows
            axes.plot(*on_one_grid([episodes[:, 1].cumsum()], [episodes[:, 0]], 0.05), color="#0072b2", alpha=0.7)
        settings = folders[0].settings()
        name = "Rainbow" if getattr(settings, "noisy", False) else settings.algo.upper()
        axes.set_title(f"{name}, {settings.env}", fontsize=10)
        axes.set_xlim(0, settings.steps)
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4))
        tidy(axes)
    figure.supxlabel("Environment steps. Each line is one seed", fontsize=10)
    figure.supylabel("Return while training", fontsize=10)
    figure.savefig(arguments.out)


if __name__ == "__main__":
    main()
