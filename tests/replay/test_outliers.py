"""Values far from all others."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import small

import tfq
from tfq.replay.normalization import ObservationNormalizer
from tfq.replay.outliers import outlying_reward

ROWS = 6000


def statistics(values, is_played, ignores_outliers=True):
    """From a log, or in segments of play, with a checkpoint after each."""

    def blank():
        whole = {"x"} if values.dtype == np.int64 else ()
        return ObservationNormalizer({"x": values.shape[1:]}, whole=whole, ignores_outliers=ignores_outliers)

    normalizer = blank()
    if is_played:
        for part in np.array_split(values, len(values) // 50):
            state, normalizer = normalizer.state(), blank()
            normalizer.restore(state)
            normalizer.add({"x": part})
    else:
        normalizer.fit(lambda: ({"x": part} for part in np.array_split(values, 3)), len(values))
    mean, inverse_deviation, *origin = normalizer.statistics["x"]
    return np.array([mean + sum(origin), 1 / inverse_deviation])


@pytest.mark.parametrize("is_played", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape", "values"), [("float32", (), 100), ("float32", (2,), 2), ("int64", (2,), 100)]
)
@pytest.mark.parametrize(
    "cells",
    [
        {0: 999_999_999},
        {3000: -9999},
        {5: 1e18, 9: -1e9},
        {1000: 1e9, 2000: 3e7},
        dict.fromkeys(range(7, ROWS, 90), 99999),
    ],
)
def test_far_cells_leave_the_statistics_as_they_were(is_played, dtype, shape, values, cells):
    clean = np.random.default_rng(0).integers(values, size=(ROWS, *shape)).astype(dtype)
    clean += (np.random.default_rng(1).random(clean.shape) * (values > 2)).astype(dtype)
    spoiled = clean.copy()
    spoiled.reshape(ROWS, -1)[list(cells), 0] = list(cells.values())
    np.testing.assert_allclose(statistics(spoiled, is_played), statistics(clean, is_played), rtol=0.03)
    assert statistics(spoiled, is_played, False)[1].max() > 4 * statistics(clean, is_played)[1].max()


@pytest.mark.parametrize("is_played", [False, True])
def test_ordinary_columns_are_standardised_as_without_screening(is_played):
    random = np.random.default_rng(0)
    is_event = random.random(ROWS) < 0.005
    columns = [random.normal(size=ROWS), random.lognormal(size=ROWS), is_event, np.arange(ROWS), np.arange(ROWS) % 3]
    values = np.float32(np.column_stack(columns))
    np.testing.assert_equal(statistics(values, is_played), statistics(values, is_played, False))


def test_a_feature_that_moves_for_good_in_play_is_followed():
    values = np.float32(np.random.default_rng(0).random(ROWS) * np.where(np.arange(ROWS) < 1000, 1e-6, 1))
    np.testing.assert_allclose(statistics(values, True), statistics(values, True, False), rtol=0.01)


def test_only_a_lone_reward_far_beyond_many_others_is_an_outlier():
    ones = np.ones(200)
    assert outlying_reward(np.append(ones, -1e9)) == 200
    for rewards in (np.append(ones, [1e9, 1e9]), np.append(ones, 1000), np.append(0 * ones, 1e9), np.array([1, 1e9])):
        assert outlying_reward(rewards) is None


def test_one_cell_in_an_observation_and_one_in_the_rewards_do_not_spoil_what_is_learned(caplog):
    random = np.random.default_rng(0)
    x, action = random.uniform(0, 100, 2000), random.integers(2, size=2000)
    rows = {"x": x.copy(), "action": action, "reward": 1.0 * (action == (x > 50))}
    rows["x"][3] = rows["reward"][4] = 999_999_999
    columns = {"observation": {"x": "number"}, "action": {"action": "category"}, "reward": "reward"}
    settings = small("cql", steps=600, learning_rate=0.01)
    with tfq.start("cql", data=pa.table(rows), columns=columns, **settings) as training:
        list(training)
        chosen = training._trainer.loop.policy.assess({"x": np.float32(x)}).distribution.greedy()[:, 0]
    assert (chosen == (x > 50)).mean() > 0.97
    assert "One reward, 1e+09, is over 10,000 times as large as any other, and is learned as 1." in caplog.text
