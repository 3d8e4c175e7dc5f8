"""From a log's observations to the features of a linear model."""

import math
from typing import NamedTuple, Self

import numpy as np

from tfq.spaces.days import DAYS_IN
from tfq.spaces.observations import Leaf, Observation, ObservationSpec

MOST_INPUTS = 20_000
# A category with more values gets a column for each of its commonest alone.
_MOST_INDICATORS = 64
_LARGEST_DEVIATION = 5
_SAMPLE = 4096


def count_inputs(spec: ObservationSpec) -> int:
    """Returns about how many numbers `Inputs` makes of one observation."""
    return sum(
        sum(min(size, _MOST_INDICATORS) for size in leaf.sizes) * leaf.frames or math.prod(leaf.shape)
        for leaf in spec.seen
    )


class Inputs(NamedTuple):
    """Observations as `numbers`, `[N, width]` with deviations near 1, and the `codes` of each large category."""

    numbers: np.ndarray
    codes: list[np.ndarray]

    @classmethod
    def of(cls, spec: ObservationSpec, observation: Observation) -> Self:
        count = len(next(iter(observation.values())))
        columns, codes = [np.zeros((count, 0), np.float32)], []
        for leaf in spec.seen:
            values = observation[leaf.name].reshape(count, -1)
            if leaf.kind != "discrete":
                columns += _standardised(values) + [_place_in(period, values) for period in leaf.periods]
                continue
            for column in values.T:
                _, code, counts = np.unique(column, return_inverse=True, return_counts=True)
                commonest = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
                columns.append((code[:, None] == commonest).astype(np.float32))
                codes += [code] * (len(counts) > _MOST_INDICATORS)
            if _may_be_ordered(leaf):
                columns += _standardised(values)
        numbers = np.hstack(columns)
        return cls(numbers if numbers.shape[1] else np.zeros((count, 1), np.float32), codes)


def _place_in(period: str, days: np.ndarray) -> np.ndarray:
    if period == "week":
        return np.hstack([np.floor(days) % 7 == weekday for weekday in range(7)], dtype=np.float32)
    angle = 2 * np.pi / DAYS_IN[period] * days.astype(float)
    return np.nan_to_num(np.hstack([np.sin(angle), np.cos(angle)], dtype=np.float32))


def _may_be_ordered(leaf: Leaf) -> bool:
    return not leaf.categories and max(leaf.sizes) > 2


def _standardised(values: np.ndarray) -> list[np.ndarray]:
    """Returns the numbers, with a missing one at the centre, and a flag for each column that has missing ones."""
    is_missing = np.isnan(values)
    seen = np.ma.masked_invalid(values[:: 1 + len(values) // _SAMPLE].astype(float))
    centre = np.ma.median(seen, 0).filled(0)
    numbers = np.where(is_missing, 0, values - centre).astype(np.float32)
    # A long tail must not squeeze all other values together. A rare flag keeps its whole range.
    spread, typical = numbers.std(0, dtype=float), np.abs(numbers).mean(0, dtype=float)
    scale = np.where(np.mean(numbers != 0, 0) > 0.1, np.minimum(spread, 2 * typical), 2 * spread)
    numbers /= np.where(scale > 0, scale, np.inf).astype(np.float32)
    bent = np.arcsinh(numbers / _LARGEST_DEVIATION * 2) * (_LARGEST_DEVIATION / 2)
    return [bent.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION), is_missing[:, is_missing.any(0)].astype(np.float32)]


def ramps(numbers: np.ndarray, each: int) -> np.ndarray:
    """Returns for each column up to `each` ramps between its quantiles, whose sums are any broken line."""
    columns = [np.zeros((len(numbers), 1), np.float32)]
    for column in numbers.T:
        seen = column[:: 1 + len(column) // _SAMPLE]
        # A column that is mostly one value gets its knots among the others.
        knots = np.unique(np.quantile(np.unique(seen), np.linspace(0, 1, each + 1), method="nearest"))
        columns.append(((column[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1))
    return np.hstack(columns)


def ranks(numbers: np.ndarray) -> np.ndarray:
    """Returns each number's place in its column, from 0 to 1, which no long tail can squeeze."""
    seen = np.sort(numbers[:: 1 + len(numbers) // _SAMPLE], 0).T
    places = [
        own.searchsorted(each) + own.searchsorted(each, "right") for own, each in zip(seen, numbers.T, strict=True)
    ]
    return np.asarray(np.stack(places, 1) / (2 * seen.shape[1]), np.float32)


def kernel_features(numbers: np.ndarray, count: int, random: np.random.Generator, reach: float = 1.0) -> np.ndarray:
    """Returns up to `count` features whose products approximate a Matérn kernel, with the smoothest first.

    It is Nyström's method (Williams and Seeger 2001). `reach` is the kernel's length, in typical distances of rows.
    """
    drawn = numbers[random.permutation(len(numbers))[:_SAMPLE]]
    centres = random.permutation(np.unique(drawn, axis=0))[:count].astype(float)
    between = _distances(centres, centres)
    length = reach * (float(np.sqrt(np.square(between).mean())) or 1.0)
    strengths, directions = np.linalg.eigh(_matern(between / length))
    is_kept = strengths > 1e-7 * strengths[-1]
    whitening = (directions[:, is_kept] / np.sqrt(strengths[is_kept]))[:, ::-1].astype(np.float32)
    centres, features = centres.astype(np.float32), np.empty((len(numbers), whitening.shape[1]), np.float32)
    for start in range(0, len(numbers), _SAMPLE):
        piece = slice(start, start + _SAMPLE)
        features[piece] = _matern(_distances(numbers[piece], centres) / length) @ whitening
    return features


def _distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = np.square(rows).sum(1)[:, None] + np.square(centres).sum(1) - 2 * rows @ centres.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _matern(distance: np.ndarray) -> np.ndarray:
    scaled = math.sqrt(3) * distance
    return np.asarray((1 + scaled) * np.exp(-scaled))
