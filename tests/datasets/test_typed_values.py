import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from gymnasium import spaces
from tables import COLUMNS, HEADER, as_csv, log_of, orders, saved

import tfq
from tfq.datasets.read import read_dataset
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UnfitData

PLAIN = {"observation": {"x": "number"}, "action": {"a": "category"}, "reward": "r"}


def read(data, for_rules=False, **changes):
    return read_dataset(data, PLAIN | changes, None, for_rules=for_rules)


def table_of(x, **more):
    return pa.table({"x": x, "a": np.arange(len(x)) % 2, "r": np.arange(len(x))} | more)


def json_lines(rows):
    return saved("".join(f"{json.dumps(row)}\n" for row in rows), "t.jsonl")


@pytest.mark.parametrize(
    ("values", "kind", "categories"),
    [
        ([Decimal(10), Decimal(0), Decimal(2)], pa.decimal128(38, 9), (0, 2, 10)),
        ([Decimal("19.99"), Decimal(0), Decimal(5)], pa.decimal128(38, 9), (0.0, 5.0, 19.99)),
        ([2**63 - 1, -(2**63), 2**63 - 2], pa.int64(), (-(2**63), 2**63 - 2, 2**63 - 1)),
        ([2**63 + 1, 2**63], pa.uint64(), (str(2**63), str(2**63 + 1))),
        ([123456789012.0, 5.0], pa.float64(), (5.0, 123456789012.0)),
    ],
)
def test_a_typed_category_keeps_its_values(values, kind, categories):
    found = read(table_of(pa.array(values, kind)), observation={"x": "category"}).spec.observations.leaves[0].categories
    assert (found, type(found[0])) == (categories, type(categories[0]))


@pytest.mark.parametrize("first", [2**53, 2**63 - 2, 2**63, 2**64 - 3])
def test_huge_ids_stay_apart_and_in_order(first):
    rows = [{"c": {"id": first + r // 2}, "t": first - r, "x": 1e20, "a": r % 2, "r": r} for r in range(6)]
    frame = pd.DataFrame([row | {"c.id": row["c"]["id"]} for row in rows], dtype=object)
    for data in (json_lines(rows), frame):
        log = read(data, episode="c.id", order="t")
        assert (log.episodes, log.reward.tolist()) == (3, [1, 0, 3, 2, 5, 4])
        assert (log.observation["x"] == np.float32(1e20)).all()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"x": 1, "a"', "it is not sound JSON from character 13 on. Write one whole object on each line"),
        ("{'x': 1}", "it is not sound JSON from character 2 on.* in double quotes"),
        ('{"x": 1}{"x": 2}', "it is not sound JSON from character 9 on"),
        ("[1, 2]", r"it holds \[1, 2\], which is no object"),
        ('{"x": "1"}', "'x' is text here, and a number before. Write it in one way"),
        ('{"x": 1, "x": 2}', "it has the key 'x' twice"),
        ('{"x": 1e400}', "it holds a number of over 64 bits"),
    ],
)
def test_a_bad_json_line_is_explained(line, cause):
    with pytest.raises(UnfitData, match=f"^t.jsonl, row 2: {cause}"):
        read(saved(f'{{"x": 1, "a": 1, "r": 1}}\n{line}\n', "t.jsonl"))


def test_frames_of_every_kind_give_the_same_log():
    rows = [[*row[:4], None, None, row[6], None] if row[6] else row for row in orders()]
    frame = pd.DataFrame(rows, columns=HEADER)
    mixed = frame.astype(object).where(frame.notna(), pd.NA)
    mixed.loc[0, "Margin"] = str(mixed.loc[0, "Margin"])
    frames = [frame, frame.convert_dtypes(), frame.convert_dtypes(dtype_backend="pyarrow"), mixed]
    assert {log_of(each).fingerprint for each in frames} == {log_of(saved(rows)).fingerprint}
    lazy = pl.scan_csv("orders.csv")
    assert tfq.check(data=lazy, columns=COLUMNS).facts == tfq.check(data="orders.csv", columns=COLUMNS).facts


def shown(zone, start, steps, minutes=25):
    """Steps of two episodes in the order in which they happened, with what a clock showed. The reward counts them."""
    moments = [start.replace(tzinfo=UTC) + timedelta(minutes=minutes * step) for step in range(steps)]
    local = [moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for moment in moments]
    return [[who, time, 1, "up", step] for step, time in enumerate(local) for who in "AB"]


def rewards_by_time(rows, form="%Y-%m-%d %H:%M:%S", **options):
    text = as_csv([[who, time.strftime(form), *rest] for who, time, *rest in rows], ["who", "t", "x", "a", "r"])
    return read(saved(text), episode="who", order="t", read=options).reward.tolist()


AUTUMN = shown("Europe/Berlin", datetime(2025, 10, 25, 21), 20)


@pytest.mark.parametrize(
    "rows",
    [
        AUTUMN,
        shown("America/New_York", datetime(2024, 11, 3, 2), 20),
        shown("Australia/Sydney", datetime(2025, 4, 5, 12), 20, 20),
    ],
)
def test_the_files_order_settles_the_hour_that_a_clock_shows_twice(rows):
    assert [row[1] for row in rows] != sorted(row[1] for row in rows)
    for given in (rows, rows[::-1], [*rows[:2], *rows]):
        assert rewards_by_time(given) == [*range(20)] * 2
    assert rewards_by_time(rows, "%d %b %Y %I:%M %p") == [*range(20)] * 2


def shuffled(rows):
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]


