"""Tables as BigQuery, Snowflake, Athena and Spark write them."""

import datetime
import gzip
import json
import uuid
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from tables import HEADER, as_csv, changed, log_of, orders, saved, with_cell

from tfq.utils.errors import UnfitData

ROWS = orders()
DATED = {"observation": {"Date": "date", "Balance": "number"}}
DAYS = [(row[1] - datetime.date(1970, 1, 1)).days for row in ROWS]


def arrow_table():
    return pa.Table.from_pylist([dict(zip(HEADER, row, strict=True)) for row in ROWS])


def midnight(day, zone="UTC"):
    return datetime.datetime.combine(day, datetime.time(), datetime.UTC).astimezone(ZoneInfo(zone))


SPELLINGS = {
    "ISO": str,
    "BigQuery": lambda day: f"{day} 00:00:00{'.000001' * (day.day % 2)} UTC",
    "Snowflake": lambda day: f"{midnight(day, 'America/Los_Angeles'):%Y-%m-%d %H:%M:%S.000 %z}",
    "Snowflake in UTC": lambda day: f"{day} 00:00:00.000000000 Z",
    "Athena": lambda day: f"{midnight(day, 'Europe/Berlin'):%Y-%m-%d %H:%M:%S}.000 Europe/Berlin",
    "Postgres": lambda day: f"{day} 00:00:00+00",
    "German": lambda day: f"{day:%d.%m.%Y}",
    "digits": lambda day: f"{day:%Y%m%d}",
    "seconds": lambda day: int(midnight(day).timestamp()),
    "milliseconds": lambda day: int(midnight(day).timestamp()) * 1000,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_timestamp_is_a_date_and_an_order(spelling):
    log = log_of(saved(changed(ROWS, "Date", SPELLINGS[spelling])[::-1]), **DATED)
    assert log.observation["Date"].tolist() == DAYS


def test_a_date_may_be_missing_but_not_unclear():
    log = log_of(saved(with_cell(with_cell(ROWS, 2, Date="NULL"), 3, Date="")), order=None, **DATED)
    np.testing.assert_equal(log.observation["Date"], [np.nan, np.nan, *DAYS[2:]])
    assert log.spec.observations.leaves[0].periods == ("week",)
    for cell, fault in (("01/02/2025", "could be %d/%m/%Y or %m/%d/%Y"), (45000, "is not a known form of date")):
        with pytest.raises(UnfitData, match=f"row 2, column 'Date': .* {fault}"):
            log_of(saved(changed(ROWS, "Date", lambda _, cell=cell: cell)), order=None, **DATED)


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)])
def test_uuids_are_read_as_they_print(kind):
    ids = [uuid.UUID(int=(int(row[0][1:]) + 240) << 120) for row in ROWS]
    table = arrow_table().set_column(0, "Customer", pa.array([each.bytes for each in ids], kind))
    pyarrow.parquet.write_table(table, "o.parquet")
    assert log_of("o.parquet").fingerprint == log_of(saved(ROWS)).fingerprint
    leaf = log_of("o.parquet", observation={"Customer": "category"}).spec.observations.leaves[0]
    assert leaf.categories[0] == str(ids[0])


def test_the_fields_of_a_struct_are_columns():
    table = arrow_table()
    account = pa.StructArray.from_arrays([table["Balance"].combine_chunks()], ["balance"])
    who = pa.StructArray.from_arrays([account], ["account"], mask=pa.array([True] + [False] * 59))
    pyarrow.parquet.write_table(table.append_column("who", who), "o.parquet")
    (values,) = log_of("o.parquet", observation={"who.account.balance": "number"}).observation.values()
    np.testing.assert_allclose(values, [np.nan, *(row[2] for row in ROWS[1:])])


def test_the_parts_of_spark_leave_out_nulls_and_may_be_empty():
    rows = [[*row[:2], None if index < 30 else row[2], *row[3:]] for index, row in enumerate(ROWS)]
    lines = [
        json.dumps({name: cell for name, cell in zip(HEADER, row, strict=True) if cell is not None}, default=str)
        for row in rows
    ]
    Path("out").mkdir()
    saved("\n".join(lines[:30]), "out/part-00000-1a-c000.json")
    saved(gzip.compress(b""), "out/part-00001-1a-c000.json.gz")
    saved("", "out/part-00002-1a-c000.json")
    saved(gzip.compress("\n".join(lines[30:]).encode()), "out/part-00003-1a-c000.json.gz")
    saved("{}", "out/schema.json")
    log = log_of("out")
    assert log.fingerprint == log_of(saved(rows)).fingerprint
    assert "such as out/schema.json" in log.remarks[0]


def test_files_without_a_suffix_are_known_by_their_content():
    Path("out").mkdir()
    pyarrow.parquet.write_table(arrow_table()[:20], "out/20260101_120000_00001_abcde_0")
    pyarrow.parquet.write_table(arrow_table()[:0], "out/20260101_120000_00001_abcde_1")
    saved(as_csv(ROWS[20:]), "out/000000_0")
    saved(as_csv([]), "out/000001_0")
    assert log_of("out").fingerprint == log_of(saved(ROWS)).fingerprint
