"""The user's own numbers from `info`, summed up over an episode and then over episodes."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfq.config.limits import MOST_INFO_KEYS
from tfq.envs.episodes import SUMMARIES, info_number, key_and_summary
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


class InfoTally:
    """For one policy. Each argument is `KEY`, or `KEY:last`, `KEY:sum`, `KEY:mean` or `KEY:max`."""

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        self._asked = {each: key_and_summary(each) for each in arguments}
        self._open: dict[str, list[float]] = {key: [] for key, _ in self._asked.values()}
        self._episodes: dict[str, list[float]] = {each: [] for each in arguments}
        self._unfit: dict[str, str] = {}
        self._numbered, self._offered = set[str](), set[str]()

    def add(self, info: Mapping[str, Any]) -> None:
        """Of one step."""
        for key, numbers in self._open.items():
            if math.isfinite(number := info_number(info, key)):
                numbers.append(number)
            elif key in info:
                self._unfit.setdefault(key, f"{info[key]!r:.80}")
        if self._open and len(self._offered) < _MOST_REMEMBERED_KEYS:
            self._offered.update(map(str, info))

    def end_episode(self) -> None:
        for argument, (key, summary) in self._asked.items():
            if self._open[key] or summary == "sum":
                self._episodes[argument].append(float(SUMMARIES[summary](self._open[key])))
        self._numbered.update(key for key, numbers in self._open.items() if numbers)
        self._open = {key: [] for key in self._open}

    @property
    def means(self) -> dict[str, float | None]:
        """Over the episodes that had the number. A sum of none is 0."""
        return {each: float(np.mean(values)) if values else None for each, values in self._episodes.items()}

    @property
    def found(self) -> dict[str, float]:
        means = self.means
        return {each: means[each] or 0.0 for each, (key, _) in self._asked.items() if key in self._numbered}


def require_numbers(tallies: Sequence[InfoTally], episodes: int) -> None:
    """Of policies that are judged together, since a key such as `crash` may never come up for one of them."""
    for argument, (key, _) in tallies[0]._asked.items():
        if unfit := next((each._unfit[key] for each in tallies if key in each._unfit), None):
            raise UsageError(f"--info {argument} needs a finite number, and info[{key!r}] was {unfit}.")
        if not any(key in each._numbered for each in tallies):
            offered = sorted(set[str]().union(*(each._offered for each in tallies)))
            hint = suggestion(key, offered) or f" They had {', '.join(offered) or 'no keys':.300}."
            hint += f" After a colon comes {', '.join(SUMMARIES)}." * (":" in key)
            raise UsageError(f"No step's info had the key {key!r}.{hint}")
        if (fewest := min(len(each._episodes[argument]) for each in tallies)) < episodes:
            log.warning(f"Only {fewest:,} of {episodes:,} episodes had {key!r}, and {argument} is the mean of those.")
