"""What playing episodes has found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfq.core.intervals import of_mean
from tfq.storage.env_names import played_on

BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"


def verdict_of(interval: tuple[float, float]) -> str:
    """Of a difference."""
    return BETTER if interval[0] > 0 else WORSE if interval[1] < 0 else UNCLEAR


def with_interval(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.6g}  (95% interval {interval[0]:.6g} to {interval[1]:.6g})"


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    capped: int = 0  # episodes that were stopped before they ended
    success_rate: float | None = None
    # What was played, as `evaluate` tells it.
    env: str = ""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    info: Mapping[str, float | None] = field(default_factory=dict)
    name: str = ""
    against: "Evaluation | None" = None  # a rival's, on the same episodes

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    @property
    def ci95(self) -> tuple[float, float]:
        """A percentile bootstrap interval of the mean return."""
        random, returns = np.random.default_rng(0), np.array(self.returns)
        low, high = np.percentile([random.choice(returns, len(returns)).mean() for _ in range(2000)], [2.5, 97.5])
        return float(low), float(high)

    @property
    def difference(self) -> float | None:
        return None if self.against is None else self.mean_return - self.against.mean_return

    @property
    def difference_ci95(self) -> tuple[float, float] | None:
        """Paired by episode."""
        return None if self.against is None else of_mean(np.subtract(self.returns, self.against.returns))

    def _json(self) -> dict[str, Any]:
        keys = ("mean_return", "std_return", "ci95", "mean_length", "returns", "env", "env_kwargs", "info")
        own = {key: getattr(self, key) for key in keys}
        if self.against is None:
            return own
        rival = {"name": self.against.name} | self.against._json()
        return own | {"difference": self.difference, "difference_ci95": self.difference_ci95, "against": rival}

    def _text(self) -> str:
        lines = [
            f"environment   {played_on(self.env, self.env_kwargs)}",
            f"episodes      {len(self.returns)}",
            f"mean return   {with_interval(self.mean_return, self.ci95)}",
            f"std of return {self.std_return:.6g}",
            f"mean length   {self.mean_length:.6g}",
        ]
        lines += [] if self.success_rate is None else [f"success rate  {self.success_rate:.1%}"]
        lines += self._info_lines()
        if (rival := self.against) and (interval := self.difference_ci95):
            lines += ["", f"against       {rival.name}"]
            lines += [f"mean return   {with_interval(rival.mean_return, rival.ci95)}", *rival._info_lines()]
            lines += [f"difference    {with_interval(self.difference or 0, interval)}: {verdict_of(interval)}"]
        return "\n".join(lines)

    def _info_lines(self) -> list[str]:
        return [f"{key:13} {'none' if value is None else f'{value:.6g}'}" for key, value in self.info.items()]

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For a notebook."""
        printer.text(self._text())
