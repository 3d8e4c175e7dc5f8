"""Ridge regression whose penalty is chosen by exact leave-one-out errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# In units of a row's mean square. The last leaves the mean alone.
PENALTIES = np.append(np.logspace(-3.5, 5, 18), 1e12)


class Predictions(NamedTuple):
    """Holds a model's values for all rows, and for the rows that it was fitted to, those of a fit without that row."""

    fitted: np.ndarray
    crossed: np.ndarray


class RidgePath:
    """Fits `targets`, `[rows, outputs]`, with an intercept, for all of `PENALTIES` at once."""

    def __init__(self, features: np.ndarray, targets: np.ndarray, unit: float) -> None:
        self._centre, self._mean = features.mean(0), targets.mean(0)
        centred = features - self._centre
        self._targets = (targets - self._mean).astype(np.float32)
        is_wide = centred.shape[1] > len(centred)
        strengths, vectors = np.linalg.eigh((centred @ centred.T if is_wide else centred.T @ centred).astype(float))
        is_kept = strengths > 1e-7 * strengths[-1]
        strengths, vectors = strengths[is_kept].astype(np.float32), vectors[:, is_kept].astype(np.float32)
        self._directions = centred.T @ (vectors / np.sqrt(strengths)) if is_wide else vectors
        self._scores = vectors * np.sqrt(strengths) if is_wide else centred @ vectors
        self._gains = (1 / (strengths[:, None] + unit * PENALTIES)).astype(np.float32)
        self._moments = self._scores.T @ self._targets
        self._freedom = np.maximum(1 - 1 / len(centred) - np.square(self._scores) @ self._gains, 1e-4)

    def errors(self) -> np.ndarray:
        """Returns the sum of the squared leave-one-out residuals, for each penalty."""
        return np.sum(
            [
                np.square((target[:, None] - self._scores @ (self._gains * moments[:, None])) / self._freedom).sum(0)
                for target, moments in zip(self._targets.T, self._moments.T, strict=True)
            ],
            0,
        )

    def at(self, penalty: int) -> "Ridge":
        weights = self._gains[:, penalty, None] * self._moments
        residuals = (self._targets - self._scores @ weights) / self._freedom[:, penalty, None]
        slopes = self._directions @ weights
        return Ridge(slopes, self._mean - self._centre @ slopes, self._targets + self._mean - residuals)


class Ridge(NamedTuple):
    slopes: np.ndarray
    intercept: np.ndarray
    left_out: np.ndarray  # for each row that it was fitted to


def unit_of(features: np.ndarray) -> float:
    return float(features[:: 1 + len(features) // 4096].var(0).sum()) or 1.0


def ridge(features: np.ndarray, targets: np.ndarray) -> Predictions:
    """Fits `targets`, `[rows, outputs]`, to the first rows of `features`."""
    path = RidgePath(features[: len(targets)], targets, unit_of(features))
    fit = path.at(int(path.errors().argmin()))
    return Predictions(features @ fit.slopes + fit.intercept, fit.left_out)


def ridge_by_option(features: np.ndarray, places: np.ndarray, targets: np.ndarray, options: int) -> Predictions:
    """Fits each option to the rows that took it, with one penalty for all. Only that fit has seen a row."""
    unit = unit_of(features)
    groups: Sequence[np.ndarray] = np.split(places.argsort(kind="stable"), np.bincount(places).cumsum()[:-1])
    paths = {
        option: RidgePath(features[rows], targets[rows, None], unit)
        for option, rows in enumerate(groups)
        if len(rows) > 1
    }
    penalty = int(np.argmin(sum(path.errors() for path in paths.values())))
    slopes, intercepts = np.zeros((features.shape[1], options), np.float32), np.zeros(options, np.float32)
    left_out = np.zeros(len(places), np.float32)
    for option, path in paths.items():
        fit = path.at(penalty)
        slopes[:, option], intercepts[option] = fit.slopes[:, 0], fit.intercept[0]
        left_out[groups[option]] = fit.left_out[:, 0]
    fitted = features @ slopes + intercepts
    crossed = fitted[: len(places)].copy()
    crossed[np.arange(len(places)), places] = left_out
    return Predictions(fitted, crossed)


def products(of_rows: np.ndarray, of_actions: np.ndarray) -> np.ndarray:
    """Returns each feature of a row times each feature of its action."""
    return (of_rows[:, :, None] * of_actions[:, None]).reshape(len(of_rows), -1)


def ridge_across_options(
    features: np.ndarray, of_options: np.ndarray, places: np.ndarray, targets: np.ndarray, folds: np.ndarray
) -> Predictions:
    """Fits one model to products of features, so that options which are alike learn from each other's rows."""
    features = np.hstack([np.ones((len(features), 1), np.float32), features / unit_of(features) ** 0.5])
    by_fold = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    grams, moments = [], []
    for rows in by_fold:
        design = products(features[rows], of_options[places[rows]])
        grams.append((design.T @ design).astype(float))
        moments.append((targets[rows].astype(np.float32) @ design).astype(float))
    gram, moment = np.sum(grams, 0), np.sum(moments, 0)
    paths, errors = [], np.zeros(len(PENALTIES))
    for own_gram, own_moment in zip(grams, moments, strict=True):
        strengths, vectors = np.linalg.eigh(gram - own_gram)
        paths.append(path := vectors @ (((moment - own_moment) @ vectors)[:, None] / (strengths[:, None] + PENALTIES)))
        errors += (path * (own_gram @ path)).sum(0) - 2 * own_moment @ path
    weights = np.stack([path[:, errors.argmin()].reshape(features.shape[1], -1) @ of_options.T for path in paths])
    crossed = np.zeros((len(places), len(of_options)), np.float32)
    for rows, own in zip(by_fold, weights, strict=True):
        crossed[rows] = features[rows] @ own
    return Predictions(features @ weights.mean(0).astype(np.float32), crossed)


def shrunk_means(codes: np.ndarray, places: np.ndarray, targets: np.ndarray, options: int) -> Predictions:
    """Fits a mean to each value of a category with each option, which is ridge regression on their indicators."""
    cells, size = codes[: len(places)] * options + places, (codes.max() + 1) * options
    sums, counts = np.bincount(cells, targets, size), np.bincount(cells, minlength=size)

    def left_out(penalty: float) -> np.ndarray:
        return np.asarray((sums[cells] - targets) / (counts[cells] - 1 + penalty))

    penalty = min(PENALTIES[4:], key=lambda each: np.square(targets - left_out(each)).sum())
    fitted = (sums / (counts + penalty)).astype(np.float32).reshape(-1, options)[codes]
    crossed = fitted[: len(places)].copy()
    crossed[np.arange(len(places)), places] = left_out(penalty)
    return Predictions(fitted, crossed)


def non_negative_weights(columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solves least squares for a few weights of at least 0, by coordinate descent."""
    gram, moments, weights = columns.T @ columns, targets @ columns, np.zeros(columns.shape[1])
    usable = np.flatnonzero(gram.diagonal() > 1e-9 * len(targets))
    for _ in range(300):
        for each in usable:
            weights[each] = max(weights[each] + (moments[each] - gram[each] @ weights) / gram[each, each], 0)
    return weights
