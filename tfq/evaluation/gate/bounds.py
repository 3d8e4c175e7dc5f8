"""`--require`: a bound on the mean return, on the share of episodes that terminate, or on a number from `info`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tfq.config.types import number
from tfq.evaluation.results import Evaluation
from tfq.utils.errors import UsageError

_RETURN, _TERMINATED = "return", "terminated"
_FORM = re.compile(r"\s*([^<>=\s][^<>=]*?)\s*(<=|>=)\s*(\S+?)\s*(%?)\s*")


@dataclass(frozen=True)
class Bound:
    key: str
    is_upper: bool
    limit: float

    @classmethod
    def parse(cls, text: object) -> Self:
        if not (isinstance(text, str) and (found := _FORM.fullmatch(text))):
            raise UsageError(
                f'--require takes KEY<=NUMBER or KEY>=NUMBER, such as "terminated<=0.01", not {text!r:.80}. '
                "In a shell, it needs the quotes."
            )
        key, sign, written, percent = found.groups()
        try:
            limit = number(written) / (100 if percent else 1)
        except ValueError as error:
            raise UsageError(f"In --require {text!r:.80}, the bound {error}.") from None
        if key == _TERMINATED and not 0 <= limit <= 1:
            raise UsageError(f"In --require {text!r}, {key} is a share of the episodes, from 0 to 1 or as in 5%.")
        return cls(key, sign == "<=", limit)

    @property
    def is_from_info(self) -> bool:
        return self.key not in (_RETURN, _TERMINATED)

    def figure_of(self, result: Evaluation) -> float | None:
        if self.is_from_info:
            return result.info[self.key]
        return result.mean_return if self.key == _RETURN else result.terminated

    def is_kept_by(self, result: Evaluation) -> bool:
        """A number that never came up keeps no bound."""
        figure = self.figure_of(result)
        return figure is not None and (figure <= self.limit if self.is_upper else figure >= self.limit)

    def finding(self, result: Evaluation) -> str:
        if self.key == _TERMINATED:
            return f"{result.endings.count('terminated'):,} of its {len(result.returns):,} episodes terminated"
        figure = self.figure_of(result)
        return f"None of its episodes had {self.key}" if figure is None else f"Its mean {self.key} is {figure:.6g}"

    def __str__(self) -> str:
        return f'--require "{self.key}{"<=" if self.is_upper else ">="}{self.limit:g}"'


def parse_bounds(given: str | Sequence[str]) -> list[Bound]:
    return [Bound.parse(each) for each in (given if isinstance(given, list | tuple) else [given])]
