"""What a log says of a policy. The fields are the keys of `tfq evaluate --data --json`."""

from dataclasses import asdict, dataclass
from typing import Any

from tfq.evaluation.results import verdict_of, with_interval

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
            "estimate": with_interval(self.estimate, self.ci95),
        }
        for name, each in self.estimators.items():
            lines[f"  {name}"] = f"{with_interval(each['estimate'], each['ci95'])}, {_NAMES[name]}"
        if self.against and self.difference is not None and self.difference_ci95:
            verdict = f": {verdict_of(self.difference_ci95)}" * self.trusted
            lines["against"] = (
                f"{self.against['name']}: {with_interval(self.against['estimate'], self.against['ci95'])}"
            )
            lines["difference"] = with_interval(self.difference, self.difference_ci95) + verdict
        lines["trusted"] = "yes" if self.trusted else "no: this log cannot tell"
        return "\n".join(
            [*(f"{key:14}{text}" for key, text in lines.items()), *(f"Warning: {each}" for each in self.warnings)]
        )

    __repr__ = _text
