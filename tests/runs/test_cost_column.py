"""Checkpoints of format 2 have another name for the replay buffer's costs."""

import json
import zipfile
from pathlib import Path

from helpers import assert_same_run, small, without_export

import tfq
from tfq.training.launch import reopen


def as_format_2(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (tree,) = (name for name in members if name.endswith(".json"))
    state = json.loads(members[tree]) | {"format": 2}
    columns = state["loop"]["memory"]["buffer"]["columns"]
    columns["step cost"] = columns.pop("cost")
    with zipfile.ZipFile(checkpoint, "w") as archive:
        for name, content in (members | {tree: json.dumps(state)}).items():
            archive.writestr(name, content)


def test_a_buffer_with_costs_resumes_exactly_from_format_2():
    settings = small("sac", cost_limit=4, eval_freq=32, eval_episodes=1)
    without_export(tfq.start("sac", "problems:Market", out="whole", **settings))
    with tfq.start("sac", "problems:Market", out="parts", **settings) as training:
        assert next(report for report in training if report.step > 24).step < 64
    as_format_2(max(Path("parts/checkpoints").glob("*.zip")))
    without_export(reopen("parts", None))
    assert_same_run("whole", "parts")
