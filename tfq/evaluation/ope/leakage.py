"""What a loaded policy has learned of a log, by the hashes that its export keeps."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.leakage.learned_rows import LearnedRows, from_bytes
from tfq.datasets.leakage.marks import LogMarks, begins_with_marked_log, marked_episodes
from tfq.datasets.leakage.overlap import Overlap, overlap_with
from tfq.datasets.read import read_dataset
from tfq.evaluation.ope.holdout import GIVE_NEW_ROWS
from tfq.policies.metadata import Scores
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import run_around
from tfq.runs.folder import RunFolder
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import TfqError

# The share of choices among equal policies whose winner may seem clearly better.
_FALSE_GAINS = 0.04


class Leakage(NamedTuple):
    """The episodes of a log that a policy has learned from, and what is uncertain about that."""

    overlap: Overlap
    doubts: list[str]
    notes: list[str]


def leakage_of(policy: InferencePolicy, log: Dataset, name: str) -> Leakage:
    description = policy.description
    assert description
    overlap, doubts, notes, records = Overlap.none(log), list[str](), list[str](), list[LearnedRows]()
    if content := policy.learned_rows():
        records = from_bytes(content, f"The list of the rows that {name} has learned from")
    elif description.has_learned_rows:
        doubts.append(
            f"The rows that {name} has learned from are listed in its export's folder, which a server or a lone file "
            "does not show. Give that folder, or the run."
        )
    if marks := description.learned_from:
        run = policy.folder and run_around(policy.folder)
        if (marked := marked_episodes(log, marks)) is not None and not marked.all():
            overlap = Overlap(marked)
        elif run and (record := rows_of_old_run(RunFolder(run), policy.spec, marks)):
            records.append(record)
        elif marked is not None:
            overlap = Overlap(marked)
        else:
            notes.append(
                f"An earlier version of tfq trained {name}, and its table is not at hand. Make sure that this log "
                "holds no part of that table."
            )
    for record in records:
        overlap = overlap.plus(overlap_with(record, log))
    overlap = overlap._replace(resemblance=overlap.resemblance + _luck_of_choosing(description.scores, log, overlap))
    if overlap.is_blurred:
        doubts.append(
            f"This log holds rows that {name} has learned from, which flatter it, and not all of them can be told from "
            f"the others. {GIVE_NEW_ROWS}"
        )
    return Leakage(overlap, doubts, notes)


def _luck_of_choosing(scores: Scores, log: Dataset, overlap: Overlap) -> float:
    """Returns the standard errors by which the best of several policies may shine on the steps that chose it.

    It is Bonferroni's allowance, and fades as newer rows outnumber those steps. A log without learned rows is new.
    """
    if (contenders := scores.get("held_out_contenders", 1)) < 2 or not overlap.is_learned.any():
        return 0.0
    allowance = NormalDist().inv_cdf(1 - _FALSE_GAINS / contenders) - NormalDist().inv_cdf(0.975)
    judged = max(float(log.sum_by_episode(log.real)[~overlap.is_learned].sum()), 1)
    return float(allowance * min(scores["held_out_steps"] / judged, 1) ** 0.5)


def rows_of_old_run(run: RunFolder, spec: EnvSpec, marks: LogMarks) -> LearnedRows | None:
    """A run of tfq 0.1 kept no learned rows, but it names its table, and its marks show whether that has changed."""
    if not (settings := run.values()).get("data"):
        return None
    spaces = None if spec.is_table else spec
    try:
        log = read_dataset(
            settings["data"],
            settings.get("columns"),
            spaces,
            settings.get("outcomes"),
            reader=run.status()["reader"],
        )
        log = log.in_terms_of(spaces) if spaces else log
    except TfqError:
        return None
    if not begins_with_marked_log(log, marks):
        return None
    return LearnedRows.of(log.of_episodes(np.arange(log.episodes) < marks["episodes"]), marks["held_out"])
