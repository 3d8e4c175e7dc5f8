"""A linear law with a few terms for each component of the action, clipped to the action's bounds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfq.evaluation.report.names import Names
from tfq.evaluation.report.surrogate.base import Examples
from tfq.spaces.actions import ActionSpec
from tfq.spaces.observation_columns import Column
from tfq.spaces.observations import Observation

_MOST_TERMS, _ROUNDS = 6, 12
_RIDGE = 1e-6
_DIGITS = 4


class Formula(NamedTuple):
    """It gives one component of the action, in the environment's units."""

    offset: float
    terms: list[tuple[float, Column]]

    def __str__(self) -> str:
        terms = (f"{'-' if weight < 0 else '+'} {abs(weight):g} * {column.title}" for weight, column in self.terms)
        return " ".join([f"{self.offset:z.10g}", *terms])


class _Range(NamedTuple):
    low: float
    high: float
    is_whole: bool


@dataclass(frozen=True)
class LinearLaw:
    actions: ActionSpec
    formulas: tuple[Formula, ...]
    ranges: list[_Range]

    kind = "linear law"

    @property
    def size(self) -> int:
        return sum(len(formula.terms) for formula in self.formulas)

    def choices(self, rows: Observation) -> np.ndarray:
        amounts = np.zeros((len(next(iter(rows.values()))), len(self.formulas)))
        for place, (formula, (low, high, is_whole)) in enumerate(zip(self.formulas, self.ranges, strict=True)):
            # A value that was never missing in the examples may be so now.
            terms = sum(weight * np.nan_to_num(column.values(rows)) for weight, column in formula.terms)
            amount = np.clip(formula.offset + terms, low, high)
            amounts[:, place] = np.round(amount) if is_whole else amount
        return self.actions.to_choice(amounts).astype(self.actions.choice_dtype)

    def lines(self, names: Names) -> Iterator[str]:
        for place, (formula, (low, high, is_whole)) in enumerate(zip(self.formulas, self.ranges, strict=True)):
            name = names.components[place]
            if self.actions.sizes[place : place + 1] == (2,):
                below, above = (f"    {name} = {names.option(place, index)}" for index in (0, 1))
                yield from (f"if {formula._replace(offset=formula.offset - low - 0.5)} > 0:", above, "else:", below)
            else:
                steps = ["rounded"] * is_whole + [f"kept within {low:g} to {high:g}"] * (high - low < 1e30)
                yield ", ".join([f"{name} = {formula}", *steps])


def linear_laws(examples: Examples) -> Iterator[LinearLaw]:
    """Yields the law with one term for each component, then with two, and so on. Categories have no order to follow."""
    actions = examples.actions
    is_varied = examples.values.max(1) > examples.values.min(1)  # False where a value is missing
    places = [each for each in np.flatnonzero(is_varied) if examples.columns[each].is_amount]
    if actions.categories_by_output or not places:
        return
    columns, ranges = [examples.columns[each] for each in places], _ranges(actions)
    amounts = actions.to_env(examples.choices, np).reshape(-1, actions.width).astype(float)
    fits = (_formulas(columns, examples.values[places].T, *each) for each in zip(amounts.T, ranges, strict=True))
    for formulas in zip(*fits, strict=True):
        yield LinearLaw(actions, formulas, ranges)


def _ranges(actions: ActionSpec) -> list[_Range]:
    ranges = []
    if picks := actions.discrete:
        ranges += [_Range(start, start + size - 1, True) for start, size in zip(picks.starts, picks.sizes, strict=True)]
    if box := actions.box:
        ranges += [_Range(*ends, is_whole) for ends, is_whole in zip(box.limits, box.is_whole.tolist(), strict=True)]
    return ranges


def _formulas(columns: list[Column], values: np.ndarray, amounts: np.ndarray, bounds: _Range) -> Iterator[Formula]:
    """Forward selection: each formula has the terms of the last, and the one that explains most of its error."""
    means, spreads = values.mean(0), values.std(0)
    inputs = np.column_stack([np.ones(len(values)), (values - means) / spreads])
    # The offset may have to cancel a term such as 3 times 330 K, so the action's spread sets its digits.
    decimals = _DIGITS - math.ceil(math.log10(np.ptp(amounts) or 1))
    chosen, counts = [0], np.ones(len(values), bool)
    for _ in range(min(_MOST_TERMS, len(columns))):
        basis = np.linalg.qr(inputs[counts][:, chosen])[0]
        new = inputs[counts] - basis @ (basis.T @ inputs[counts])
        gains = (amounts[counts] @ new) ** 2 / (np.square(new).sum(0) + _RIDGE * len(new))
        gains[chosen] = -math.inf
        chosen.append(int(gains.argmax()))
        fitted, counts = _clipped_fit(inputs[:, chosen], amounts, bounds)
        places = np.array(chosen[1:]) - 1
        weights = [float(f"{each:.{_DIGITS}g}") for each in fitted[1:] / spreads[places]]
        offset = round(float(fitted[0] - means[places] @ weights), decimals)
        yield Formula(
            offset, [(weight, columns[place]) for weight, place in zip(weights, places, strict=True) if weight]
        )


def _clipped_fit(inputs: np.ndarray, amounts: np.ndarray, bounds: _Range) -> tuple[np.ndarray, np.ndarray]:
    """Least squares, in which an action at a bound is met by anything beyond it. Returns the rows that count too.

    With two options, every action is at a bound, and this is a support vector machine with a squared hinge.
    """
    counts, reach = np.ones(len(amounts), bool), 1e-4 * np.ptp(amounts)
    for _ in range(_ROUNDS):
        own, centre = inputs[counts], amounts[counts].mean()
        weights = np.linalg.solve(
            own.T @ own + _RIDGE * len(inputs) * np.eye(inputs.shape[1]), own.T @ (amounts[counts] - centre)
        )
        weights[0] += centre
        fitted = inputs @ weights
        is_met = (amounts <= bounds.low + reach) & (fitted < bounds.low)
        is_met |= (amounts >= bounds.high - reach) & (fitted > bounds.high)
        if (counts == ~is_met).all() or (~is_met).sum() <= inputs.shape[1]:
            break
        counts = ~is_met
    return weights, counts
