import errno
import json
import os
import random
import shutil
import signal
import subprocess
import time
import tracemalloc
import zipfile
from functools import partial
from pathlib import Path

import forked
import numpy as np
import psutil
import pytest
from helpers import (
    CHILD_ENV,
    TFQ,
    assert_same_run,
    cli,
    episodes_of,
    is_alive,
    last_state,
    make_loop,
    run_loop,
    scalars_of,
    set_flags,
    small,
    wait_for,
    without_export,
)
from toys import Counter, Faulty, Spaces, Unseeded, box
from worker_toys import freeze_while_saving

import tfq
from tfq.policies.policy import policy_behind

COMMON = {"steps": 2400, "checkpoint_freq": 100, "eval_freq": 800, "eval_episodes": 2}
CASES = {
    "dqn": (
        "LunarLander-v3",
        {"per_alpha": 0.6, "initial_priority": "td_error", "n_envs": 2, "buffer_size": 300, "frame_stack": 2},
    ),
    "a2c": ("Taxi-v4", {"vec_env": "subprocess"}),
    "ppo": ("CartPole-v1", {"recurrent": "lstm", "recurrent_size": 8}),
    "sac": ("Pendulum-v1", {"learning_starts": 700, "warmup_repeat_prob": 0.5, "forgetting": 2}),
    "td3": ("Pendulum-v1", {"noise_type": "ornstein-uhlenbeck", "gradient_steps": 3}),
}


def spawn(*arguments):
    return subprocess.Popen(
        [*TFQ, *map(str, arguments)], env=CHILD_ENV, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saved_step(run):
    return max((int(path.stem[5:]) for path in Path(run).glob("checkpoints/*.zip")), default=0)


def stop(process, number):
    """Returns the exit code, once no process of the run is left."""
    # Frozen first, so that the run cannot finish while a busy machine is still listing its children.
    process.send_signal(signal.SIGSTOP)
    children = psutil.Process(process.pid).children(recursive=True)
    # SIGKILL hits the parent alone, as an out-of-memory kill does. The others go to the group, as Ctrl-C does.
    process.kill() if number == signal.SIGKILL else os.killpg(process.pid, number)
    process.send_signal(signal.SIGCONT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    wait_for(lambda: not any(map(is_alive, children)))
    return process.returncode


@pytest.mark.slow
@pytest.mark.parametrize("algo", CASES)
def test_a_run_that_is_killed_and_signalled_ends_as_one_left_alone(algo):
    env, extra = CASES[algo]
    settings, chance = small(algo, **COMMON, **extra, xla=algo in ("dqn", "sac")), random.Random(algo)
    first, second = chance.randrange(100, 700), chance.randrange(1000, 1500)
    # One case pays for new interpreters.
    start = spawn if algo == "a2c" else forked.Command

    arguments = ["train", "--algo", algo, "--env", env, "--out", "run", *set_flags(settings)]
    if algo in ("dqn", "ppo", "sac"):
        process = forked.Command(*arguments, prepare=partial(freeze_while_saving, first + 100))
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, process)
        assert saved_step("run")
        assert any(Path("run/checkpoints").glob("*.partial"))
    else:
        process = start(*arguments)
        wait_until(lambda: saved_step("run") >= first, process)
        time.sleep(chance.random() / 50)
    assert stop(process, signal.SIGKILL) == -signal.SIGKILL

    second = max(second, saved_step("run") + 1)
    process, number = start("resume", "run"), signal.SIGTERM if algo in ("a2c", "sac") else signal.SIGINT
    wait_until(lambda: saved_step("run") >= second, process)
    assert stop(process, number) == 128 + number
    assert json.loads(Path("run/run.json").read_text())["status"] == "stopped"

    tfq.resume("run")
    without_export(tfq.start(algo, env, out="alone", **settings))
    assert_same_run("run", "alone")
    assert len(list(Path("run/checkpoints").iterdir())) == 2


@pytest.mark.slow
def test_a_slow_rollout_is_saved_half_way_and_a_second_process_is_refused():
    settings = small("ppo", n_envs=1, n_steps=400, steps=300, batch_size=100)
    slow = ["--env=toys:Counter", "--env-kwarg=delay=0.01"]
    process = forked.Command("train", "--algo=ppo", *slow, "--out=run", *set_flags(settings))
    wait_until(lambda: Path("run/monitor.csv").exists() and episodes_of("run"), process)
    with pytest.raises(tfq.UsageError, match="Another process"):
        tfq.resume("run")
    assert stop(process, signal.SIGTERM) == 143
    assert 0 < len(last_state("run")["loop"]["collector"]["rows"]["real"]) < 400
    tfq.resume("run")
    without_export(tfq.start("ppo", Counter, out="alone", **settings))
    assert_same_run("run", "alone")


@pytest.mark.slow
def test_a_kill_before_the_first_checkpoint_starts_again():
    settings = small("dqn", steps=200, checkpoint_freq=0)
    flags = ["--algo=dqn", "--env=CartPole-v1", "--out=run", *set_flags(settings)]
    process = forked.Command("train", *flags, prepare=partial(freeze_while_saving, 1))
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, process)
    stop(process, signal.SIGKILL)
    assert episodes_of("run")
    assert not saved_step("run")
    assert "no checkpoint yet" in cli("export", "run", "--to=base").stderr
    tfq.resume("run")
    assert_same_run("run", tfq.train("dqn", "CartPole-v1", **settings).path)


