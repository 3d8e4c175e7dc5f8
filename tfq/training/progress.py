"""Progress: bars in a terminal or in a notebook's cell, and plain lines on stderr anywhere else."""

import html
import math
import sys
import time
from collections import deque
from datetime import timedelta
from importlib import import_module
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Column

from tfq.training.results import HELD_OUT_ERROR, HELD_OUT_GAIN, MEAN_REWARD, Report

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_FRAMES = 0.25


def is_interactive() -> bool:
    return _is_notebook() or _is_terminal()


def _is_terminal() -> bool:
    return bool(sys.stderr) and sys.stderr.isatty()


def _is_notebook() -> bool:
    """IPython in a terminal has no kernel."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _Cell:
    """One output of a notebook's cell, which is replaced in place. It needs no widgets."""

    def __init__(self) -> None:
        self.bars: dict[str, tuple[Report, str]] = {}
        self._output: Any = None
        self._drawn_at = -math.inf

    def draw(self, at_once: bool = False) -> None:
        is_due = at_once or time.monotonic() > self._drawn_at + _SECONDS_BETWEEN_FRAMES
        if not (is_due and (self.bars or self._output)):
            return
        rows = [
            f'<div><progress value="{report.step}" max="{report.total_steps}"></progress> {html.escape(text)}</div>'
            for report, text in self.bars.values()
        ]
        content = {"text/html": "".join(rows), "text/plain": "\n".join(text for _, text in self.bars.values())}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = import_module("IPython.display").display(content, raw=True, display_id=True)
        self._drawn_at = time.monotonic()


class _Run:
    def __init__(self, name: str) -> None:
        self._name = name
        self._latest: dict[str, float] = {}
        self._recent: deque[Report] = deque(maxlen=20)
        self.printed_at, self.unprinted = time.monotonic(), ""
        self._has_learned = False
        self.bar: TaskID | None = None

    def describe(self, report: Report) -> str:
        latest, recent = self._latest, self._recent
        latest |= report.scalars
        # Up to the first report of an update, the time has gone to compiling.
        if not self._has_learned and "train/learning_rate" in report.scalars:
            self._has_learned = True
            recent.clear()
        recent.append(report)
        steps, seconds = report.step - recent[0].step, report.seconds - recent[0].seconds
        speed = steps / seconds if steps > 0 < seconds else None
        scores = {"return": "rollout/ep_rew_mean", "eval": MEAN_REWARD, "held-out error": HELD_OUT_ERROR}
        scores["gain"] = HELD_OUT_GAIN
        shown = [f"{name} {_short(latest[tag])}" for name, tag in scores.items() if tag in latest]
        if speed:
            left = timedelta(seconds=round(max(0, report.total_steps - report.step) / speed))
            shown += [f"{speed:,.0f} steps/s", f"{left} left"]
        return "  ".join([self._name, f"{report.step:,}/{report.total_steps:,}", *shown]).lstrip()


class ProgressDisplay:
    """A line for each run that is going on. A lone run has no name."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._cell = _Cell() if _is_notebook() else None
        columns = BarColumn(None, table_column=Column(ratio=1)), TextColumn("{task.description}", markup=False)
        self._bars = (
            Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4, expand=True)
            if _is_terminal() and not self._cell
            else None
        )

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()
        if self._cell:
            self._cell.draw(at_once=True)
        for run in self._runs.values():
            self._print(run)

    def show(self, report: Report, name: str = "") -> None:
        run = self._runs.get(name) or self._runs.setdefault(name, _Run(name))
        text = run.describe(report)
        if self._cell:
            self._cell.bars[name] = report, text
            self._cell.draw()
            return
        if self._bars:
            run.bar = self._bars.add_task(text) if run.bar is None else run.bar
            self._bars.update(run.bar, completed=report.step, total=report.total_steps, description=text)
            return
        run.unprinted = text
        if time.monotonic() - run.printed_at > _SECONDS_BETWEEN_LINES:
            self._print(run)

    def remove(self, name: str) -> None:
        run = self._runs.pop(name, None)
        if self._cell:
            self._cell.bars.pop(name, None)
        if self._bars and run and run.bar is not None:
            self._bars.remove_task(run.bar)

    def _print(self, run: _Run) -> None:
        if run.unprinted:
            print(run.unprinted, file=sys.stderr, flush=True)
        run.printed_at, run.unprinted = time.monotonic(), ""


def _short(score: float) -> str:
    return f"{score:.0f}" if 1000 <= abs(score) < 1e9 else f"{score:.4g}"
