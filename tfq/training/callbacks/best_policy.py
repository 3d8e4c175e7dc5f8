"""What both ways of choosing the best policy share: when they look, and what they keep."""

from abc import ABC, abstractmethod

from tfq.evaluation.ope.verdict import LogVerdict
from tfq.evaluation.score import Score
from tfq.policies.policy import InferencePolicy
from tfq.runs.state import SelectionState, Snapshot
from tfq.training.callbacks.base import Callback
from tfq.training.loop import Loop
from tfq.training.results import Report


class BestPolicyCallback(Callback, ABC):
    """Scores the policy every `eval_freq` steps, and keeps a snapshot of the best."""

    def __init__(self, loop: Loop, eval_freq: int, is_warm_started: bool, state: SelectionState | None) -> None:
        self._loop = loop
        self._eval_freq = eval_freq
        # The policy that a run starts from competes too.
        state = state or {"step": -1 if is_warm_started else 0, "latest": None, "best": None, "history": []}
        self._step = state["step"]
        self.latest = state["latest"]  # the return of the last evaluation
        self.best = state["best"]
        self.history = state["history"]

    def verdict(self, exported: Snapshot, live: InferencePolicy) -> LogVerdict:
        """Returns what a log says of the exported policy. `live` acts with the weights that the loop has."""
        return LogVerdict([], {})

    @property
    def has_stalled(self) -> bool:
        """Whether so many evaluations have brought nothing that the run should end."""
        return False

    def between_segments(self) -> Report | None:
        every = self._eval_freq
        is_due = every and self._loop.step // every > self._step // every
        return self._report() if is_due and self._can_afford() else None

    def at_end(self) -> Report | None:
        return self._report() if self._eval_freq and self._loop.step > self._step else None

    def state(self) -> SelectionState:
        return {"step": self._step, "latest": self.latest, "best": self.best, "history": self.history}

    @abstractmethod
    def score_of(self, policy: Snapshot) -> Score:
        """Returns the score by which a snapshot competes."""

    @abstractmethod
    def describe(self, best: Snapshot) -> str:
        """Returns the words by which the run's last message names the best policy."""

    @abstractmethod
    def _report(self) -> Report:
        """Scores the policy as it is now."""

    def _can_afford(self) -> bool:
        return True

    def _keep_if_best(self, policy: Snapshot) -> None:
        # A tie goes to the later policy, which has learned from more.
        if self.best is None or self.score_of(policy) >= self.score_of(self.best):
            self.best = policy

    def _note(self, *scores: float) -> None:
        self._step = self._loop.step
        self.history.append([self._step, *scores])


def name_of_best(step: int) -> str:
    return "the best policy" if step else "the policy that it started from, as none was better"
