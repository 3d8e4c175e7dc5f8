"""Exact copies of an episode are no evidence, and honest repeats are."""

import numpy as np
import pandas as pd
import pytest
from gate_logs import WORLDS, columns_of, joined_badly, noise

import tfq
from tfq.config.types import table_named
from tfq.datasets.leakage.learned_rows import LearnedRows
from tfq.datasets.leakage.overlap import overlap_with
from tfq.datasets.read import read_dataset
from tfq.datasets.splits import held_out_rows


def read(table, reader=2, **more):
    return read_dataset(table_named(table, "data"), columns_of(table) | more, None, reader=reader)


def by_region(row):
    return "a" if row["region"] == "north" else "b"


def estimated(table):
    return tfq.evaluate(by_region, data=table, columns=columns_of(table), against="logged")


@pytest.mark.parametrize("world", ["numbers", "categories"])
def test_copies_narrow_no_interval(world):
    table = noise(world, 0, 1000)
    clean, copied = estimated(table), estimated(joined_badly(table))
    assert copied.effective_episodes == pytest.approx(clean.effective_episodes, rel=0.01)
    for interval in (lambda each: each.ci95, lambda each: each.difference_ci95, lambda each: each.against["ci95"]):
        assert np.ptp(interval(copied)) == pytest.approx(np.ptp(interval(clean)), rel=0.1)
    assert np.ptp(copied.constant["difference_ci95"]) > 0.9 * np.ptp(clean.constant["difference_ci95"])


@pytest.mark.slow
def test_copied_noise_is_seldom_better():
    found = [estimated(joined_badly(noise("numbers", seed, 500))) for seed in range(30)]
    assert sum(each.trusted and each.difference_ci95[0] > 0 for each in found) <= 1


def test_check_counts_the_copies():
    table = noise("numbers", 0, 500)
    for copied, count in ((joined_badly(table), "2,000 of 2,500"), (pd.concat([table, table[:1]]), "1 of 501")):
        (warning,) = tfq.check(data=copied, columns=columns_of(table)).warnings
        assert warning.startswith(f"{count} episodes are exact copies")
    assert tfq.check(data=joined_badly(table, 30), columns=columns_of(table)).problems == []


def test_a_copy_may_have_gaps():
    table = noise("numbers", 0, 500)
    table.loc[::3, "v"] = np.nan
    assert read(joined_badly(table)).design_effect == 5


def honest_tables():
    random = np.random.default_rng(0)
    yield from (noise(world, 0, rows) for world in WORLDS for rows in (60, 500, 5000))
    clicks = noise("clicks", 0, 5000)
    customers = noise("numbers", 0, 5000)[[*"vwxyz"]]
    # The same customers come back, or new ones have only zeros, or each cell has a few prices.
    yield clicks.assign(region="north", plan="p").join(customers.loc[clicks.index % 200].reset_index(drop=True))
    yield clicks.join(customers.mul(random.random(5000) < 0.7, axis=0).abs())
    prices = clicks.groupby(["region", "plan", "offer"]).r.transform(lambda _: random.uniform(1, 9))
    yield clicks.assign(r=prices.round(2) * random.integers(1, 9, 5000))
    yield clicks.assign(r=prices)
    yield clicks.assign(offer="a", r=1.0)


def test_honest_repeats_count_in_full():
    for number, table in enumerate(honest_tables()):
        log = read(table)
        assert (len(set(log.clusters)), log.remarks) == (len(table), []), number


def test_only_a_whole_episode_is_a_copy():
    table = noise("numbers", 0, 400).assign(customer=np.arange(400) // 4)
    again = table[:40].assign(customer=table.customer[:40] + 100)
    again.loc[39, "r"] = 7
    assert read(pd.concat([table, again]), episode="customer").clusters[100:].tolist() == [*range(9), 100]


def test_copies_are_held_out_together_and_known_again():
    table = joined_badly(noise("numbers", 0, 1000))
    log = read(table)
    is_held_out = held_out_rows(log, 0.1)
    assert (is_held_out.sum(), set(table.index[is_held_out]) & set(table.index[~is_held_out])) == (500, set())
    overlap = overlap_with(LearnedRows.of(log, 0.1), read(table.assign(r=table.r * 5)))
    assert (overlap.is_blurred, overlap.is_learned[~is_held_out].all()) == (False, True)
    assert overlap.is_learned[is_held_out].mean() < 0.03


def test_a_run_of_the_first_release_keeps_its_split():
    table = joined_badly(noise("numbers", 0, 100))
    expected = held_out_rows(read(noise("numbers", 0, 500)), 0.1)
    assert held_out_rows(read(table, reader=1), 0.1).tolist() == expected.tolist()
