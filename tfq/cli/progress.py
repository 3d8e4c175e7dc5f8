"""Progress on stderr: bars in a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Column

from tfq.training.report import Report

_SECONDS_BETWEEN_LINES = 5


class _Run:
    def __init__(self, name: str) -> None:
        self._name = name
        self._latest: dict[str, float] = {}
        self._recent: deque[Report] = deque(maxlen=20)
        self.printed_at, self.unprinted = time.monotonic(), ""
        self.bar: TaskID | None = None

    def describe(self, report: Report) -> str:
        latest, recent = self._latest, self._recent
        latest |= report.scalars
        recent.append(report)
        steps, seconds = report.step - recent[0].step, report.seconds - recent[0].seconds
        speed = steps / seconds if steps > 0 < seconds else latest.get("time/fps")
        scores = {"return": "rollout/ep_rew_mean", "eval": "eval/mean_reward"}
        shown = [f"{name} {_short(latest[tag])}" for name, tag in scores.items() if tag in latest]
        if speed:
            left = timedelta(seconds=round(max(0, report.total_steps - report.step) / speed))
            shown += [f"{speed:,.0f} steps/s", f"{left} left"]
        return "  ".join([self._name, f"{report.step:,}/{report.total_steps:,}", *shown]).lstrip()


class Display:
    """A line for each run that is going on. A lone run has no name."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        columns = BarColumn(None, table_column=Column(ratio=1)), TextColumn("{task.description}", markup=False)
        self._bars = (
            Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4, expand=True)
            if sys.stderr.isatty()
            else None
        )

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()
        for run in self._runs.values():
            self._print(run)

    def show(self, report: Report, name: str = "") -> None:
        run = self._runs.get(name) or self._runs.setdefault(name, _Run(name))
        text = run.describe(report)
        if self._bars:
            run.bar = self._bars.add_task(text) if run.bar is None else run.bar
            self._bars.update(run.bar, completed=report.step, total=report.total_steps, description=text)
            return
        run.unprinted = text
        if time.monotonic() - run.printed_at > _SECONDS_BETWEEN_LINES:
            self._print(run)

    def remove(self, name: str) -> None:
        run = self._runs.pop(name, None)
        if self._bars and run and run.bar is not None:
            self._bars.remove_task(run.bar)

    def _print(self, run: _Run) -> None:
        if run.unprinted:
            print(run.unprinted, file=sys.stderr, flush=True)
        run.printed_at, run.unprinted = time.monotonic(), ""


def _short(score: float) -> str:
    return f"{score:.0f}" if 1000 <= abs(score) < 1e9 else f"{score:.4g}"
