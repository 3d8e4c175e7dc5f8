"""What a log says of a policy. The fields are the keys of `tfq evaluate --data --json`."""

from dataclasses import asdict, dataclass
from typing import Any

from tfq.core.intervals import Interval
from tfq.evaluation.results import CANNOT_TELL, verdict_of, with_interval

_NAMES = {"fqe": "fitted Q evaluation", "wis": "importance sampling", "dr": "doubly robust"}


@dataclass(frozen=True, repr=False)
class Estimate:
    estimate: float
    ci95: tuple[float, float]
    logged_return: float
    episodes: int
    effective_episodes: float | None
    trusted: bool
    warnings: list[str]
    estimators: dict[str, dict[str, Any]]
    constant: dict[str, Any]  # the best single action, and the policy's difference from it
    # From a rival, and then `trusted` speaks for both.
    against: dict[str, Any] | None = None
    difference: float | None = None
    difference_ci95: tuple[float, float] | None = None

    def _json(self) -> dict[str, Any]:
        unasked = () if self.against else ("against", "difference", "difference_ci95")
        return {key: value for key, value in asdict(self).items() if key not in unasked}

    def _text(self) -> str:
        worth = "" if self.effective_episodes is None else f", worth {self.effective_episodes:,.1f} of the policy's"
        lines = {
            "episodes": f"{self.episodes:,}{worth}",
            "logged return": f"{self.logged_return:.6g}",
            "estimate": _figure(self.estimate, self.ci95, self.trusted),
        }
        for name, each in self.estimators.items():
            said = with_interval(each["estimate"], each["ci95"]) if self.trusted else f"guesses {each['estimate']:.6g}"
            lines[f"  {name}"] = f"{said}, {_NAMES[name]}"
        constant, is_told = self.constant, self.constant["trusted"]
        lines["constant"] = (
            f"always {constant['action']!r:.80}: {_figure(constant['estimate'], constant['ci95'], is_told)}"
        )
        lines["  difference"] = _difference(constant["difference"], constant["difference_ci95"], is_told)
        if (rival := self.against) and self.difference is not None and self.difference_ci95:
            lines["against"] = f"{rival['name']}: {_figure(rival['estimate'], rival['ci95'], self.trusted)}"
            lines["difference"] = _difference(self.difference, self.difference_ci95, self.trusted)
        lines["trusted"] = "yes" if self.trusted else "no: this log cannot tell"
        return "\n".join(
            [*(f"{key:14}{text}" for key, text in lines.items()), *(f"Warning: {each}" for each in self.warnings)]
        )

    __repr__ = _text


def _figure(value: float, interval: Interval, is_trusted: bool) -> str:
    if is_trusted:
        return with_interval(value, interval)
    return f"{CANNOT_TELL}  (it may be from {interval[0]:.6g} to {interval[1]:.6g})"


def _difference(value: float, interval: Interval, is_trusted: bool) -> str:
    return _figure(value, interval, is_trusted) + f": {verdict_of(interval)}" * is_trusted
