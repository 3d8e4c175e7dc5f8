"""Training rows that come back, in any form, never count for a policy."""

import numpy as np
import pytest
from gate_logs import DISGUISES, WORLDS, columns_of, noise

import tfq
from tfq.config.types import table_named
from tfq.datasets.leakage.learned_rows import LearnedRows, from_bytes, to_bytes
from tfq.datasets.leakage.overlap import overlap_with
from tfq.datasets.read import read_dataset
from tfq.datasets.splits import held_out_rows


def read(table, **more):
    return read_dataset(table_named(table, "data"), columns_of(table) | more, None)


def learned(table, **more):
    (record,) = from_bytes(to_bytes([LearnedRows.of(read(table, **more), 0.1)]), "rows")
    return record


@pytest.mark.parametrize("disguise", ["same", "reward times 5", "other reward", "one region", "shuffled", "rounded"])
def test_exactly_the_learned_rows_are_known_again(disguise):
    table = noise("numbers", 0).assign(row=range(2000))
    was_learned = ~held_out_rows(read(table), 0.1)
    changed = DISGUISES[disguise](table, noise("numbers", 1), np.random.default_rng(0))
    overlap = overlap_with(learned(table), read(changed))
    assert not overlap.is_blurred
    assert overlap.is_learned[was_learned[changed.row]].mean() > 0.995
    assert overlap.is_learned[~was_learned[changed.row]].mean() < 0.02


@pytest.mark.parametrize("world", WORLDS)
def test_a_new_log_loses_no_rows(world):
    record = learned(noise(world, 0))
    overlaps = [overlap_with(record, read(noise(world, seed, rows))) for seed in range(1, 6) for rows in (300, 20_000)]
    assert not any(each.is_blurred or each.is_learned.mean() > 0.005 for each in overlaps)


def test_a_customer_whose_first_months_were_learned_does_not_count():
    table = noise("numbers", 0, 4000).assign(customer=np.arange(4000) % 500)
    record = learned(table[:2000][table.customer[:2000] < 300], episode="customer")
    is_learned = overlap_with(record, read(table, episode="customer")).is_learned
    assert (is_learned[:300].mean(), is_learned[300:].mean()) == pytest.approx((0.9, 0), abs=0.02)


def test_a_damaged_list_is_refused():
    content = to_bytes([learned(noise("numbers", 0))])
    with pytest.raises(tfq.RunError, match="rows is damaged"):
        from_bytes(content[:5000] + bytes(100) + content[5100:], "rows")
