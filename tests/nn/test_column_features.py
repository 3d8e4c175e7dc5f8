import datetime

import numpy as np
import pandas as pd
import pytest
from helpers import small
from warehouse import MONDAY, ROW, STORES, columns_with, customers

import tfq
from tfq.algorithms.bc import BCSettings
from tfq.config.columns import columns_of
from tfq.datasets.read import read_dataset
from tfq.nn.preprocessing import Features


def features_of(values, kind, asked, **changes):
    table = pd.DataFrame({"x": values, "a": "only", "r": 0})
    columns = {"observation": {"x": kind}, "action": {"a": "category"}, "reward": "r"} | changes
    log = read_dataset(table, columns_of(columns), None)
    features = Features(spec := log.spec.observations, BCSettings(algo="bc", data="table"))
    normalizer = features.normalizer()
    pieces = [{"x": each} for each in np.array_split(log.observation["x"], 2)]
    normalizer.fit(lambda: pieces, len(values))
    rows = np.array([spec.flatten({"x": each})["x"] for each in asked])
    return features({"x": rows}, normalizer.statistics)["feature_0"]


def test_a_missing_number_is_the_mean_of_the_others_with_a_flag():
    seen = features_of([None, None, None, 10, None, 14], "number", [10, 16, None])
    np.testing.assert_allclose(seen, [[-1, 0], [2, 0], [0, 1]])


def test_an_unknown_category_is_the_mean_of_the_known():
    seen = features_of(["a", "a", "b", None], "category", ["b", None, "new"], unknown=["x"])
    np.testing.assert_allclose(seen, [[0, 1, 0, 0], [0, 0, 1, 0], [0.5, 0.25, 0.25, 0]])


def test_a_date_is_a_trend_that_ends_with_the_table_and_a_place_in_each_period():
    asked = ["2024-01-04T06:00", "2024-01-10T12:00", "2030-01-03"]
    seen = features_of(["2024-01-01T00:00", "2024-01-15T00:00", "2024-01-08T12:00"], "date", asked)
    assert seen[2, 0] == pytest.approx((14 - 21.5 / 3) / np.std([0, 14, 7.5]), 1e-3)
    np.testing.assert_allclose(seen[:, 1:3], [[1, 0], [0, -1], [0, 1]], atol=1e-6)
    # 1970 began on a Thursday.
    np.testing.assert_equal(seen[:, 3:], np.eye(7)[[0, 6, 0]])


@pytest.mark.slow
def test_a_policy_learns_from_gaps_weekdays_and_a_large_category():
    table = customers(3000, more_columns=30)
    is_weekend = [day is not None and day.weekday() > 4 for day in table.Signup]
    table = table.assign(Offer=np.where(table.Balance.isna(), "ask", "know"), Gift=is_weekend, Price=table.Store % 3)
    columns = columns_with(30, action=dict.fromkeys(["Offer", "Gift", "Price"], "category"), probability=None)
    settings = small("bc", steps=400, learning_rate=0.01, net_arch=[32], xla=True)
    policy = tfq.load(tfq.train("bc", data=table, columns=columns, **settings))
    row = ROW | {f"x{index}": 0 for index in range(30)}
    assert [policy.act(row | {"Balance": each})["Offer"] for each in (None, 50)] == ["ask", "know"]
    days = [MONDAY + datetime.timedelta(700 + day) for day in range(7)]
    assert [policy.act(row | {"Signup": day})["Gift"] for day in days] == [False] * 5 + [True] * 2
    assert [policy.act(row | {"Store": store})["Price"] for store in range(STORES)] == [0, 1, 2] * (STORES // 3)
