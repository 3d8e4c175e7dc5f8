"""The user's own numbers from `info`, summed up over an episode and then over episodes."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfq.config.limits import MOST_INFO_KEYS
from tfq.envs.episodes import SUMMARIES, key_and_summary
from tfq.envs.infos import Infos, info_numbers, keys_in, some_infos, values_in
from tfq.utils.errors import UsageError, suggestion

log = logging.getLogger(__name__)

_MOST_REMEMBERED_KEYS = 200


def info_arguments(given: Any) -> list[str]:
    arguments = list(given) if isinstance(given, list | tuple | set) else [] if given is None else [given]
    if not all(isinstance(each, str) and each for each in arguments):
        raise UsageError(f"info must be keys such as 'cost' or 'cost:sum', not {given!r:.80}.")
    if len(arguments) > MOST_INFO_KEYS:
        raise UsageError(f"info has {len(arguments):,} keys, and the limit is {MOST_INFO_KEYS:,}.")
    return list(dict.fromkeys(arguments))


class _Totals:
    """What is kept of one key, for each of several episodes."""

    def __init__(self, episodes: int) -> None:
        self.count, self.sum, self.last = np.zeros((3, episodes))
        self.max = np.full(episodes, -np.inf)

    def add(self, episodes: np.ndarray, numbers: np.ndarray) -> None:
        self.count[episodes] += 1
        self.sum[episodes] += numbers
        self.last[episodes] = numbers
        self.max[episodes] = np.maximum(self.max[episodes], numbers)

    def summary(self, name: str) -> np.ndarray:
        """Leaves out the episodes without a number, but for a sum."""
        if name == "sum":
            return self.sum
        values = {"last": self.last, "max": self.max, "mean": self.sum / np.maximum(self.count, 1)}[name]
        return values[self.count > 0]


class InfoMetrics:
    """Sums up one policy's numbers. Each argument is `KEY`, or `KEY:last`, `KEY:sum`, `KEY:mean` or `KEY:max`."""

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        self.asked = {each: key_and_summary(each) for each in arguments}
        self._open: dict[str, _Totals] = {}
        self.episodes: dict[str, list[float]] = {each: [] for each in arguments}
        self.unfit: dict[str, str] = {}
        self.numbered: set[str] = set()  # the keys that have had a number
        self.offered: set[str] = set()  # the keys that have come up at all

    def begin(self, episodes: int) -> None:
        """Begins episodes that are played side by side."""
        self._open = {key: _Totals(episodes) for key, _ in self.asked.values()}

    def add(self, infos: Infos, episodes: np.ndarray) -> None:
        """Notes one step's numbers, for those of the episodes that go on."""
        for key, totals in self._open.items():
            numbers = info_numbers(infos, key)
            is_fit = np.isfinite(numbers)
            totals.add(episodes[is_fit], numbers[is_fit])
            if key not in self.unfit and not is_fit.all():
                for value in values_in(some_infos(infos, np.flatnonzero(~is_fit)), key)[:1]:
                    self.unfit[key] = f"{value!r:.80}"
        if self._open and len(self.offered) < _MOST_REMEMBERED_KEYS:
            self.offered.update(keys_in(infos))

    def end(self) -> None:
        for argument, (key, summary) in self.asked.items():
            self.episodes[argument] += self._open[key].summary(summary).tolist()
        self.numbered.update(key for key, totals in self._open.items() if totals.count.any())

    @property
    def means(self) -> dict[str, float | None]:
        """Each mean is over the episodes that had the number. A sum of none is 0."""
        return {each: float(np.mean(values)) if values else None for each, values in self.episodes.items()}

    @property
    def found(self) -> dict[str, float]:
        means = self.means
        return {each: means[each] or 0.0 for each, (key, _) in self.asked.items() if key in self.numbered}


def require_numbers(all_metrics: Sequence[InfoMetrics], episodes: int, option: str = "--info") -> None:
    """Checks policies that are judged together, since a key such as `crash` may never come up for one of them."""
    for argument, (key, _) in all_metrics[0].asked.items():
        if unfit := next((each.unfit[key] for each in all_metrics if key in each.unfit), None):
            raise UsageError(f"{option} {argument} needs a finite number, and info[{key!r}] was {unfit}.")
        if not any(key in each.numbered for each in all_metrics):
            offered = sorted(set[str]().union(*(each.offered for each in all_metrics)))
            hint = suggestion(key, offered) or f" They had {', '.join(offered) or 'no keys':.300}."
            hint += f" After a colon comes {', '.join(SUMMARIES)}." * (":" in key)
            raise UsageError(f"No step's info had the key {key!r}.{hint}")
        if (fewest := min(len(each.episodes[argument]) for each in all_metrics)) < episodes:
            log.warning(f"Only {fewest:,} of {episodes:,} episodes had {key!r}, and {argument} is the mean of those.")
