"""File systems and containers unlike the one that the tests run in."""

import errno
import os
import stat
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import small

import tfq
from tfq.experiments.execution import Execution
from tfq.experiments.pools.factory import checked_pool
from tfq.runs.resolve import resolve
from tfq.utils import machine as cgroups
from tfq.utils.files import write_text
from tfq.utils.machine import available_bytes, require_room, share_machine, usable_cores

GB = 10**9


def fsync_fails(monkeypatch, number, for_kind):
    real = os.fsync

    def fsync(descriptor):
        if for_kind(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("for_kind", [stat.S_ISDIR, bool], ids=["folders", "everything"])
def test_a_run_works_on_a_mount_that_cannot_sync(for_kind, monkeypatch, caplog):
    fsync_fails(monkeypatch, errno.EINVAL, for_kind)
    run = tfq.train("a2c", "toys:Counter", **small("a2c"))
    assert (run.export_dir / "1").is_dir()
    assert "Cannot write" not in caplog.text


def test_a_sync_that_loses_data_is_an_error(monkeypatch):
    Path("file").write_text("old")
    fsync_fails(monkeypatch, errno.EIO, stat.S_ISREG)
    with pytest.raises(tfq.RunError, match="Cannot write file"):
        write_text(Path("file"), "new")
    assert Path("file").read_text() == "old"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a host with 64 cores and 256 GB, for a process that holds half a gigabyte."""
    monkeypatch.setenv("TFQ_JOBS", "1")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GB, available=200 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB // 2, vms=GB))
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")

    def limit(membership, files):
        cgroups.MEMBERSHIP.write_text(membership)
        for name, content in files.items():
            (cgroups.MOUNT / name).parent.mkdir(parents=True, exist_ok=True)
            (cgroups.MOUNT / name).write_text(f"{content}\n")

    return limit


def jobs_for_twenty_seeds():
    return checked_pool(resolve({"algo": "a2c", "env": "toys:Counter", **small("a2c")}), 20, Execution()).capacity


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"cpu.max": "200000 100000", "memory.max": 8 * GB}),
        (
            "4:memory:/docker/a1\n2:cpu,cpuacct:/docker/a1\n0::/\n",
            {"cpu/cpu.cfs_quota_us": 150000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 8 * GB},
        ),
        (
            "0::/slurm/job/step\n",
            {
                "slurm/job/step/cpu.max": "max 100000",
                "slurm/job/step/memory.max": "max",
                "slurm/job/cpu.max": "100000 50000",
                "slurm/job/memory.max": 8 * GB,
                "slurm/memory.max": 100 * GB,
            },
        ),
    ],
    ids=["version 2", "version 1", "set further up"],
)
def test_jobs_share_what_a_container_may_use(container, membership, files):
    container(membership, files)
    assert (usable_cores(), jobs_for_twenty_seeds(), available_bytes()) == (2, 2, 7.5 * GB)
    share_machine(2)
    assert (usable_cores(), available_bytes()) == (1, 3.5 * GB)
    with pytest.raises(tfq.UsageError, match=r"3\.5 GB of memory that is available to each of 2 jobs"):
        require_room({"buffer_size": 5 * GB})


def test_no_more_jobs_start_than_the_memory_holds(container):
    container("0::/\n", {"cpu.max": "max 100000", "memory.max": 4 * GB})
    assert (usable_cores(), jobs_for_twenty_seeds()) == (64, 4)


def test_without_limits_the_host_counts(container):
    assert (usable_cores(), available_bytes()) == (64, 200 * GB)
    container("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert jobs_for_twenty_seeds() == 20
