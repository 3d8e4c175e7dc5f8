"""What a columns file states in the place of a column."""

import random

import numpy as np
import pytest
from tables import COLUMNS, HEADER, as_csv, changed, log_of, orders, saved

import tfq
from tfq.utils.errors import UnfitData

ROWS = orders()


def test_a_cost_is_taken_off_the_reward():
    log = log_of(saved(ROWS), cost={"month": 2, "year": 0.5})
    np.testing.assert_allclose(log.reward, [row[5] - {"month": 2, "year": 0.5}.get(row[4], 0) for row in ROWS], 1e-5)
    with pytest.raises(UnfitData, match=r"cost holds 'mont', which is none of .* Did you mean month\?"):
        log_of("orders.csv", cost={"mont": 2})


@pytest.mark.parametrize("action", [True, 10, 9.99])
def test_a_cost_finds_an_action_of_any_type(action):
    rows = changed(ROWS, "Offer", lambda offer: action if offer == "year" else type(action)(0))
    paid = log_of(saved(rows)).reward - log_of("orders.csv", cost={action: 3}).reward
    np.testing.assert_allclose(paid, [3 * (row[4] == "year") for row in ROWS], atol=1e-5)


@pytest.mark.parametrize(("stated", "meant"), [(0.3333, 0.3333), ("uniform", 1 / 3), ("1/3", 1 / 3), ("33%", 0.33)])
def test_one_probability_holds_for_every_row(stated, meant):
    np.testing.assert_allclose(log_of(saved(ROWS), probability=stated).probability, [meant] * 60)


def test_uniform_follows_the_mask_and_the_bounds():
    rows = [[*row, row[4] == "month", 1, row[4] == "year"] for row in ROWS]
    masked = log_of(saved(as_csv(rows, [*HEADER, "a", "b", "c"])), mask=["a", "b", "c"], probability="uniform")
    np.testing.assert_allclose(masked.probability, [1 if row[4] == "none" else 0.5 for row in ROWS])
    prices = {"action": {"Balance": [0, 2000]}, "observation": {"Plan": "category"}}
    np.testing.assert_allclose(log_of("orders.csv", probability="uniform", **prices).probability, 1 / 2000)


def test_a_probability_that_the_counts_contradict_is_refused():
    lopsided = [[*row[:4], row[4] if index % 3 == 0 else "none", *row[5:]] for index, row in enumerate(orders(90))]
    with pytest.raises(UnfitData, match=r"one action fills 7\d\.\d% of orders.csv, where that allows about 33.3%"):
        log_of(saved(lopsided), probability="uniform")


def test_rows_run_on_until_a_flag_is_set():
    named = log_of(saved(ROWS)).fingerprint
    assert log_of("orders.csv", episode=None, order=None).fingerprint == named
    steps = [[row[0], index % 5, *row[2:]] for index, row in enumerate(ROWS)]
    assert log_of(saved(steps), episode=None).fingerprint == named
    clock = [[row[0], index, *row[2:]] for index, row in enumerate(ROWS)]
    assert log_of(saved(random.Random(0).sample(clock, 60)), episode=None).fingerprint == named
    cut_off = log_of(saved(ROWS[:-2]), episode=None, order=None, terminated=None, truncated="Churned")
    assert (cut_off.starts[-3:].tolist(), cut_off.terminated.any()) == ([50, 55, 58], False)


def test_a_final_observation_stays_with_its_episode():
    rows = [each for row in ROWS for each in ([row, [*row[:4], "", "", "", ""]] if row[6] else [row])]
    log = log_of(saved(rows), episode=None, order=None)
    assert (log.starts.tolist(), log.terminated.sum()) == (list(range(0, 73, 6)), 12)


def test_cloning_needs_no_reward():
    columns = {key: COLUMNS[key] for key in ("observation", "action")}
    findings = tfq.check(data=saved(orders(90)), columns=columns)
    assert (findings.facts["algorithms"], findings.warnings) == ("bc", [])
    run = tfq.train("bc", data="orders.csv", columns=columns, steps=20, xla=False)
    assert tfq.load(run).act({"Balance": 3, "Plan": "plus", "Note": "unused"}) in ("none", "month", "year")
    with pytest.raises(tfq.UsageError, match="reward is missing"):
        tfq.evaluate(run, data="orders.csv", columns=columns)