def test_rows_in_no_order_are_refused_only_where_a_time_may_come_twice():
    with pytest.raises(UnfitData, match=r"row \d+, column 't': this time may come twice.*zone: UTC"):
        rewards_by_time(shuffled(AUTUMN))
    in_utc = shuffled(shown("UTC", datetime(2025, 10, 25, 21), 20))
    assert rewards_by_time(in_utc, zone="UTC") == [*range(20)] * 2
    assert rewards_by_time(in_utc, "%Y-%m-%dT%H:%M:%SZ") == [*range(20)] * 2
    assert rewards_by_time(shuffled(shown("Europe/Berlin", datetime(2025, 7, 1), 20))) == [*range(20)] * 2
    # These hold times that every such clock skips in spring.
    whole_year = shuffled(shown("UTC", datetime(2025, 1, 1), 21_000))
    assert rewards_by_time(whole_year) == [*range(21_000)] * 2


PRICES = [9.99, 19.99, 29.99]


@pytest.mark.parametrize(
    ("column", "own"),
    [
        (pa.array(PRICES), PRICES),
        (pa.array(PRICES, pa.float32()), PRICES),
        (pa.array(map(Decimal, map(str, PRICES)), pa.decimal128(38, 9)), PRICES),
        (pa.array(["$9.99", "1,234,567.89", "5"]), [9.99, 1234567.89, 5.0]),
        (pa.array([2**24 + 1, 1, 0]), [2**24 + 1, 1, 0]),
        (pa.array([2**62 + 1, 1, 0]), [2**62 + 1, 1, 0]),
        (pa.array([str(2**70 + 1), "1.0", "0"]), [2**70 + 1, 1, 0]),
    ],
)
def test_a_log_for_rules_has_the_tables_own_numbers_and_is_the_same_otherwise(column, own):
    table = table_of(column, t=[3, 2, 1])
    log, for_training = read(table, True, order="t"), read(table, order="t")
    found = log.observe_as_logged(np.arange(3))["x"].tolist()[::-1]
    assert (found, type(found[0])) == (own, type(own[0]))
    assert (log.fingerprint, for_training.own_values) == (for_training.fingerprint, {})


def test_own_numbers_reach_an_environments_arrays():
    space = spaces.Dict(x=spaces.Box(0, 50, (1,), np.float64), n=spaces.Box(0, 2**30, (1,), np.int64))
    env = EnvSpec.of(space, describe_actions(spaces.Discrete(2)), 1, None)
    log = read(table_of(PRICES, n=[2**24 + 1] * 3), True, observation={"x": "number", "n": "number"})
    seen = log.in_terms_of(env).observe_as_logged(np.arange(3))
    assert (seen["x"].ravel().tolist(), seen["n"].ravel().tolist()) == (PRICES, [2**24 + 1] * 3)
    for x, dtype in ((1234567.89, np.float64), (19.99, np.float32)):
        recorded = read_dataset(saved(f"x[0],n[0],action,reward\n{x},1,0,1\n"), None, env, for_rules=True)
        seen = recorded.observe_as_logged(np.arange(1))["x"]
        assert (seen.dtype, seen[0, 0], recorded.observation["x"].dtype) == (dtype, dtype(x), np.float32)


def test_a_rule_that_compares_with_a_price_is_judged_on_that_price():
    prices, actions = np.resize(PRICES, 600), np.arange(600) % 2
    table = table_of(prices, r=1 * (actions == (prices >= 19.99)), p=[0.5] * 600)
    result = tfq.evaluate(lambda row: int(row["x"] >= 19.99), data=table, columns=PLAIN | {"probability": "p"})
    assert result.estimate == pytest.approx(1, abs=0.02)
