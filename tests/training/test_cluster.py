"""Seeds, trials and actors on a real Ray cluster."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CHILD_ENV,
    TESTS,
    TFQ,
    assert_ends_as,
    assert_same_run,
    cli,
    episodes_of,
    last_state,
    scalars_of,
    set_flags,
    small,
    wait_for,
    without_export,
)
from local_ray import local_cluster

import tfq
from tfq.experiments.pools.folder_sync import FolderReceiver, FolderSender
from tfq.runs.resolve import resolve
from tfq.spaces.observations import STATE
from tfq.training.launch import reopen
from tfq.training.ray.actor import actor_settings
from tfq.training.ray.file_transfer import FileChunk, append


@pytest.fixture(scope="module")
def address():
    with local_cluster(cpus=2) as address:
        import ray

        yield address
        ray.shutdown()


@pytest.mark.slow
def test_ape_x_gives_the_same_run_through_a_killed_actor_and_a_resume(address, caplog):
    mine = Path("mine").absolute()
    settings = small("dqn", steps=600, actors=2, actor_rows=16, xla=False, info_keys=["is_a_copy"])
    settings |= {"env": "toys:Mined", "env_kwargs": {"mine": str(mine), "at": 70}, "ray": address}
    whole = tfq.train("dqn", **settings)
    mine.touch()
    with tfq.start("dqn", out="troubled", **settings) as training:
        next(report for report in training if report.step > 300)
    assert "died at step" in caplog.text
    with pytest.raises(tfq.UsageError, match="--ray ADDRESS"):
        tfq.resume("troubled")
    assert_same_run(whole.path, tfq.resume("troubled", ray=address).path)

    loop = last_state(whole.path)["loop"]
    assert loop["learner"]["optimizer/count"] == 2 * (whole.steps // 8 - 2)
    assert len(loop["orders"]) == 1
    sampler = loop["memory"]["buffer"]["sampler"]
    newest = sampler["priorities"][sampler["ready"]][-25:]
    assert len(set(newest)) > 20
    assert {value for _, value in scalars_of(whole.path)["info/is_a_copy"]} == {1}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in TESTS.glob("stored/format_1_actors/*.json")))
def test_a_run_of_format_1_with_an_order_under_way_ends_as_it_did_under_its_own_release(address, name):
    shutil.copytree(TESTS / "stored/format_1_actors" / name, "run")
    without_export(reopen("run", None, ray=address))
    assert_ends_as("run", json.loads((TESTS / f"stored/format_1_actors/{name}.json").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env", "changes"),
    [
        ("dqn", "Relay", {"actor_rows": 8}),
        ("ppo", "Workshop", {"recurrent": "gru", "recurrent_size": 4}),
        ("dqn", "problems:Bits", {"actor_rows": 8, "her": "future", "recurrent": "gru"}),
        ("sac", "problems:Market", {"actor_rows": 8, "cost_limit": 4, "use_sde": True}),
        ("a2c", "Queue", {"choose_from": "jobs"}),
    ],
)
def test_every_part_resumes_exactly_on_actors(address, algo, env, changes):
    settings = small(algo, steps=200, actors=1, env=env if ":" in env else f"shapes:{env}", ray=address, **changes)
    without_export(tfq.start(algo, out="whole", **settings))
    with tfq.start(algo, out="broken", **settings) as training:
        next(report for report in training if report.step > 60)
    without_export(reopen("broken", None, ray=address))
    assert_same_run("whole", "broken")
    assert episodes_of("whole")


@pytest.mark.slow
def test_ppo_on_actors_is_synchronous_and_their_errors_keep_the_traceback(address):
    settings = small(
        "ppo", steps=200, actors=2, xla=False, n_epochs=1, batch_size=None, recurrent="gru", normalize=False
    )
    gaps, weights = [], set()

    def compare_states(rollout):
        """The recurrent states that the actors went through show which weights they played with."""
        policy, states = training._trainer.loop.policy, rollout.extras[STATE]
        weights.add(policy.weights.tobytes())
        for row, real in enumerate(rollout.real[:-1]):
            observation = {name: rows[row] for name, rows in rollout.observation.items()}
            newest = policy.decide(observation, states[row], np.zeros_like(real)).state
            gaps.extend(np.abs(newest - states[row + 1])[real].flat)
        return rollout

    with tfq.start("ppo", "toys:Counter", ray=address, transforms=[compare_states], **settings) as training:
        list(training)
        run = training.finish()
    assert (len(weights), max(gaps)) == (5, pytest.approx(0, abs=1e-6))
    assert {tuple(episode) for episode in episodes_of(run.path)} == {("3.0", "3")}
    assert run.steps == 5 * 4 * 12
    with pytest.raises(tfq.RunError, match=r"(?s)toys.py.*the toy broke"):
        tfq.train("ppo", "toys:Faulty", env_kwargs={"fault": "raise"}, ray=address, **settings | {"actors": 1})


@pytest.mark.slow
def test_seeds_come_back_from_ray_tasks_though_a_worker_is_killed(address):
    (mine := Path("mine").absolute()).touch()
    settings = small("a2c", xla=False, steps=200, checkpoint_freq=50)
    flags = ["--algo=a2c", "--env=toys:Mined", f"--env-kwarg=mine={mine}", f"--ray={address}", "--jobs=1"]
    flags += ["--env-kwarg=at=70"]
    result = cli("train", *flags, *set_flags(settings), "--seeds=0,1", "--out=group")
    assert (result.exit_code, "worker died" in result.stderr) == (0, True), result.stderr
    # A run that had started again would have removed the first attempt's events.
    assert len(list(Path("group/seed_0/tensorboard").iterdir())) == 2
    alone = tfq.train("a2c", "toys:Mined", env_kwargs={"mine": str(mine), "at": 70}, **settings)
    assert_same_run(alone.path, "group/seed_0")

    assert cli("resume", "group", "--steps=300", f"--ray={address}", "--jobs=1").exit_code == 0
    assert_same_run(tfq.resume(alone.path, steps=300).path, "group/seed_0")
    assert sorted(path.name for path in Path("group/seed_1/export").iterdir()) == ["1", "2"]

    tuning = ["--steps=64", "--set=xla=off", "--set=eval_freq=32", "--trials=2", "--finalists=1", "--final-seeds=1"]
    assert cli("tune", *flags, *tuning, "--out=study").exit_code == 0
    assert resolve({}, "study/best.yaml").steps == 64


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_group_gets_its_unfinished_seeds_back_from_the_cluster(address, number):
    flags = ["--algo=a2c", "--env=worker_toys:SeesGpus", "--seeds=0,1", "--jobs=1", f"--ray={address}", "--out=group"]
    settings = small("a2c", steps=10**9, checkpoint_freq=500)
    command = subprocess.Popen(
        [*TFQ, "train", *flags, *set_flags(settings)],
        env=os.environ | {"PYTHONPATH": CHILD_ENV["PYTHONPATH"]},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    record = Path("group/seed_0/run.json")
    try:
        wait_for(lambda: record.exists() or command.poll() is not None)
        assert json.loads(record.read_text())["status"] == "running"
        command.send_signal(number)
        assert command.communicate(timeout=60)[1].endswith(f"Continue with: tfq resume group --ray {address}\n")
    finally:
        command.kill()
    status, before = json.loads(record.read_text()), episodes_of(record.parent)
    assert (command.returncode, status["status"]) == (128 + number, "stopped")
    assert sorted(path.name for path in Path("group").glob("*seed*")) == ["seed_0"]
    assert len(before) == last_state(record.parent)["logbook"]["episodes"]
    assert {reward for reward, _ in before} == {"0.0"}, "the worker could see GPUs"

    # Here, the environment pays 1 for a step, which tells the new episodes from the old.
    tfq.resume(record.parent, steps=status["checkpoint_step"] + 30)
    after = episodes_of(record.parent)
    assert (after[: len(before)], after[-1]) == (before, ["3.0", "3"])


SCRIPT = """
import sys
import gymnasium as gym
import tfq
from worker_toys import SeesGpus

