"""Playing episodes for a score or a video."""

from contextlib import closing
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from helpers import small
from matplotlib.image import imread
from toys import Counter

import tfq
from tfq.evaluation.video import Video


def test_a_gif_keeps_flat_colours_and_an_odd_size():
    frame = np.full((21, 33, 3), (144, 72, 17), np.uint8)
    with closing(Video(Path("flat.gif"))) as video:
        video.add(SimpleNamespace(render=lambda: frame, metadata={}))
    np.testing.assert_array_equal(imread("flat.gif")[..., :3], frame)


def test_evaluation_favours_no_length_and_states_its_cap(caplog):
    class Alternating(Counter):
        lengths = cycle([1, 9])

        def step(self, action):
            self.length = self.length if self.t else next(self.lengths)
            return super().step(action)

    policy = tfq.load(tfq.train("dqn", Counter, **small("dqn", steps=8)).path)
    assert tfq.evaluate(policy, Alternating, episodes=4).mean_return == 5
    endless = tfq.evaluate(policy, env_kwargs={"truncated": False}, episodes=1)
    assert (endless.lengths, endless.capped) == ([10_000], 1)
    assert "had not ended after 10,000 steps" in caplog.text
