"""What differs between choosing from an environment and from a log: the candidates, and how they are judged."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from tfq.algorithms.fitting import NOTHING
from tfq.config.fields import Values
from tfq.config.settings import Settings
from tfq.runs.record import RunRecord, Standing
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)

CLONE = "clone"
"""The candidate that imitates what the user has already: a rival, or the policy that made a log."""


class Candidate(NamedTuple):
    """An ordinary run. Each core trains the candidates of one lane in turn, and divides its time by their weights."""

    name: str
    settings: Settings
    lane: int = 0
    weight: float = 1.0


class Wish(NamedTuple):
    """A candidate before its settings are resolved, which the user's own may rule out."""

    algo: str
    weight: float = 1.0
    variant: str = ""
    changes: Values = NOTHING

    @property
    def name(self) -> str:
        return CLONE if self.variant == CLONE else "-".join(filter(None, (self.algo, self.variant)))


class Shortlist:
    def __init__(self, settings_of: Callable[[Wish], Settings]) -> None:
        self._settings_of = settings_of
        self._refusals: dict[str, UsageError] = {}
        self.candidates: list[Candidate] = []

    def consider(self, wish: Wish) -> None:
        try:
            self.candidates.append(Candidate(wish.name, self._settings_of(wish), weight=wish.weight))
        except UsageError as error:
            self._refusals.setdefault(wish.algo, error)

    def final(self) -> list[Candidate]:
        """Returns the candidates, and says who is left out. If none that learns is left, raises the first refusal."""
        if self._refusals and all(each.name == CLONE for each in self.candidates):
            raise next(iter(self._refusals.values()))
        for algo, refusal in self._refusals.items():
            log.info(f"{algo} is left out. {refusal}")
        return self.candidates


class Ranking(NamedTuple):
    standings: list[Standing]  # the best first, with the rivals that were not trained among them
    winner: str | None  # the best of the candidates, if any has finished
    # If a rival is clearly better than the winner, a short run that takes the rival's policy over.
    stand_in: Candidate | None = None
    reason: str = ""  # why the winner is not the first of the standings


class Conclusion(NamedTuple):
    text: str  # for the last message
    record: RunRecord  # for `run.json`, with the findings


class Jury(ABC):
    """Judges the finished candidates. Each `deadline` is a monotonic time."""

    share_of_time: ClassVar[float]
    least_seconds: ClassVar[float]

    def seconds_needed(self, total: float) -> float:
        """Returns how much of the command's `total` time to leave for `rank` and `conclude`."""
        return min(max(self.share_of_time * total, self.least_seconds), total / 4)

    def prepare(self, deadline: float) -> None:  # noqa: B027
        """Does what needs no candidate, while the workers start."""

    @abstractmethod
    def rank(self, runs: Mapping[str, Path], deadline: float) -> Ranking:
        """Takes the folder of each candidate that has an export."""

    @abstractmethod
    def conclude(self, run: Path, deadline: float) -> Conclusion:
        """Gives the verdict on the winner, from evidence that has not chosen it."""

    def close(self) -> None:  # noqa: B027
        """Releases what it has opened."""


def in_lanes(wanted: list[Candidate], cores: int) -> list[Candidate]:
    """Gives each candidate in turn to the lane that has the least weight so far."""
    loads = [0.0] * min(cores, len(wanted))
    placed = []
    for candidate in wanted:
        lane = loads.index(min(loads))
        loads[lane] += candidate.weight
        placed.append(candidate._replace(lane=lane))
    return placed