class Mine(SeesGpus):
    pass

class Plus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 10

if __name__ == "__main__":
    gym.register("Mine-v0", "__main__:Mine")
    tfq.train("a2c", "Mine-v0", wrappers=["__main__:Plus"], out="run", ray=sys.argv[1], actors=1, **%r)
"""


@pytest.mark.slow
def test_actors_see_no_gpu_and_run_what_a_script_defined_and_registered(address):
    Path("script.py").write_text(SCRIPT % small("a2c"))
    variables = os.environ | {"PYTHONPATH": CHILD_ENV["PYTHONPATH"]}
    result = subprocess.run([sys.executable, "script.py", address], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert {reward for reward, _ in episodes_of("run")} == {"30.0"}


@pytest.mark.slow
def test_a_change_to_a_module_reaches_the_cluster(address, monkeypatch):
    monkeypatch.setattr("toys.Counter.step", lambda self, action: (self.observation_space.sample(), 7, True, False, {}))
    group = tfq.train("a2c", "toys:Counter", seeds=[0], ray=address, **small("a2c"))
    assert {float(reward) for reward, _ in episodes_of(group.runs[0].path)} == {7}


@pytest.mark.slow
def test_a_cluster_without_a_gpu_is_refused_where_one_is_asked_for(address):
    result = cli("train", "--algo=a2c", "--env=CartPole-v1", "--seeds=0", "--set=device=gpu", f"--ray={address}")
    assert (result.exit_code, f"{address} offers no GPU" in result.stderr, Path("runs").exists()) == (2, True, False)


def test_a_copy_follows_its_original_through_a_broken_transfer():
    def write(files):
        for name, content in files.items():
            (path := Path("there", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)

    def contents(folder):
        return {path.relative_to(folder): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}

    original, copy = FolderSender(Path("there")), FolderReceiver(Path("here"))
    write({"run.json": "1", "tensorboard/a": "one", "checkpoints/1.zip": "1", "checkpoints/2.zip": "2"})
    for item in original.changes():
        copy.take(item)
    first, reader = contents("here"), Path("here/tensorboard/a").open()  # noqa: SIM115
    assert (first, original.has_new_checkpoint, reader.read()) == (contents("there"), False, "one")

    Path("there/checkpoints/1.zip").unlink()
    write({"run.json": "3", "tensorboard/a": "one more", "checkpoints/3.zip": "3", "export/1/model": "m"})
    *pieces, _ = itertools.islice(original.changes(), 5)
    for piece in pieces:
        copy.take(piece)
    assert (contents("here"), original.has_new_checkpoint) == (first, True)
    assert "checkpoints/2.zip" not in [piece.name for piece in pieces]

    copy.drop_pieces()
    for item in original.changes():
        copy.take(item)
    with reader:
        assert (contents("here"), reader.read()) == (contents("there"), " more")


def test_each_actor_explores_at_its_own_rate():
    settings = resolve({"algo": "dqn", "env": "x", "actors": 8})
    each = [actor_settings(settings, index) for index in range(8)]
    np.testing.assert_allclose([one.exploration_final_eps for one in each], 0.4 ** np.arange(1, 9))
    assert len({one.seed for one in each}) == 8
    assert (settings.per_alpha, settings.initial_priority) == (0.6, "td_error")


@pytest.mark.slow
def test_more_threads_than_a_node_has_are_refused_and_so_is_a_second_cluster(address):
    with pytest.raises(tfq.UsageError, match="threads=3 needs that many CPUs on one node"):
        tfq.train("a2c", "CartPole-v1", seeds=[0], threads=3, ray=address)
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(tfq.UsageError, match=f"already joined the Ray cluster at {address}"),
    ):
        tfq.train("a2c", "CartPole-v1", seeds=[0], ray=f"127.0.0.1:{other.getsockname()[1]}")


def test_an_absent_cluster_is_reported_at_once(monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli(
            "train", "--algo=dqn", "--env=CartPole-v1", "--seeds=0", f"--ray=127.0.0.1:{unused.getsockname()[1]}"
        )
    assert (result.exit_code, "No Ray cluster answers" in result.stderr) == (1, True)


def test_a_file_from_the_cluster_stays_in_its_folder():
    with pytest.raises(tfq.RunError, match="outside"):
        append(FileChunk("../escaped", b"x"), Path("folder"))
