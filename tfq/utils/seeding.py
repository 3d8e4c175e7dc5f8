"""Independent random streams, all derived from one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """What a stream is for. Stored runs depend on these numbers."""

    EVALUATION = 0
    SELECTION = 1
    RELEASE = 2
    TRAINING = 3
    WEIGHTS = 4
    ACTING = 5
    MEMORY = 6
    UPDATES = 7
    ACTORS = 8
    LOGS = 9
    CLONING = 10
    PLANT = 11


# The four streams that seed episodes each own a quarter of the numbers below 2^31, which is ALE's limit.
# So no evaluation can replay an episode that training or the choice of the best policy has seen.
_BAND = 2**29


def generator(seed: int, stream: Stream, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *key)))


def integer_seed(seed: int, stream: Stream, *key: int) -> int:
    return int(generator(seed, stream, *key).integers(2**31))


def episode_seed(random: np.random.Generator, stream: Stream) -> int:
    return stream * _BAND + int(random.random() * _BAND)


class NumpyNoise:
    """Noise for sampling an action outside the graph."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def normal(self, like: np.ndarray) -> np.ndarray:
        return self._random.standard_normal(like.shape, np.float32)

    def gumbel(self, like: np.ndarray) -> np.ndarray:
        return self._random.gumbel(size=like.shape)
