"""The weights with which IQL imitates logged steps."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import small

import tfq
from tfq.losses.imitation import relative_weights


@pytest.mark.parametrize(
    ("own", "expected"),
    [(0.5, [0.5, 20, 100, 100]), (20, [0.5, 10, 100, 100]), (1e3, [0.5, 1, 10, 100]), (1e9, [0.5, 1, 1, 1])],
)
def test_weights_shrink_until_the_policys_own_action_has_ten_and_a_good_one_keeps_one(own, expected):
    weights = relative_weights(np.log(np.float32([0.5, 20, 1e3, 1e5])), np.log(np.float32(own)))
    assert weights.numpy() == pytest.approx(expected, rel=1e-4)


def test_of_two_actions_that_are_far_better_than_many_others_the_best_is_taken_everywhere():
    random = np.random.default_rng(0)
    x, action = random.random(4000), random.integers(20, size=4000)
    rows = pa.table({"x": x, "action": action, "reward": 2.0 * (action == 7) + (action == 3)})
    columns = {"observation": {"x": "number"}, "action": {"action": "category"}, "reward": "reward"}
    with tfq.start("iql", data=rows, columns=columns, **small("iql", steps=600, learning_rate=0.01)) as training:
        list(training)
        assert (training._trainer.loop.policy.assess({"x": np.float32(x)}).distribution.greedy() == 7).all()
