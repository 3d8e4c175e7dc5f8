"""Running statistics that bring observations to a size that networks can learn from."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np

from tfq.replay.outliers import FIRST_ROWS, UsualRange, usual_range, widened, without_outliers
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import Rollout
from tfq.spaces.sequences import ItemList
from tfq.utils.limits import LARGEST_FLOAT32

Statistics = dict[str, tuple[Any, ...]]
"""For each normalised input: its mean, one over its standard deviation, and for int64 the origin of the mean."""

# In one input. Beyond this lie images, in which no outliers are looked for.
_MOST_SCREENED = 4096
# Of a log. With the extremes of each batch, they show its usual values.
_SAMPLED_ROWS = 4096
# Statistics that are this much wider than about so many recent rows hold wild values. Fewer may be of one episode.
_TOO_WIDE, _RECENT_ROWS = 3, 500

Moments = tuple[np.ndarray, np.ndarray]
"""A mean and a variance."""


class MomentsState(TypedDict):
    count: int
    mean: np.ndarray
    variance: np.ndarray
    origin: np.ndarray | None
    epsilon: float
    resting: NotRequired[np.ndarray]
    rows_at_rest: NotRequired[np.ndarray]
    usual: NotRequired[UsualRange | None]
    first_rows: NotRequired[list[np.ndarray]]
    recent: NotRequired[Moments]


def _mixed(old: Moments, new: Moments, share: float | np.ndarray) -> Moments:
    """Returns the moments of two sets of rows, of which the `new` ones have a `share` of the weight."""
    (mean, variance), (new_mean, new_variance) = old, new
    shift = new_mean - mean
    return mean + share * shift, (1 - share) * (variance + share * np.square(shift)) + share * new_variance


class RunningMoments:
    """Mean and variance, merged batch by batch (Chan et al. 1979), which stays exact under a large offset.

    Whole numbers can be too large even for float64, so they are counted from an `origin`: the first that was seen.
    With `spares_rare`, the deviation is over the rows in which a feature has left its `resting` value, its first.
    Over all rows, a rare event would be as many deviations out as it is rare, and drown the other features.
    With `screens`, an outlier counts as the nearest `usual` value. The first rows are kept to show what that is.
    """

    def __init__(
        self, shape: tuple[int, ...], has_origin: bool = False, spares_rare: bool = False, screens: bool = False
    ) -> None:
        self.screens = screens
        self.usual: UsualRange | None = None
        self._first_rows: list[np.ndarray] = []
        self._clear(shape, has_origin, spares_rare)

    def _clear(self, shape: tuple[int, ...], has_origin: bool, spares_rare: bool) -> None:
        self.count = 0
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)
        self.origin = np.zeros(shape, np.int64) if has_origin else None
        self.epsilon = 0.0
        self._recent: Moments | None = None
        self.resting = np.zeros(shape) if spares_rare else None
        self.rows_at_rest = np.zeros(shape, np.int64) if spares_rare else None

    def add(self, batch: np.ndarray, forgetting: float = 0.0) -> None:
        """With `forgetting`, a row weighs its number to that power, as long as wild ones widen the moments."""
        if not len(batch):
            return
        if self.screens and self.usual:
            self.usual = widened(self.usual, batch, self.count + len(batch))
        elif self.screens:
            self._first_rows = [*self._first_rows, np.array(batch)]
            if sum(map(len, self._first_rows)) >= FIRST_ROWS:
                batch = self._screen_first_rows(batch)
        self.merge(batch, forgetting)

    def _screen_first_rows(self, batch: np.ndarray) -> np.ndarray:
        """Returns what is left to merge: all of them, if an outlier has spoiled the moments so far."""
        rows, self._first_rows = np.concatenate(self._first_rows), []
        self.usual = usual_range(rows)
        has_no_others = self.count + len(batch) == len(rows)
        if has_no_others and without_outliers(rows, self.usual) is not rows:
            self._clear(self.mean.shape, self.origin is not None, self.resting is not None)
            return rows
        return batch

    def merge(self, batch: np.ndarray, forgetting: float = 0.0) -> None:
        """Unlike `add`, it leaves what counts as usual as it is."""
        added = len(batch)
        if not added:
            return
        if self.screens and self.usual:
            batch = without_outliers(batch, self.usual)
        if self.origin is not None:
            self.origin = self.origin if self.count else np.array(batch[0])
            batch = batch - self.origin
        if self.resting is not None:
            self.resting = self.resting if self.count else np.array(batch[0])
            self.rows_at_rest = self.rows_at_rest + (batch == self.resting).sum(0)
        self.count += added
        batch_mean = batch.sum(0, dtype=np.float64) / added
        old, new = (self.mean, self.variance), (batch_mean, np.square(batch - batch_mean).sum(0) / added)
        share: float | np.ndarray = added / self.count
        if forgetting:
            self._recent = _mixed(self._recent or old, new, min(added / min(self.count, _RECENT_ROWS), 1))
            # Statistics that chase the policy move its set points, and it drifts further. So those that fit stay.
            fits = self._recent[1] * _TOO_WIDE**2 > self.variance
            share = np.where(fits, share, 1 - (1 - share) ** (1 + forgetting))
        self.mean, self.variance = _mixed(old, new, share)

    @property
    def inverse_deviation(self) -> np.ndarray:
        """An epsilon would be a hidden unit. A feature that has never changed gets 0, since nothing is known of it."""
        variance = self.variance + self.epsilon
        if self.rows_at_rest is not None and self.count:
            variance = variance * self.count / np.maximum(self.count - self.rows_at_rest, 1)
        return np.minimum(np.where(variance > 0, variance, np.inf) ** -0.5, LARGEST_FLOAT32)

    def state(self) -> MomentsState:
        state = MomentsState(
            count=self.count,
            mean=np.array(self.mean),
            variance=np.array(self.variance),
            origin=self.origin,
            epsilon=self.epsilon,
        )
        if self.resting is not None:
            state |= {"resting": self.resting, "rows_at_rest": np.array(self.rows_at_rest)}
        if self.screens:
            state |= {"usual": self.usual, "first_rows": self._first_rows}
        if self._recent:
            state["recent"] = self._recent
        return state

    def restore(self, state: MomentsState) -> None:
        """A stored run keeps the arithmetic that its weights were trained with."""
        self.count, self.mean, self.variance = state["count"], state["mean"], state["variance"]
        self.origin = state["origin"]
        self.epsilon = state["epsilon"]
        self.resting, self.rows_at_rest = state.get("resting"), state.get("rows_at_rest")
        self.usual, self._first_rows = state.get("usual"), state.get("first_rows", [])
        self._recent = state.get("recent")


class MomentsWithGaps(RunningMoments):
    """Leaves out each NaN. Only a log has those, and its moments are fitted in one go, so no count is stored."""

    _present: np.ndarray | int = 0

    def merge(self, batch: np.ndarray, forgetting: float = 0.0) -> None:
        if self.screens and self.usual:
            batch = without_outliers(batch, self.usual)
        is_present = ~np.isnan(batch)
        added = is_present.sum(0)
        self.count += len(batch)
        self._present = self._present + added
        mean = batch.sum(0, np.float64, where=is_present) / np.maximum(added, 1)
        variance = np.square(batch - mean).sum(0, where=is_present) / np.maximum(added, 1)
        share = added / np.maximum(self._present, 1)
        self.mean, self.variance = _mixed((self.mean, self.variance), (mean, variance), share)


class ObservationNormalizer:
    """`pixels` names the images. Their shape is that of one frame, since the frames of a stack are alike.

    `whole` names the int64 inputs. Those in `lists` have the shape of one item, and their padding does not count.
    Those in `with_gaps` may hold NaN. `join` makes arrays of a wide table's columns.
    """

    def __init__(
        self,
        shapes: dict[str, tuple[int, ...]],
        pixels: Collection[str] = (),
        whole: Collection[str] = (),
        lists: Mapping[str, ItemList] | None = None,
        spares_rare: bool = False,
        ignores_outliers: bool = False,
        with_gaps: Collection[str] = (),
        join: Callable[[Observation], Observation] = dict,
    ) -> None:
        self.moments = {
            name: (MomentsWithGaps if name in with_gaps else RunningMoments)(
                shape,
                has_origin=name in whole,
                spares_rare=spares_rare and name not in pixels,
                screens=ignores_outliers and name not in pixels and math.prod(shape) <= _MOST_SCREENED,
            )
            for name, shape in shapes.items()
        }
        self._pixels, self._lists = pixels, lists or {}
        self._join = join
        # For an input, another whose values it may be given in learning, as a desired goal is an achieved one.
        self.stand_ins: dict[str, str] = {}
        self._publish()

    @property
    def is_blank(self) -> bool:
        return any(moments.count == 0 for moments in self.moments.values())

    @property
    def of_numbers(self) -> list[str]:
        """The inputs that are no images."""
        return [name for name in self.moments if name not in self._pixels]

    def _sources(self) -> list[tuple[str, str]]:
        """Pairs each normalised input with every input whose values count towards its statistics."""
        return [*zip(self.moments, self.moments, strict=True), *self.stand_ins.items()]

    def observe(self, rollout: Rollout, forgetting: float = 0.0) -> None:
        if not self.moments:
            return
        observation = self._join(rollout.observation)
        for name, source in self._sources():
            moments, rows = self.moments[name], observation[source][:-1]
            if name in self._lists:
                present = self._lists[name].present(rollout.observation, np.arange(rows.shape[2]))
                moments.add(rows[present[:-1] & rollout.real[..., None]], forgetting)
            else:
                moments.add((rows[:, :, -1] if rows.ndim - 2 > moments.mean.ndim else rows)[rollout.real], forgetting)
        self._publish()

    def add(self, batch: Observation) -> None:
        for name, moments in self.moments.items():
            moments.add(self.rows_of(name, batch))
        self._publish()

    def fit(self, batches: Callable[[], Iterable[Observation]], rows: int) -> None:
        """Fits to rows that are all known, such as a log's. It reads them twice: first for what is usual."""
        samples: dict[str, list[np.ndarray]] = {name: [] for name, each in self.moments.items() if each.screens}
        random = np.random.default_rng(0)
        for batch in batches() if samples else ():
            for name, source in self._sources():
                if name in samples and len(values := self.rows_of(source, batch)):
                    is_sampled = random.random(len(values)) * rows < _SAMPLED_ROWS
                    samples[name] += [values[is_sampled], np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])]
        for name, sample in samples.items():
            self.moments[name].usual = usual_range(np.concatenate(sample)) if sample else None
        for batch in batches():
            for name, source in self._sources():
                self.moments[name].merge(self.rows_of(source, batch))
        self._publish()

    def rows_of(self, name: str, batch: Observation) -> np.ndarray:
        """The values of one input that its statistics are about."""
        rows: np.ndarray = (batch if name in batch else self._join(batch))[name]
        if name in self._lists:
            return np.asarray(rows[self._lists[name].present(batch, np.arange(rows.shape[1]))])
        return rows[:, -1] if rows.ndim - 1 > self.moments[name].mean.ndim else rows

    def _publish(self) -> None:
        self.statistics: Statistics = {}
        for name, moments in self.moments.items():
            # One scale for a whole image, of at least one grey level: most pixels have hardly any of their own.
            scale = (moments.variance.mean() + 1.0) ** -0.5 if name in self._pixels else moments.inverse_deviation
            origin = () if moments.origin is None else (moments.origin,)
            self.statistics[name] = np.asarray(moments.mean, np.float32), np.asarray(scale, np.float32), *origin

    def state(self) -> dict[str, MomentsState]:
        return {name: moments.state() for name, moments in self.moments.items()}

    def restore(self, state: Mapping[str, MomentsState]) -> None:
        for name, moments in self.moments.items():
            moments.restore(state[name])
        self._publish()
