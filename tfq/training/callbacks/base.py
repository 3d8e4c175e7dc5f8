"""What goes on around the loop. A run calls each of its callbacks in turn."""

from tfq.training.loop import Round
from tfq.training.results import Report


class Callback:
    def after_round(self, round_: Round) -> None:
        """Takes note of what has happened."""

    def between_segments(self) -> Report | None:
        """A round can also end on a timer, so whatever changes the run's result belongs here."""

    def before_round(self) -> Report | None:
        """Is called only if the run goes on."""

    def at_end(self) -> Report | None:
        """May be called more than once."""
