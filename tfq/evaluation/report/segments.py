"""Who gets what, and what it gains, in each segment of a log."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.diagnostics import FEWEST_EFFECTIVE
from tfq.evaluation.ope.importance_sampling import PointEstimate
from tfq.evaluation.ope.missing_outcomes import MissingOutcomes
from tfq.evaluation.report.names import Names
from tfq.spaces.action_columns import binned
from tfq.spaces.observation_columns import Column, Segments, segments_of
from tfq.utils.statistics import Interval

_SEGMENTS, _PARTS_OF_A_RANGE = 4, 5
_MOST_INPUTS, _MOST_COMPONENTS, _MOST_OPTIONS = 6, 3, 6
_MOST_RANKED_VALUES = 2**21


class Groups(NamedTuple):
    """Decisions, sorted by one component of their action: by its commonest options, or by parts of its range."""

    name: str
    labels: list[str]
    of_row: np.ndarray
    are_ordered: bool

    def counts(self, segments: Segments) -> np.ndarray:
        """Returns `[segments, groups]`."""
        shape = len(segments.labels), len(self.labels)
        return np.bincount(segments.of_row * shape[1] + self.of_row, minlength=math.prod(shape)).reshape(shape)


def groups_of(names: Names, choices: np.ndarray) -> list[Groups]:
    actions, found = names.actions, []
    parts = binned(actions, choices, _PARTS_OF_A_RANGE).T[:_MOST_COMPONENTS]
    for component, (name, part) in enumerate(zip(names.components, parts, strict=False)):
        if component < len(actions.sizes):
            options, counts = np.unique(part, return_counts=True)
            named = np.sort(options[np.argsort(-counts, kind="stable")[:_MOST_OPTIONS]])
            labels = [names.option(component, each) for each in named] + ["any other"] * (len(named) < len(options))
            places = np.where(np.isin(part, named), named.searchsorted(part), len(named))
            found.append(Groups(name, labels, places, are_ordered=False))
        else:
            levels = actions.choices_at(np.linspace(0, 1, _PARTS_OF_A_RANGE + 1)[:, None].repeat(actions.width, 1))
            ends = [names.values(each)[component] for each in levels[1:-1]]
            labels = [f"under {ends[0]}", *map(" to ".join, pairwise(ends)), f"{ends[-1]} or more"]
            found.append(Groups(name, labels, part, are_ordered=True))
    return found


def telling_columns(log: Dataset, columns: list[Column], groups: list[Groups]) -> list[Column]:
    """Returns those whose segments differ most in their actions. `groups` have a row for each decision."""
    decisions = np.flatnonzero(log.has_action)
    numbers = sum(math.prod(leaf.shape) for leaf in log.spec.observations.leaves)
    sample = np.random.default_rng(0).permutation(len(decisions))[: max(_MOST_RANKED_VALUES // numbers, 100)]
    rows = {name: values[decisions[sample]] for name, values in log.observation.items()}
    sampled = [each._replace(of_row=each.of_row[sample]) for each in groups]
    purities = {}
    for column in columns:
        if len((segments := segments_of(column, column.values(rows), _SEGMENTS)).labels) > 1:
            counts = [each.counts(segments) for each in sampled]
            purities[column] = round(sum((np.square(each).sum(1) / each.sum(1)).sum() for each in counts), 6)
    return sorted(purities, key=purities.__getitem__, reverse=True)[:_MOST_INPUTS]


def segments_in(log: Dataset, column: Column, rows: np.ndarray) -> Segments:
    return segments_of(column, column.values(log.observation)[rows], _SEGMENTS)


class Gain(NamedTuple):
    estimate: float
    ci95: Interval


def gains_by_segment(gain: PointEstimate, missing: MissingOutcomes, segments: Segments) -> list[Gain | None]:
    """`segments` have a row for each episode. There is no figure where too few of them took the policies' actions."""
    worst, best, found = missing.worst(gain), missing.best(gain), list[Gain | None]()
    for segment in range(len(segments.labels)):
        is_inside = segments.of_row == segment
        own = gain.within(is_inside)
        interval = worst.within(is_inside).ci95[0], best.within(is_inside).ci95[1]
        found.append(Gain(own.estimate, interval) if own.worth >= FEWEST_EFFECTIVE else None)
    return found
