"""What the gate asks for, however the evidence is found."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfq.config.settings import Budget
from tfq.evaluation.gate.bounds import Bound
from tfq.evaluation.results import with_interval
from tfq.policies.export_folder import versions
from tfq.utils.errors import RunError
from tfq.utils.statistics import Interval

log = logging.getLogger(__name__)

FLOAT_MODEL = "the float model"
# Of the return. The same policy in another format differs by its rounding.
_ROUNDING = 1e-5


def refusal(reason: str, details: str = "") -> RunError:
    return RunError(f"{reason}. Nothing was published.{details}")


def not_compared(incumbent: object, cause: object, remedy: str) -> RunError:
    """What cannot be judged may well be better, so it stays."""
    return refusal(
        f"It cannot be compared with {incumbent}, the version that it replaces",
        f"\n  {cause}\n{remedy} To publish without that comparison, export to another folder, or without "
        "--min-return, --beat and --require.",
    )


def format_estimate(value: float, interval: Interval) -> str:
    return " ".join(with_interval(value, interval).split())


@dataclass(frozen=True)
class Requirements:
    base: Path  # the folder of versions
    min_return: float | None
    beat: Any
    budget: Budget | None = None
    bounds: Sequence[Bound] = ()

    @property
    def judges_return(self) -> bool:
        """Then the policy must also hold its own against the version that it replaces and the best constant action."""
        return self.min_return is not None or self.beat is not None or bool(self.bounds)

    @property
    def incumbent(self) -> Path | None:
        """The version that would be replaced, unless `beat` names it already."""
        newest = max(versions(self.base).items(), default=(0, None))[1]
        named = Path(self.beat).resolve() if isinstance(self.beat, str | Path) else None
        return None if newest is None or named in (self.base.resolve(), newest.resolve()) else newest

    def require_return(self, score: float, sentence: str) -> None:
        if self.min_return is not None and not score >= self.min_return:
            raise refusal(f"{sentence}, below --min-return {self.min_return:g}")
        log.info(f"{sentence}.")


def require_gain(rival: str, difference: float, interval: Interval) -> None:
    sentence = f"Its difference from {rival} is {format_estimate(difference, interval)}"
    if not interval[0] > 0:
        raise refusal(f"{sentence}, which does not lie above 0")
    log.info(f"{sentence}.")


def require_no_loss(rival: str, difference: float, interval: Interval, size: float, details: str = "") -> None:
    """`size` is that of a return."""
    sentence = f"Its difference from {rival} is {format_estimate(difference, interval)}"
    if interval[1] < -_ROUNDING * abs(size):
        raise refusal(f"{sentence}, so it is clearly worse", details)
    log.info(f"{sentence}.")
