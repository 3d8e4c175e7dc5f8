"""Reads `learned_from`, which is all that exports up to format 3 know of their log: a digest and 32 hashes."""

import hashlib
import zlib
from dataclasses import replace
from typing import TypedDict

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.hashing import row_hashes
from tfq.datasets.splits import held_out_rows
from tfq.spaces.categories import Categories

_FEWEST_MARKS = 16


class LogMarks(TypedDict):
    episodes: int
    held_out: float  # the share of the log
    digest: str  # of all episodes' hashes
    sample: list[str]  # some of those hashes, in hexadecimal


def begins_with_marked_log(log: Dataset, marks: LogMarks) -> bool:
    return hashlib.sha256(_episode_hashes(log)[: marks["episodes"]].data).hexdigest()[:32] == marks["digest"]


def marked_episodes(log: Dataset, marks: LogMarks) -> np.ndarray | None:
    """Flags the episodes that may have been learned from. None means that the log shows no sign of them."""
    if begins_with_marked_log(log, marks):
        count = marks["episodes"]
        # The release that wrote marks split a log without regard to copies.
        rows = held_out_rows(replace(log, original=None), marks["held_out"], count)
        is_held_out = np.logical_and.reduceat(rows, log.starts[:-1])
        return ~is_held_out & (np.arange(log.episodes) < count)
    # In a small world, another log has some of the same episodes by chance, but not most of them exactly once.
    values, counts = np.unique(_episode_hashes(log), return_counts=True)
    found = np.isin(np.array([int(each, 16) for each in marks["sample"]], np.uint64), values[counts == 1])
    is_mostly_found = len(found) >= _FEWEST_MARKS and found.mean() >= 0.75
    # Where no two episodes are alike, even a few are no chance.
    return np.ones(log.episodes, bool) if is_mostly_found or (found.sum() > 1 and counts.max() == 1) else None


def _episode_hashes(log: Dataset) -> np.ndarray:
    def as_logged(codes: np.ndarray, categories: Categories) -> np.ndarray:
        """Another log numbers its categories otherwise."""
        return np.array([zlib.crc32(repr(each).encode()) for each in categories])[codes] if categories else codes

    observed = [as_logged(log.observation[leaf.name], leaf.categories) for leaf in log.spec.observations.leaves]
    rows = row_hashes([*observed, as_logged(log.choice, log.spec.actions.categories), log.reward, log.ages])
    return np.add.reduceat(rows, log.starts[:-1])
