"""Which rows of a log are held out from training."""

from dataclasses import replace

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.utils.seeding import Stream, generator

_MOST_HELD_OUT_STEPS = 50_000
_FEWEST_EPISODES_TO_SPLIT = 10


def held_out_rows(log: Dataset, share: float, episodes: int | None = None) -> np.ndarray:
    """Flags `share` of the steps of the log's first `episodes`, or of all.

    The choice does not follow the run's seed, so that seeds and trials are judged on the same episodes. An
    episode's copies go with it.
    """
    steps = np.bincount(log.clusters[:episodes], log.sum_by_episode(log.real)[:episodes])
    wanted = min(share * steps.sum(), _MOST_HELD_OUT_STEPS)
    if np.count_nonzero(steps) < _FEWEST_EPISODES_TO_SPLIT:
        is_held_out = np.zeros(len(log.real), bool)
        is_held_out[np.flatnonzero(log.real)[int(steps.sum()) - int(wanted) :]] = True
        return is_held_out
    shuffled = generator(0, Stream.LOGS).permutation(np.flatnonzero(steps))
    chosen = np.zeros(log.episodes, bool)
    chosen[shuffled[:-1][(steps[shuffled].cumsum() - steps[shuffled] < wanted)[:-1]]] = True
    return chosen[log.clusters].repeat(np.diff(log.starts))


def held_out_part(log: Dataset, share: float) -> Dataset:
    """Returns those rows as a log. Where they are the end of an episode, that end is an episode of its own."""
    is_held_out = held_out_rows(log, share)
    starts = np.union1d(log.starts, is_held_out.argmax())
    log = replace(log, starts=starts, original=log.clusters[log.episode_of(starts[:-1])])
    return log.of_episodes(is_held_out[log.starts[:-1]])
