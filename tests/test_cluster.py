"""Seeds, trials and actors on a real Ray cluster."""

import socket
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_run, cli, episodes_of, last_state, scalars_of, set_flags, small
from local_ray import local_cluster

import tfq
from tfq.cluster.actor import actor_settings
from tfq.cluster.parcels import Piece, append
from tfq.config.resolve import resolve


@pytest.fixture(scope="module")
def address():
    with local_cluster(cpus=2) as address:
        import ray

        yield address
        ray.shutdown()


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
    assert loop["agent"]["optimizer"]["count"] == 2 * (whole.steps // 8 - 2)
    assert len(loop["orders"]) == 1
    sampler = loop["memory"]["buffer"]["sampler"]
    newest = sampler["priorities"][sampler["ready"]][-25:]
    assert len(set(newest)) > 20
    assert {value for _, value in scalars_of(whole.path)["info/is_a_copy"]} == {1}


def test_ppo_on_actors_is_synchronous_and_their_errors_keep_the_traceback(address):
    settings = small(
        "ppo", steps=200, actors=2, xla=False, n_epochs=1, batch_size=None, recurrent="gru", normalize=False
    )
    run = tfq.train("ppo", "toys:Counter", ray=address, **settings)
    assert {tuple(episode) for episode in episodes_of(run.path)} == {("3.0", "3")}
    assert run.steps == 5 * 4 * 12
    with pytest.raises(tfq.RunError, match=r"(?s)toys.py.*the toy broke"):
        tfq.train("ppo", "toys:Faulty", env_kwargs={"fault": "raise"}, ray=address, **settings | {"actors": 1})


def test_seeds_come_back_from_ray_tasks_though_a_worker_is_killed(address):
    (mine := Path("mine").absolute()).touch()
    settings = small("a2c", xla=False, steps=200)
    flags = ["--algo=a2c", "--env=toys:Mined", f"--env-kwarg=mine={mine}", f"--ray={address}", "--jobs=1"]
    result = cli("train", *flags, *set_flags(settings), "--seeds=0,1", "--out=group")
    assert (result.exit_code, "worker died" in result.stderr) == (0, True), result.stderr
    alone = tfq.train("a2c", "toys:Mined", env_kwargs={"mine": str(mine)}, **settings)
    assert_same_run(alone.path, "group/seed_0")

    assert cli("resume", "group", "--steps=300", f"--ray={address}", "--jobs=1").exit_code == 0
    assert_same_run(tfq.resume(alone.path, steps=300).path, "group/seed_0")
    assert sorted(path.name for path in Path("group/seed_1/export").iterdir()) == ["1", "2"]

    tuning = ["--steps=64", "--set=xla=off", "--set=eval_freq=32", "--trials=2", "--finalists=1", "--final-seeds=1"]
    assert cli("tune", *flags, *tuning, "--out=study").exit_code == 0
    assert resolve({}, "study/best.yaml").steps == 64


def test_each_actor_explores_at_its_own_rate():
    settings = resolve({"algo": "dqn", "env": "x", "actors": 8})
    each = [actor_settings(settings, index) for index in range(8)]
    np.testing.assert_allclose([one.exploration_final_eps for one in each], 0.4 ** np.arange(1, 9))
    assert len({one.seed for one in each}) == 8
    assert (settings.per_alpha, settings.initial_priority) == (0.6, "td_error")


def test_an_absent_cluster_is_reported_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli(
            "train", "--algo=dqn", "--env=CartPole-v1", "--seeds=0", f"--ray=127.0.0.1:{unused.getsockname()[1]}"
        )
    assert (result.exit_code, "No Ray cluster answers" in result.stderr) == (1, True)


def test_a_file_from_the_cluster_stays_in_its_folder():
    with pytest.raises(tfq.RunError, match="outside"):
        append(Piece("../escaped", b"x"), Path("folder"))
