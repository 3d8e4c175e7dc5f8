"""Progress on stderr: a bar in a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

if TYPE_CHECKING:
    from tfq.runner.logbook import Report

_SECONDS_BETWEEN_LINES = 5


def show_progress(reports: Iterable["Report"]) -> None:
    if not sys.stderr.isatty():
        printed_at, unprinted = time.monotonic(), ""
        for _, unprinted in _described(reports):
            if time.monotonic() - printed_at > _SECONDS_BETWEEN_LINES:
                print(unprinted, file=sys.stderr, flush=True)
                printed_at, unprinted = time.monotonic(), ""
        if unprinted:
            print(unprinted, file=sys.stderr, flush=True)
        return
    columns = BarColumn(None, table_column=Column(ratio=1)), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4, expand=True
    ) as bar:
        task = bar.add_task("starting", total=None)
        for report, text in _described(reports):
            bar.update(task, completed=report.step, total=report.total_steps, description=text)


def _described(reports: Iterable["Report"]) -> Iterator[tuple["Report", str]]:
    latest: dict[str, float] = {}
    recent: deque[Report] = deque(maxlen=20)
    for report in reports:
        latest |= report.scalars
        recent.append(report)
        steps, seconds = report.step - recent[0].step, report.seconds - recent[0].seconds
        speed = steps / seconds if steps else latest.get("time/fps")
        scores = {"return": "rollout/ep_rew_mean", "eval": "eval/mean_reward"}
        shown = [f"{name} {_short(latest[tag])}" for name, tag in scores.items() if tag in latest]
        if speed:
            left = timedelta(seconds=round(max(0, report.total_steps - report.step) / speed))
            shown += [f"{speed:,.0f} steps/s", f"{left} left"]
        yield report, "  ".join([f"{report.step:,}/{report.total_steps:,}", *shown])


def _short(score: float) -> str:
    return f"{score:.0f}" if 1000 <= abs(score) < 1e9 else f"{score:.4g}"
