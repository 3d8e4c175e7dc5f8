"""Judging candidates on the episodes of a log that none of them has learned from."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from tfq.config.groups import LogSettings
from tfq.datasets.dataset import Dataset
from tfq.datasets.splits import held_out_part
from tfq.evaluation.ope.importance_sampling import PointEstimate
from tfq.evaluation.ope.log_model import LogModel, affordable_part
from tfq.evaluation.ope.verdict import verdict_from
from tfq.experiments.automatic.log_candidates import log_of
from tfq.experiments.automatic.portfolio import CLONE, Conclusion, Jury, Ranking
from tfq.policies.sources import load_model
from tfq.runs.record import Finding, Standing

# A bolder candidate has to lead by this many standard errors.
_EVIDENCE = 1.0
_MOST_DEPARTURE = 12


class LogJury(Jury):
    share_of_time = 0.12
    least_seconds = 4.0

    def __init__(self, settings: LogSettings) -> None:
        """`settings` are those of any candidate."""
        self._settings = settings

    def prepare(self, deadline: float) -> None:
        self._log = log_of(self._settings)
        self._model = LogModel(affordable_part(held_out_part(self._log, self._settings.held_out)), 1.0)

    def rank(self, runs: Mapping[str, Path], deadline: float) -> Ranking:
        choices = {}
        for name, run in runs.items():
            with closing(load_model(run)) as policy:
                choices[name] = self._model.choices_of(policy)
        gains = {name: self._model.gain(each) for name, each in choices.items()}
        usual = choices.get(CLONE)
        strays = [name for name in runs if usual is not None and strays_from(self._model.log, usual, choices[name])]
        winner = safest_of_the_best({name: gain for name, gain in gains.items() if name not in strays})
        order = sorted(gains, key=lambda name: -gains[name].estimate)
        standings = [Standing(name=name, gain=gains[name].estimate) for name in order]
        reason = f"The log cannot tell {order[0]} from it, and it keeps closer to the logged policy."
        if order[0] in strays:
            reason = f"{order[0]} goes far beyond what the log has tried, where no model holds. Log more exploring."
        return Ranking(standings, winner, reason=reason * (winner != order[0]))

    def conclude(self, run: Path, deadline: float) -> Conclusion:
        with closing(load_model(run)) as policy:
            verdict = verdict_from(self._log, policy, self._settings.held_out, self._settings.against)
        findings = [Finding(code=code, message=message) for code, message in verdict.findings.items()]
        return Conclusion("\n".join(verdict.lines), {"findings": findings})


def strays_from(log: Dataset, usual: np.ndarray, choices: np.ndarray) -> bool:
    """Says whether `choices` depart from the `usual` ones so much more than the log does that they lead elsewhere.

    Each departure may pay by itself, while many in a row reach states that no logged episode has seen.
    """
    picks = len(log.spec.actions.sizes)

    def departure(others: np.ndarray) -> float:
        gaps = np.abs(others - usual)[log.has_action].astype(float)
        return float(np.hstack([gaps[:, :picks] > 0, gaps[:, picks:]]).mean())

    return departure(choices) > _MOST_DEPARTURE * departure(log.choice)


def safest_of_the_best(gains: Mapping[str, PointEstimate]) -> str:
    """Takes the safest first, and returns the first that no other clearly beats."""

    def is_beaten(gain: PointEstimate) -> bool:
        leads = [other.minus(gain) for other in gains.values()]
        return any(lead.estimate > _EVIDENCE * lead.error for lead in leads)

    return next(name for name, gain in gains.items() if not is_beaten(gain))