SCHEDULE = small(
    "dqn", steps=1000, exploration_final_eps=0.1, exploration_fraction=1, train_freq=10, checkpoint_freq=200
)


def leave_at(step, env="CartPole-v1", settings=SCHEDULE):
    with tfq.start("dqn", env, out="run", **settings) as training:
        for report in training:
            if report.step >= step:
                break
    return sorted(Path("run/checkpoints").iterdir())


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("references"), Path.cwd()
    os.chdir(folder)
    leave_at(500)
    os.chdir(before)
    return folder / "run", tfq.train("dqn", "CartPole-v1", out=folder / "whole", **SCHEDULE).path


@pytest.fixture
def checkpoints(references):
    """Of a run named `run` that was left at step 500."""
    shutil.copytree(references[0], "run")
    return sorted(Path("run/checkpoints").iterdir())


def test_schedules_go_on_and_a_finished_run_extends(checkpoints, references):
    assert cli("resume", "run").exit_code == 0
    epsilon = dict(scalars_of("run")["rollout/exploration_rate"])
    assert (epsilon[500], epsilon[510]) == pytest.approx((0.55, 0.541))
    assert_same_run("run", references[1])
    assert "is finished" in cli("resume", "run").stdout
    assert tfq.resume("run", steps=2000).steps == 2000
    assert dict(scalars_of("run")["rollout/exploration_rate"])[1500] == pytest.approx(0.325)
    assert sorted(os.listdir("run/export")) == ["1", "2"]
    assert "steps: 2000\n" in Path("run/config.yaml").read_text()


def flip_a_bit(path):
    with zipfile.ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
    content = bytearray(path.read_bytes())
    content[largest.header_offset + largest.file_size // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip_a_bit,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_without_repeats(damage, checkpoints, references, caplog):
    DAMAGE[damage](checkpoints[-1])
    tfq.resume("run")
    assert "Using the checkpoint of step 400" in caplog.text
    assert checkpoints[-1].with_suffix(".damaged").exists() == (damage != "missing")
    assert_same_run("run", references[1])


@pytest.mark.parametrize("damage", DAMAGE)
def test_without_a_sound_checkpoint_nothing_starts_afresh(damage, checkpoints):
    episodes = episodes_of("run")
    for path in checkpoints:
        DAMAGE[damage](path)
    result = cli("resume", "run")
    assert (result.exit_code, episodes_of("run")) == (1, episodes)
    assert "no usable checkpoint" in result.stderr


def test_a_full_disk_keeps_the_previous_checkpoint(checkpoints, references, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(tfq.RunError, match="No space left on device"):
        patch.setattr(np.lib.format, "write_array", full)
        tfq.resume("run")
    assert sorted(Path("run/checkpoints").iterdir()) == checkpoints
    tfq.resume("run")
    assert_same_run("run", references[1])


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("config.yaml", "gamma: 0.99", "gamma: 0.5", "now says gamma"),
        ("run.json", '"format": 1', '"format": 2', "Upgrade tfq"),
    ],
)
def test_what_contradicts_the_checkpoint_is_refused(checkpoints, file, old, new, message):
    Path("run", file).write_text(Path("run", file).read_text().replace(old, new))
    with pytest.raises(tfq.TfqError, match=message):
        tfq.resume("run")


@pytest.mark.parametrize(("env", "extra"), [(Unseeded, {}), ("CartPole-v1", {"vec_env": "native"})])
def test_an_episode_that_cannot_be_replayed_is_truncated_with_one_warning(env, extra, caplog):
    leave_at(60, env, small("dqn", n_envs=2, steps=100, seed=1, **extra))
    assert tfq.resume("run").steps >= 100
    assert caplog.text.count("are truncated") == 1


def test_a_function_without_a_name_is_asked_for_again():
    leave_at(20, lambda: Counter(), small("dqn"))
    with pytest.raises(tfq.UsageError, match="Pass the same again"):
        tfq.resume("run")
    assert cli("export", "run", "--to", "base").stdout == "base/1\n"
    with pytest.raises(tfq.UsageError, match="spaces have changed"):
        tfq.resume("run", env="CartPole-v1")
    assert tfq.resume("run", env=lambda: Counter()).steps == 64


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("nan", tfq.RunError, "step 50: 'observation'"),
        ("raise", ZeroDivisionError, "step 50"),
        ("huge", tfq.RunError, r"diverged at step \d+: .* loss"),
    ],
)
def test_a_fault_keeps_the_last_good_checkpoint(fault, error, message, monkeypatch):
    settings = small(
        "dqn", checkpoint_freq=40, env_kwargs={"fault": fault, "at": 50}, normalize=False, loss="mse", steps=79
    )
    with pytest.raises(error, match=message):
        tfq.train("dqn", Faulty, out="run", **settings)
    assert (saved_step("run"), json.loads(Path("run/run.json").read_text())["status"]) == (40, "failed")
    monkeypatch.setenv("TOYS_MENDED", "1")
    assert tfq.resume("run").steps == 79


