"""One loaded policy in several threads, asyncio tasks and forked workers."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import CHILD_ENV, small
from served import embedded_only, serving
from toys import Counter

import tfq
from tfq.datasets.read import read_dataset

CALLERS, STEPS = 4, 5


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has a recurrent state and a frame stack."""
    settings = small("ppo", frame_stack=2, recurrent="gru")
    return tfq.train("ppo", "toys:Counter", out=tmp_path_factory.mktemp("run"), **settings)


def lines():
    return [json.loads(line) for path in Path("log").glob("*.jsonl") for line in path.read_text().splitlines()]


def in_threads(play):
    """`play` is a generator, and no caller passes a `yield` until all have reached it."""
    barrier = threading.Barrier(CALLERS, timeout=20)

    def drive(caller):
        for _ in play(caller):
            barrier.wait()

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(drive, range(CALLERS)))


def in_tasks(play):
    async def drive(caller):
        for _ in play(caller):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(drive, range(CALLERS)))

    asyncio.run(main())


@pytest.mark.parametrize("together", [in_threads, in_tasks])
def test_each_caller_logs_its_own_episode(together):
    ids = {}

    def play(caller):
        for step in range(STEPS):
            policy.act([number := 10 * caller + step])
            yield
            ids[number] = policy.decision_id
            policy.outcome(number, terminated=step == STEPS - 1)
            yield

    with tfq.load("random", env=Counter, log="log") as policy:
        policy.reset()
        together(play)
    assert {each["reward"]: each["id"] for each in lines()} == ids
    log = read_dataset("log", None, None)
    assert (log.observation["observation"][:, 0].tolist(), log.remarks) == (log.reward.tolist(), [])
    episodes = sorted(log.reward.reshape(CALLERS, STEPS).tolist())
    assert (episodes, log.episodes) == (np.add.outer(10 * np.arange(CALLERS), range(STEPS)).tolist(), CALLERS)


@pytest.mark.parametrize("together", [in_threads, in_tasks])
def test_each_caller_has_its_own_memory(run, together):
    def play(caller):
        policy.reset()
        for step in range(STEPS):
            policy.act([caller - step])
            yield
        values[caller] = policy.inspect([0])["value"].item()

    with tfq.load(run) as policy:
        values = {}
        for caller in range(CALLERS):
            list(play(caller))
        alone, values = values, {}
        together(play)
    assert (values, len(set(alone.values()))) == (alone, CALLERS)


