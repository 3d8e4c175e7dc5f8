"""A policy's scores in a grid of scenarios, as the terminal and the report show them."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tfq.config.scenarios import Scenario, short_key
from tfq.utils.text import aligned, within

if TYPE_CHECKING:
    from tfq.evaluation.results import Evaluation


class ScenarioTable(NamedTuple):
    head: list[str]
    rows: list[list[str]]  # the worst first
    verdicts: list[str | None]  # of each row, against the rival
    common: str  # the settings that all rows share, which need no column

    @classmethod
    def of(cls, scenarios: Sequence["Evaluation"]) -> "ScenarioTable":
        ordered = worst_first(scenarios)
        first = ordered[0].settings
        varied = [key for key in first if len({repr(each.settings[key]) for each in ordered}) > 1]
        common = Scenario({key: value for key, value in first.items() if key not in varied})
        cells = [_cells(each, varied) for each in ordered]
        rows = [[text for _, text in row] for row in cells]
        return cls([title for title, _ in cells[0]], rows, [each.verdict for each in ordered], str(common))

    @property
    def tally(self) -> str:
        """Returns how many scenarios have each verdict, or nothing without a rival."""
        counts = Counter(filter(None, self.verdicts))
        return ", ".join(f"{verdict} in {count:,}" for verdict, count in counts.most_common())

    def __str__(self) -> str:
        return aligned([self.head, *self.rows]) + f"\nAll have {self.common}." * bool(self.common)


def worst_first(scenarios: Sequence["Evaluation"]) -> list["Evaluation"]:
    return sorted(scenarios, key=lambda each: each.score)


def _cells(result: "Evaluation", varied: Sequence[str]) -> list[tuple[str, str]]:
    cells = [(short_key(key), f"{result.settings[key]!s:.60}") for key in varied]
    cells += [("return", _figure(result.mean_return)), ("terminated", _share(result.terminated))]
    if result.fell_back is not None:
        cells.append(("fell back", _share(result.fell_back)))
    if result.cost_limit is not None:
        cells.append(("cost", _figure(result.mean_cost)))
    cells += [(key, _figure(value)) for key, value in result.info.items()]
    if rival := result.against:
        cells += [("rival", _figure(rival.mean_return)), ("rival terminated", _share(rival.terminated))]
        cells.append(("difference (95%)", within(result.difference or 0, result.difference_ci95)))
        cells.append(("verdict", result.verdict or ""))
    return cells


def _figure(value: float | None) -> str:
    return "none" if value is None else within(value)


def _share(share: float) -> str:
    """A single trip must not round to none."""
    return f"{100 * share:.3g}%"