def test_export_of_a_running_run():
    with tfq.start("dqn", "CartPole-v1", out="run", **SCHEDULE) as training:
        next(report for report in training if report.step > 200)
        assert cli("export", "run", "--to", "base").exit_code == 0
        assert "no best policy" in cli("export", "run", "--to", "base", "--checkpoint", "best").stderr
    assert policy_behind(tfq.load("base")).description.scores["policy_steps"] == 200


def test_saving_makes_no_copy_of_the_buffer():
    def wide():
        return Spaces(box(0, 1, (20_000,)))

    settings = small("dqn", steps=1000, learning_starts=1000, buffer_size=1000, normalize=False, checkpoint_freq=0)
    with tfq.start("dqn", wide, out="run", **settings) as training:
        assert list(training)[-1].step == 1000
        tracemalloc.start()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(Path("run/checkpoints").iterdir()).stat().st_size > 80e6 > 3 * peak


@pytest.mark.slow
def test_memory_stays_flat_once_the_buffer_is_full():
    loop = make_loop("dqn", "CartPole-v1", buffer_size=1000, per_alpha=0.6, steps=22_000)
    run_loop(loop, 2000)
    before = psutil.Process().memory_info().rss
    while loop.step < 22_000:
        run_loop(loop, loop.step + 1)
    assert psutil.Process().memory_info().rss - before < 20e6


def test_a_failing_evaluation_costs_no_training(monkeypatch):
    settings = small("dqn", eval_freq=64, checkpoint_freq=0, eval_env="toys:Faulty", eval_env_kwargs={"fault": "raise"})
    with pytest.raises(ZeroDivisionError, match="evaluation episode 2"):
        tfq.train("dqn", Counter, out="run", **settings)
    assert saved_step("run") == 64
    monkeypatch.setenv("TOYS_MENDED", "1")
    assert tfq.resume("run").best_return == 3


def test_a_slow_run_saves_by_the_clock(monkeypatch):
    monkeypatch.setattr("tfq.training.callbacks.checkpoint._SECONDS_BETWEEN_SAVES", 0)
    with tfq.start("dqn", Counter, out="run", **small("dqn", checkpoint_freq=10**6)) as training:
        next(report for report in training if report.step > 8)
        assert saved_step("run") == 8


def test_switching_evaluation_off_exports_the_last_policy():
    tfq.train("dqn", Counter, out="run", **small("dqn", eval_freq=32))
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace("eval_freq: 32", "eval_freq: 0"))
    assert tfq.resume("run", steps=128).best_return is None
    assert policy_behind(tfq.load("run")).description.scores["policy_steps"] == 128


def test_a_signal_during_start_up_keeps_the_run():
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tfq.train("dqn", interrupted, out="run", **small("dqn"))
    assert tfq.resume("run", env=Counter).steps == 64


def test_a_key_that_looks_like_the_archives_own_stays_text():
    leave_at(20, Counter, small("dqn", info_keys=["$array"]))
    assert tfq.resume("run").steps == 64


def test_a_picture_that_cannot_be_drawn_costs_no_export(caplog, pictures):
    leave_at(20, Counter, small("dqn"))
    Path("run/curves.png").mkdir()
    assert (tfq.resume("run").export_dir / "1").is_dir()
    assert "curves.png was not drawn" in caplog.text


@pytest.mark.slow
def test_a_run_whose_step_hangs_stops_on_its_last_checkpoint_and_says_where(tmp_path):
    """The cases mostly wait, so they run side by side."""
    cases = {
        "trial": ("sync", False, signal.SIGTERM),
        "native": ("sync", True, signal.SIGTERM),
        "worker": ("subprocess", True, signal.SIGTERM),
        "orphan": ("subprocess", True, signal.SIGKILL),
    }
    processes = {}
    for name, (vec_env, holds, _) in cases.items():
        (tmp_path / name).mkdir()
        os.chdir(tmp_path / name)
        settings = small("dqn", steps=999, learning_starts=999, checkpoint_freq=80, vec_env=vec_env)
        # With a second copy and many steps, the hang falls into the trial before training.
        settings |= {"n_envs": 2, "steps": 10**6} if name == "trial" else {}
        flags = ["--env=quirks:Hanging", f"--env-kwarg=holds_interpreter={holds}", *set_flags(settings)]
        processes[name] = forked.Command("train", "--algo=dqn", "--out=run", *flags)
    for name, process in processes.items():
        mark = tmp_path / name / "stuck"
        wait_until(lambda mark=mark: mark.exists() and mark.read_text(), process)
    for name, process in processes.items():
        process.send_signal(cases[name][2])
    for name, process in processes.items():
        # Standard error ends only once every process of the run has.
        said = process.communicate(timeout=40)[1]
        assert (process.returncode != 0, saved_step(tmp_path / name / "run")) == (True, 0 if name == "trial" else 80)
        assert name == "orphan" or ("quirks.py" in said and "The last checkpoint is intact" in said), said
