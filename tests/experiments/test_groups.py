"""Several seeds in processes of their own."""

import json
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from helpers import CHILD_ENV, TFQ, assert_same_run, cli, episodes_of, is_alive, last_state, set_flags, small, wait_for

import tfq
from tfq.envs.isolation.main_script import Script
from tfq.experiments.groups import Group
from tfq.experiments.pools.jobs import Job
from tfq.experiments.pools.local import LocalPool
from tfq.experiments.pools.local_worker import Setup
from tfq.runs.resolve import resolve
from tfq.utils.machine import share_machine, usable_cores

SETTINGS = small("a2c", xla=False, steps=200)
TRAIN = ["train", "--algo=a2c", "--env=toys:Mined", "--out=group", *set_flags(SETTINGS)]


def statuses():
    return sorted(json.loads(path.read_text())["status"] for path in Path("group").glob("*/run.json"))


@pytest.mark.slow
def test_a_dead_seed_stops_no_other_and_resume_finishes_it(forked_workers):
    (mine := Path("mine").absolute()).touch()
    failed = cli(*TRAIN, f"--env-kwarg=mine={mine}", "--seeds=3,5-6", "--jobs=2")
    assert failed.exit_code == 1
    assert "1 of 3 seeds failed" in failed.stderr
    assert "exit code -9" in failed.stderr
    assert statuses() == ["finished", "finished", "running"]

    assert cli("resume", "group").exit_code == 0
    assert [len(list(path.iterdir())) for path in Path("group").glob("seed_*/export")] == [1, 1, 1]
    alone = tfq.train("a2c", "toys:Mined", env_kwargs={"mine": str(mine)}, seed=5, **SETTINGS)
    assert_same_run(alone.path, "group/seed_5")
    assert "is finished" in cli("resume", "group").stdout
    assert "already holds a run" in cli(*TRAIN, f"--env-kwarg=mine={mine}", "--seeds=9").stderr
    assert "is a group" in cli("evaluate", "group").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "code", "status"), [(signal.SIGINT, 130, "stopped"), (signal.SIGKILL, -9, "running")]
)
def test_a_stopped_group_leaves_no_process(number, code, status):
    flags = ["train", "--algo=a2c", "--env=worker_toys:Hangs", "--out=group", "--steps=1e9", "--set=xla=off"]
    flags += ["--env-kwarg=note=hung", f"--env-kwarg=at={400 if code < 0 else -1}"]
    parent = psutil.Popen(
        [*TFQ, *flags, "--seeds=0,1", "--jobs=1"],
        env=CHILD_ENV,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    monitor = Path("group/seed_0/monitor.csv")
    wait_for(lambda: monitor.exists() and monitor.read_text().count("\n") > 20)
    wait_for(lambda: code > 0 or Path("hung").exists())
    assert "Another process" in cli("resume", "group").stderr
    children = parent.children(recursive=True)
    parent.send_signal(number)
    assert ("tfq resume group" in parent.communicate(timeout=60)[1]) == (number == signal.SIGINT)
    assert parent.returncode == code
    wait_for(lambda: not any(map(is_alive, children)))
    assert statuses() == [status]


@pytest.mark.slow
def test_a_pool_that_closes_waits_for_a_slow_save_and_not_for_a_hung_step(caplog, capfd, forked_workers):
    hung = {"env": "worker_toys:Hangs", "env_kwargs": {"note": "hung", "at": 400}, "checkpoint_freq": 20}
    slow = {"env": "worker_toys:SavesSlowly", "env_kwargs": {"seconds": 5}, "checkpoint_freq": 0}
    with closing(LocalPool(2, Setup(2, False, Script()))) as pool:
        for name, changes in {"hung": hung, "slow": slow}.items():
            settings = resolve({"algo": "a2c", **SETTINGS, "steps": 10**9, **changes})
            pool.submit(Job(name, settings, Path("group", name).absolute()))
        # Past the first update, which is slow to trace.
        reports = 0
        while reports < 3 or not Path("hung").exists():
            reports += pool.receive()[0].name == "slow"
    assert not psutil.pid_exists(int(Path("hung").read_text()))
    assert (statuses(), last_state("group/slow")["step"] > 0) == (["stopped", "stopped"], True)
    assert "hung did not save itself" in caplog.text
    assert "stuck in Hangs.step" in capfd.readouterr().err
    assert last_state("group/hung")["step"] >= 40


@pytest.mark.slow
def test_workers_see_no_gpu_know_registered_ids_and_start_where_the_command_did(monkeypatch):
    Path("data").mkdir()
    Path("data/prices.csv").touch()
    monkeypatch.setitem(gym.registry, "Wanders-v0", gym.envs.registration.EnvSpec("Wanders-v0", "worker_toys:Wanders"))
    flags = ["--algo=a2c", "--env=Wanders-v0", *set_flags(SETTINGS | {"n_envs": 1}), "--seeds=0-2", "--jobs=2"]
    result = cli("train", *flags, "--out=group")
    assert (result.exit_code, statuses()) == (0, ["finished"] * 3), result.stderr
    assert "tfq plot group " in result.stdout
    assert [path.name for path in Path("data").iterdir()] == ["prices.csv"]
    assert {reward for reward, _ in episodes_of("group/seed_1")} == {"0.0"}, "the worker could see GPUs"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--seeds=1,1", "1 twice"),
        ("--seeds=1.5", "whole numbers"),
        ("--seeds=4-2", "whole numbers"),
        ("--seeds=", "whole numbers"),
        ("--seeds=1,2 --seed=3", "Keep one"),
        ("--jobs=2", "--seeds"),
        ("--actors=2", "--ray ADDRESS"),
        ("--ray=auto", "--actors or --seeds"),
        ("--seeds=1,2 --ray=local", "starts none"),
        ("--seeds=1,2 --env=CartPol-v1", "Unknown environment"),
        ("--seeds=1,2 --env=Pendulum-v1", "sac"),
    ],
)
def test_bad_usage_is_refused_before_any_folder_is_made(flags, words):
    result = cli("train", "--algo=dqn", "--env=CartPole-v1", "--out=group", *flags.split())
    assert (result.exit_code, words in result.stderr, Path("group").exists()) == (2, True, False)


def test_jobs_share_the_cores(monkeypatch):
    monkeypatch.setenv("TFQ_JOBS", "1")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr("tfq.utils.machine.cpu_quota", lambda: 8)
    shares = [share_machine(jobs) or usable_cores() for jobs in (1, 3, 16)]
    assert shares == [8, 2, 1]


def test_a_group_leaves_seeds_that_met_a_limit_or_went_further_and_warns_of_edits(caplog):
    group = Group.create(resolve({"algo": "a2c", "env": "toys:Counter", **SETTINGS}), [0, 1, 2], "group")
    tfq.train("a2c", "toys:Counter", out="group/seed_0", **SETTINGS | {"max_episodes": 2})
    tfq.train("a2c", "toys:Counter", out="group/seed_1", seed=1, **SETTINGS | {"steps": 300})
    group._extend(250)
    assert [job.name for job in group.jobs_left(None)] == ["seed_2"]
    group._warn_of_own_settings()
    assert "seed_0 has started, so it takes max_episodes from its own" in caplog.text
    assert "differ in steps, max_episodes" in cli("plot", "group", "--out=group.png").stderr
    assert "holds groups of its own" in cli("plot", ".", "--out=all.png").stderr

    config = Path("group/seed_0/config.yaml")
    config.write_text(config.read_text().replace("max_episodes: 2", "max_episodes: 9"))
    assert [job.name for job in group.jobs_left(None)] == ["seed_0", "seed_2"]
