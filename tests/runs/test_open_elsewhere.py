"""Tables and pictures that another program has open, which on Windows keeps them from being written."""

import errno
import os
from pathlib import Path

import pytest
from helpers import small

import tfq
from tfq.experiments.pools.folder_sync import FolderReceiver, FolderSender
from tfq.runs.monitor import LogFile


@pytest.fixture
def held(monkeypatch):
    """The names of the files that cannot be replaced."""
    names = set()
    replace = Path.replace

    def unless_held(self, target):
        if Path(target).name in names:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", unless_held)
    return names


def test_a_study_outlasts_its_open_table_and_brings_it_up_to_date(held, forked_workers, caplog):
    plan = {"trials": 2, "finalists": 1, "final_seeds": 1, "jobs": 1, "out": "study"}
    settings = small("a2c", eval_freq=32, eval_episodes=1)
    held.add("trials.csv")
    assert tfq.tune("a2c", "toys:Counter", **plan, **settings).config.is_file()
    assert "trials.csv: Access is denied" in caplog.text
    held.clear()
    tfq.tune("a2c", "toys:Counter", **plan, **settings)
    assert len(Path("study/trials.csv").read_text().splitlines()) == 3


def test_a_seed_comes_home_from_a_cluster_past_its_open_table_and_picture(held):
    Path("there").mkdir()
    original, copy = FolderSender(Path("there")), FolderReceiver(Path("here"))
    for content in ("first", "the second"):
        for name in ("run.json", "monitor.csv", "curves.png"):
            Path("there", name).write_text(content)
        for item in original.changes():
            copy.take(item)
        held |= {"monitor.csv", "curves.png"}
    assert (Path("here/run.json").read_text(), Path("here/monitor.csv").read_text()) == ("the second", "first")


def test_a_log_that_stops_taking_rows_is_given_up_with_one_warning(caplog):
    log = LogFile(Path("monitor.csv"), lambda: None)
    log.write(b"row\n")
    assert log.sync() == 4
    with Path("monitor.csv").open("rb") as read_only:
        os.dup2(read_only.fileno(), log._file.fileno())
    log.write(b"more\n")
    log.write(b"more\n")
    assert (log.sync(), caplog.text.count("goes on without this log")) == (4, 1)
