"""The reward of each option in each row: several cross-fitted models, stacked (Breiman 1996)."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tfq.regression.features import Inputs, kernel_features, ramps, ranks
from tfq.regression.options import Options
from tfq.regression.ridge import (
    Predictions,
    non_negative_weights,
    ridge,
    ridge_across_options,
    ridge_by_option,
    shrunk_means,
)

_MOST_FEATURES, _MOST_LINEAR_FEATURES, _MOST_PRODUCTS = 1000, 2000, 600
# Rows times the square of the features, and options times their cube, for one model.
_MOST_WORK, _MOST_DECOMPOSING = 1e10, 3e10
_MOST_NUMBERS = 50_000_000
_MOST_RAMPS, _MOST_RELEVANT, _FOLDS = 12, 40, 4
# Among more inputs than this, a network finds mostly noise.
_MOST_UNSCREENED = 200
# A model may be scaled up a little, since its penalty has shrunk it.
_LARGEST_WEIGHT = 1.5


class Decisions(NamedTuple):
    """The first rows of `inputs` are learned from. Each has the place of its option, and a standardised reward."""

    inputs: Inputs
    options: Options
    places: np.ndarray
    rewards: np.ndarray

    def taken(self, values: np.ndarray) -> np.ndarray:
        """Picks from `[rows, options]` the value of each row's own option."""
        return np.asarray(values[np.arange(len(self.places)), self.places])


DeepModel = Callable[[np.ndarray, Decisions], Predictions]
"""Fits the rewards to the numbers that it is given."""


def fit_rewards(decisions: Decisions, deep: DeepModel | None, random: np.random.Generator) -> Predictions:
    """Each model gets the weight that its predictions earn on rows that it has not seen. On noise, that is none."""
    stacked = _stacked(decisions, list(_models(decisions, deep, random)))
    for codes in decisions.inputs.codes:
        for places, count in ((np.zeros_like(decisions.places), 1), (decisions.places, len(decisions.options))):
            if (codes.max() + 1) * count <= _MOST_NUMBERS:
                residuals = decisions.rewards - decisions.taken(stacked.crossed)
                stacked = _sum(stacked, shrunk_means(codes, places, residuals, count))
    return stacked


def feature_budget(decisions: Decisions) -> int:
    rows = len(decisions.inputs.numbers)
    affordable = (_MOST_WORK / rows) ** 0.5, (_MOST_DECOMPOSING / len(decisions.options)) ** (1 / 3)
    return int(min(_MOST_FEATURES, _MOST_NUMBERS / rows, *affordable))


def _models(decisions: Decisions, deep: DeepModel | None, random: np.random.Generator) -> Iterator[Predictions]:
    numbers, budget, options = decisions.inputs.numbers, feature_budget(decisions), decisions.options
    width = numbers.shape[1]
    yield (means := _by_option(np.zeros((len(numbers), 1), np.float32), decisions, None))
    if width <= _MOST_LINEAR_FEATURES:
        yield _by_option(numbers, decisions, means)
    relevance = _relevance(decisions, means)
    relevant = np.argsort(-relevance, kind="stable")[: min(np.count_nonzero(relevance), _MOST_RELEVANT)]
    few = numbers[:, relevant] if len(relevant) and width > budget // 4 else numbers
    if 2 * few.shape[1] <= budget:
        yield _by_option(ramps(few, min(budget // few.shape[1], _MOST_RAMPS)), decisions, means)
    views = [numbers] + ([ranks(numbers[:, relevant]) * relevance[relevant]] if len(relevant) else [])
    for view in views:
        smooth = kernel_features(view, budget, random)
        yield _by_option(smooth, decisions, means)
        if options.are_related:
            yield _across_options(smooth, decisions, means, random)
    if deep:
        yield deep(numbers[:, relevant] if len(relevant) and width > _MOST_UNSCREENED else numbers, decisions)


def _shared(features: np.ndarray, decisions: Decisions, means: Predictions | None) -> Predictions:
    """Fits what a row earns whatever is done, which all options learn together."""
    if means is None:
        return Predictions(np.zeros((len(features), 1), np.float32), np.zeros((len(decisions.places), 1), np.float32))
    return ridge(features, (decisions.rewards - decisions.taken(means.fitted))[:, None])


def _by_option(features: np.ndarray, decisions: Decisions, means: Predictions | None) -> Predictions:
    shared = _shared(features, decisions, means)
    rest = decisions.rewards - shared.crossed[:, 0]
    return _sum(shared, ridge_by_option(features, decisions.places, rest, len(decisions.options)))


def _across_options(
    smooth: np.ndarray, decisions: Decisions, means: Predictions, random: np.random.Generator
) -> Predictions:
    shared, of_options = _shared(smooth, decisions, means), decisions.options.features
    size = min(_MOST_PRODUCTS, feature_budget(decisions)) // of_options.shape[1]
    rest, folds = decisions.rewards - shared.crossed[:, 0], random.permutation(len(decisions.places)) % _FOLDS
    return _sum(shared, ridge_across_options(smooth[:, :size], of_options, decisions.places, rest, folds))


def _sum(one: Predictions, other: Predictions) -> Predictions:
    return Predictions(one.fitted + other.fitted, one.crossed + other.crossed)


def _relevance(decisions: Decisions, means: Predictions) -> np.ndarray:
    """Scores each input by how it and its size go with some option's reward, or with 0 if luck could explain that.

    The bar is so high that noise passes it in few logs, so the choice hardly flatters the cross-fitted values.
    """
    places, groups = decisions.places, decisions.options.groups()
    residuals = (decisions.rewards - decisions.taken(means.fitted)).astype(np.float32)
    numbers, strongest = decisions.inputs.numbers[: len(places)], np.zeros(decisions.inputs.numbers.shape[1])
    for group in np.unique(groups[places]):
        own, signal = numbers[groups[places] == group], residuals[groups[places] == group]
        for shape in (own, np.abs(own)):
            centred = shape - shape.mean(0)
            squares = np.square(centred)
            variance = np.maximum(np.square(signal) @ squares, signal.var() * squares.sum(0))
            strongest = np.maximum(strongest, np.abs(signal @ centred) / np.sqrt(variance + 1e-9))
    bar = math.sqrt(2 * math.log(40 * len(strongest) * (groups.max() + 1)))
    return np.where(strongest > bar, np.sqrt(strongest), 0).astype(np.float32)


def _stacked(decisions: Decisions, models: list[Predictions]) -> Predictions:
    """A model that knows what a row earns may still be wrong on who needs what, so each part has its own weight."""
    shares = (np.bincount(decisions.places, minlength=len(decisions.options)) / len(decisions.places)).astype("f4")

    def parts(values: np.ndarray) -> list[np.ndarray]:
        level = (values @ shares)[:, None]
        by_option = np.broadcast_to((values - level).mean(0), values.shape)
        return [np.broadcast_to(level, values.shape), by_option, values - level - by_option]

    columns = np.stack([decisions.taken(part) for each in models for part in parts(each.crossed)], 1, dtype=float)
    weights = non_negative_weights(columns, decisions.rewards).clip(0, _LARGEST_WEIGHT).reshape(len(models), -1)

    def mixed(each_model: tuple[np.ndarray, ...]) -> np.ndarray:
        total = np.zeros_like(each_model[0])
        for values, own in zip(each_model, weights.tolist(), strict=True):
            total += sum(weight * part for weight, part in zip(own, parts(values), strict=True))
        return total

    return Predictions(*map(mixed, zip(*models, strict=True)))