def test_a_task_keeps_its_episode_through_to_thread():
    async def play(caller):
        policy.reset()
        for step in range(STEPS):
            await asyncio.to_thread(policy.act, [10 * caller + step])
            policy.outcome(10 * caller + step)

    async def main():
        await asyncio.gather(*map(play, range(CALLERS)))

    with tfq.load("random", env=Counter, log="log") as policy:
        asyncio.run(main())
    assert all(each["inputs"]["observation"] == [each["reward"]] for each in lines())
    assert (len(lines()), len({(each["episode"], each["reward"] // 10) for each in lines()})) == (20, CALLERS)


def test_the_decision_of_a_thread_that_has_ended_is_written():
    with tfq.load("random", env=Counter, log="log") as policy:
        thread = threading.Thread(target=policy.act, args=([7],))
        thread.start()
        thread.join()
        with pytest.raises(tfq.UsageError, match="of the same thread or task"):
            policy.outcome(1)
        policy.act([8])
        assert [each["inputs"]["observation"] for each in lines()] == [[7]]


def test_an_episode_that_moves_to_another_thread_is_said(run, caplog):
    with tfq.load(run) as policy, ThreadPoolExecutor(1) as pool:
        policy.act([0])
        pool.submit(policy.act, [1]).result()
    assert "begins an episode of its own" in caplog.text


def test_a_reset_in_another_thread_than_the_steps_is_refused(run):
    with tfq.load(run) as policy, ThreadPoolExecutor(1) as pool:
        policy.reset()
        with pytest.raises(tfq.UsageError, match="reset was called in another thread"):
            pool.submit(policy.act, [0]).result()


@pytest.mark.parametrize("first_has_ended", [False, True])
def test_a_log_refuses_to_join_episodes_that_another_thread_has_reset(first_has_ended):
    with tfq.load("random", env=Counter, log="log") as policy, ThreadPoolExecutor(1) as pool:
        if first_has_ended:
            pool.submit(lambda: (policy.act([9]), policy.outcome(0, terminated=True))).result()
        policy.reset()
        list(pool.map(policy.act, [[0], [1]]))
        policy.reset()
        with pytest.raises(tfq.UsageError, match="reset was called in another thread"):
            pool.submit(policy.act, [0]).result()
        pool.submit(policy.reset).result()
        pool.submit(policy.act, [0]).result()
    assert [each["step"] for each in lines()] == [0] * first_has_ended + [0, 1, 0]


def test_a_task_may_reset_through_to_thread(run, caplog):
    async def main():
        policy.reset()
        first = policy.inspect([0])["value"]
        policy.act([3])
        await asyncio.to_thread(policy.reset)
        assert policy.inspect([0])["value"] == first
        policy.act([3])

    with tfq.load(run) as policy:
        asyncio.run(main())
    assert "without reset" not in caplog.text


def test_a_rule_with_one_state_is_not_shared():
    def rule(observation):
        return 0

    rule.reset = lambda: None
    with tfq.load(rule) as policy, ThreadPoolExecutor(1) as pool:
        policy.reset()
        pool.submit(policy.reset).result()
        assert pool.submit(policy.act, [0]).result() == 0
        with pytest.raises(tfq.UsageError, match="keeps one state, and another thread or task has reset it"):
            policy.act([0])


WORKERS = """
import multiprocessing, shutil, sys
import tfq

def work(policy, number, options):
    for _ in range(40):
        policy.act([number], **options)

for index, source in enumerate(sys.argv[1:]):
    spaces = {"env": "toys:Counter", "seed": 0} if source == "random" else {}
    options = {"epsilon": 1.0} if source == "greedy" else {"stochastic": True}
    with tfq.load(source, log=f"log/{index}", **spaces) as policy:
        shutil.rmtree(source, ignore_errors=True)
        policy.act([0], **options)
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=work, args=(policy, number, options), daemon=True) for number in (1, 2)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(20)
            assert worker.exitcode == 0, source
"""


@pytest.mark.slow
@embedded_only
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_workers_have_their_own_draws_episodes_and_connections(run):
    shutil.copytree(run.export_dir, "greedy")
    tfq.export(run, "exploring", explore=1.0)
    tfq.export(run, "onnx", format="onnx")
    with serving(run.path) as server:
        sources = ["random", "onnx", "greedy", "exploring", server.rest, server.grpc]
        subprocess.run([sys.executable, "-c", WORKERS, *sources], env=CHILD_ENV, check=True, timeout=120)
    for index, source in enumerate(sources):
        episodes = {}
        for path in Path(f"log/{index}").glob("*.jsonl"):
            for line in map(json.loads, path.read_text().splitlines()):
                episodes.setdefault((*line["inputs"]["observation"], line["episode"]), []).append(line["action"])
        parent, first, second = (episodes[key] for key in sorted(episodes))
        assert (len(parent), len(first), len(second), len({name for _, name in episodes})) == (1, 40, 40, 3), source
        assert first != second, source


@embedded_only
def test_a_client_and_its_server_log_a_decision_once(run):
    with serving(run.path, "--decision-log=log") as server:
        for source in (server.rest, server.grpc):
            with tfq.load(source, log="log") as policy:
                for step in range(STEPS):
                    policy.act([step], epsilon=0.5)
                    policy.outcome(step, terminated=step == STEPS - 1)
    log = read_dataset("log", None, None)
    assert (len(lines()), log.reward.tolist(), log.remarks) == (4 * STEPS, [*range(STEPS)] * 2, [])
    assert set(log.probability.tolist()) <= {0.25, 0.75}
