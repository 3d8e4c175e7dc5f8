"""Which of a log's episodes a policy has learned from, since it does too well on those."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfq.core.categories import Categories
from tfq.core.seeding import Stream, generator
from tfq.data.logs.log import Log

MOST_HASHED_COLUMNS = 256

_MOST_HELD_OUT_STEPS = 50_000
_FEWEST_EPISODES_TO_SPLIT = 10
_MARKS, _FEWEST_MARKS = 32, 16
_ODD = np.uint64(0x9E3779B97F4A7C15)


def held_out_rows(log: Log, share: float) -> np.ndarray:
    """It does not follow the seed, so that seeds and trials are judged on the same episodes."""
    return _held_out(log, log.sum_by_episode(log.real), share)


def _held_out(log: Log, steps: np.ndarray, share: float) -> np.ndarray:
    """`steps` are those of the log's first episodes, or of all."""
    wanted, is_held_out = min(share * steps.sum(), _MOST_HELD_OUT_STEPS), np.zeros(len(log.real), bool)
    if np.count_nonzero(steps) < _FEWEST_EPISODES_TO_SPLIT:
        is_held_out[np.flatnonzero(log.real)[int(steps.sum()) - int(wanted) :]] = True
        return is_held_out
    shuffled = generator(0, Stream.LOGS).permutation(np.flatnonzero(steps))
    chosen = np.zeros(log.episodes, bool)
    chosen[shuffled[:-1][(steps[shuffled].cumsum() - steps[shuffled] < wanted)[:-1]]] = True
    return chosen.repeat(np.diff(log.starts))


def row_hashes(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Of the first `MOST_HASHED_COLUMNS` numbers of each array's rows."""
    hashes: Any = np.zeros(1, np.uint64)
    for array in arrays:
        for column in array.reshape(len(array), -1).T[:MOST_HASHED_COLUMNS]:
            bits = column.astype(np.float64).view(np.uint64) if column.dtype.kind == "f" else column.astype(np.uint64)
            hashes = (hashes ^ bits) * _ODD + np.uint64(1)
            hashes ^= hashes >> np.uint64(32)
    return hashes


def _episode_hashes(log: Log) -> np.ndarray:
    def as_logged(codes: np.ndarray, categories: Categories) -> np.ndarray:
        """Another log numbers its categories otherwise."""
        return np.array([zlib.crc32(repr(each).encode()) for each in categories])[codes] if categories else codes

    observed = [as_logged(log.observation[leaf.name], leaf.categories) for leaf in log.spec.observations.leaves]
    rows = row_hashes([*observed, as_logged(log.choice, log.spec.actions.categories), log.reward, log.ages])
    return np.add.reduceat(rows, log.starts[:-1])


def _digest(hashes: np.ndarray) -> str:
    return hashlib.sha256(hashes.data).hexdigest()[:32]


def _singles(hashes: np.ndarray) -> np.ndarray:
    values, counts = np.unique(hashes, return_counts=True)
    return values[counts == 1]


def marks_of(log: Log, held_out: float) -> dict[str, Any]:
    """What an export keeps of its log. The sample finds it again inside one that has changed."""
    hashes = _episode_hashes(log)
    sample = [f"{each:016x}" for each in _singles(hashes)[:_MARKS]]
    return {"digest": _digest(hashes), "episodes": log.episodes, "held_out": held_out, "sample": sample}


def unseen_episodes(log: Log, marks: Mapping[str, Any] | None) -> np.ndarray:
    """Flags those that are known not to have been learned from."""
    if not marks:
        return np.ones(log.episodes, bool)
    hashes, count = _episode_hashes(log), marks["episodes"]
    if _digest(hashes[:count]) == marks["digest"]:
        rows = _held_out(log, log.sum_by_episode(log.real)[:count], marks["held_out"])
        return np.logical_and.reduceat(rows, log.starts[:-1]) | (np.arange(log.episodes) >= count)
    # In a small world, another log has some of the same episodes by chance, but not most of them exactly once.
    found = np.isin(np.array([int(each, 16) for each in marks["sample"]], np.uint64), _singles(hashes))
    return np.full(log.episodes, len(found) < _FEWEST_MARKS or found.mean() < 0.75)
