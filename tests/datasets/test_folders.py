import json
import os
from pathlib import Path

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from tables import saved

import tfq
from tfq.datasets.read import read_dataset
from tfq.utils.errors import UnfitData

COLUMNS = {"observation": {"x": "number"}, "action": {"a": "category"}, "reward": "r"}
MONTHS = list(range(1, 13))
YEAR = pa.table({"who": ["A"] * 12, "month": MONTHS, "x": MONTHS, "a": ["up", "down"] * 6, "r": MONTHS})


def read(path, **changes):
    return read_dataset(path, COLUMNS | changes, None)


def write(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(rows, path)


def write_parts():
    for index in range(12):
        write(f"t/part-{index}.parquet", YEAR[index : index + 1])


def test_numbered_files_are_read_in_the_order_of_their_numbers():
    write_parts()
    assert read("t", episode="who").reward.tolist() == MONTHS


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_partition_keys_order_the_files_and_are_columns(form):
    rows = YEAR.set_column(3, "a", pa.array(["a/b c", "über"] * 6))
    pyarrow.dataset.write_dataset(rows, "t", format=form, partitioning=["month", "a"], partitioning_flavor="hive")
    log = read("t", episode="who", observation={"month": "category"})
    assert log.reward.tolist() == MONTHS
    assert log.spec.observations.leaves[0].categories == tuple(MONTHS)
    assert (log.spec.actions.categories, log.choice[:, 0].tolist()) == (("a/b c", "über"), [0, 1] * 6)
    assert read("t", order="month", observation={"month": "number"}).observation["month"].tolist() == MONTHS


def test_a_partition_of_nulls_is_empty_and_a_files_own_column_comes_first():
    write("t/_day=__HIVE_DEFAULT_PARTITION__/x=99/0.parquet", YEAR)
    assert read("t").observation["x"].tolist() == MONTHS
    assert read("t", observation={"_day": "category"}).spec.observations.leaves[0].categories == (None,)


def test_links_are_followed_and_no_file_is_read_twice():
    write("t/half=1/0.parquet", YEAR[:6])
    write("elsewhere/0.parquet", YEAR[6:])
    links = {"t/half=2": "../elsewhere", "t/first": "half=1", "t/loop": ".", "t/a.parquet": "half=1/0.parquet"}
    for link, target in links.items():
        os.symlink(target, link)
    assert read("t", observation={"half": "number"}).observation["half"].tolist() == [1] * 6 + [2] * 6
    os.symlink("../unmounted", "t/half=3")
    with pytest.raises(UnfitData, match=r"t/half=3 links to \.\./unmounted, which cannot be read"):
        read("t")


def test_a_delta_table_gives_its_live_rows():
    deltalake.write_deltalake("lake/my t", YEAR, partition_by=["a"])
    table = deltalake.DeltaTable("lake/my t")
    table.delete("month > 10")
    table.update({"r": "r + 100"}, predicate="month = 3")
    later = YEAR[11:].append_column("done", pa.array([True]))
    deltalake.write_deltalake("lake/my t", later, mode="append", schema_mode="merge")
    log = read("lake/my t", episode="who", order="month", terminated="done")
    assert log.reward.tolist() == [1, 2, 103, 4, 5, 6, 7, 8, 9, 10, 12]
    assert log.choice[:, 0].tolist() == [1, 0] * 5 + [0]
    assert log.terminated.tolist() == [False] * 10 + [True]
    with pytest.raises(UnfitData, match="keeps its rows in no order"):
        read("lake/my t", episode="who")
    for around_or_within in ("lake", "lake/my t/a=up"):
        with pytest.raises(UnfitData, match=r"my t is a table of Delta Lake, .* Give that folder itself"):
            read(around_or_within)


def test_a_delta_table_that_its_library_cannot_give_to_arrow_is_refused():
    deltalake.write_deltalake("t", YEAR, configuration={"delta.enableDeletionVectors": "true"})
    with pytest.raises(UnfitData, match=r"Cannot read the Delta Lake table t: .*deletionVectors.* Export its rows"):
        read("t")
    Path("u/_delta_log").mkdir(parents=True)
    saved("{", f"u/_delta_log/{0:020}.json")
    with pytest.raises(UnfitData, match="Cannot read the Delta Lake table u"):
        read("u")


@pytest.mark.parametrize(
    ("kind", "record"), [("Iceberg", "metadata/00001-5e.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")]
)
def test_other_tables_with_outdated_files_are_refused_by_name(kind, record):
    write("lake/t/data/0.parquet", YEAR)
    Path("lake/t", record).parent.mkdir()
    saved("{}", f"lake/t/{record}")
    for path in ("lake", "lake/t", "lake/t/data"):
        with pytest.raises(UnfitData, match=f"lake/t is a table of {kind}"):
            read(path)


def test_a_run_reads_its_folder_to_the_end_as_it_began(monkeypatch):
    write_parts()
    write("elsewhere/0.parquet", YEAR)
    os.symlink("../elsewhere", "t/linked")
    first = read_dataset("t", COLUMNS, None, reader=1)
    np.testing.assert_array_equal(first.reward, [1, 2, 11, 12, *range(3, 11)])
    with monkeypatch.context() as patched:
        patched.setattr("tfq.training.launch.READER", 1)
        tfq.train("bc", data="t", columns=COLUMNS, steps=2, out="run")
    status = json.loads(Path("run/run.json").read_text())
    del status["reader"]
    saved(json.dumps(status), "run/run.json")
    assert tfq.resume("run", steps=4).steps == 4
    write("t/part-12.parquet", YEAR)
    with pytest.raises(tfq.UsageError, match="has changed since this run was saved, or the release that began the run"):
        tfq.resume("run", steps=6)
