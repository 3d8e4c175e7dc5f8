"""A user's algorithm in groups, studies and on a cluster, and its runs where its module is absent."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from forked import Command
from helpers import ROOT, assert_same_run, cli, last_state, set_flags
from local_ray import local_cluster

import tfq
from tfq.algorithms.registry import built_in
from tfq.runs.folder import RunFolder

# Under a name that no other test imports.
MODULE, ALGO = "own_pqn", "own_pqn:PQN"
SOURCE = ROOT / "docs/examples/pqn.py"
SETTINGS = {"n_envs": 2, "n_steps": 8, "batch_size": 16, "n_epochs": 1, "net_arch": [8], "xla": False}
SETTINGS |= {"steps": 32, "eval_freq": 0, "q_lambda": 0.5}
FLAGS = [f"--algo={ALGO}", "--env=toys:Counter"]


@pytest.fixture
def module(monkeypatch):
    """In the working folder alone. Calling the fixture takes it away."""

    def remove():
        path.unlink(missing_ok=True)
        sys.modules.pop(MODULE, None)

    monkeypatch.setattr(sys, "path", list(sys.path))
    path = Path(shutil.copy(SOURCE, f"{MODULE}.py")).absolute()
    yield remove
    remove()


def unnamed_algorithm():
    """As a notebook's cell defines it."""
    exec(SOURCE.read_text(), names := {"__name__": "__main__"})
    return names["PQN"]


def succeeds(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.mark.slow
def test_a_group_trains_and_resumes_and_is_then_used_without_the_module(module, forked_workers):
    succeeds("train", *FLAGS, *set_flags(SETTINGS), "--seeds=0,1", "--jobs=1", "--out=group")
    succeeds("resume", "group", "--steps=64", "--jobs=1")
    assert [last_state(f"group/seed_{seed}")["step"] >= 64 for seed in (0, 1)] == [True, True]
    score = tfq.evaluate("group/seed_0", episodes=2).mean_return
    config = Path("group/seed_1/config.yaml")
    config.write_text(config.read_text().replace("q_lambda: 0.5", "q_lambda: 0.6"))

    module()
    assert json.loads(succeeds("evaluate", "group/seed_0", "--episodes=2", "--json").stdout)["mean_return"] == score
    compared = succeeds("compare", "group", "--episodes=2", "--json")
    assert json.loads(compared.stdout)["groups"][0]["scores"][0] == score
    assert "differ in q_lambda" in compared.stderr
    assert "differ in q_lambda" in succeeds("plot", "group", "--out=group.png").stderr
    with tfq.load("group/seed_0") as policy:
        assert policy.act([0.0]) in (0, 1)
    for command in (["resume", "group"], ["resume", "group/seed_0"], ["export", "group/seed_0", "--to=base"]):
        result = cli(*command)
        assert result.exit_code == 2
        assert f"trained by {ALGO}, which is needed to resume it" in result.stderr
        assert f"no module '{MODULE}'" in result.stderr

    with Command("serve", "group/seed_0", "--rest-port=0", "--grpc-port=0") as server:
        try:
            address = server.stdout.readline().split()[1]
            assert tfq.evaluate(address, "toys:Counter", episodes=2).mean_return == score
        finally:
            server.terminate()


@pytest.mark.slow
def test_a_study_searches_its_own_space(module, forked_workers):
    settings = SETTINGS | {"eval_freq": 16, "eval_episodes": 1}
    del settings["q_lambda"]
    plan = ["--trials=2", "--finalists=1", "--final-seeds=1", "--jobs=1", "--out=study"]
    succeeds("tune", *FLAGS, *set_flags(settings), *plan)
    header, *trials = Path("study/trials.csv").read_text().splitlines()
    assert header == "trial,state,score,learning_rate,gamma,q_lambda,failure"
    assert [trial.split(",")[1] for trial in trials] == ["complete"] * 2
    assert f"algo: {ALGO}" in succeeds("config", "--config=study/best.yaml").stdout


@pytest.mark.slow
def test_a_class_without_a_name_trains_a_group_and_a_study_and_is_asked_for_again(forked_workers):
    algorithm = unnamed_algorithm()
    group = tfq.train(algorithm, "toys:Counter", seeds=[0], out="group", **SETTINGS)
    assert group.runs[0].keras_model().get_layer("q_values").units == 2
    with pytest.raises(tfq.UsageError, match=r"algo \(<PQN>\).*tfq.resume, as algo="):
        tfq.resume("group", steps=48)
    with pytest.raises(tfq.UsageError, match=r"algo \(<PQN>\).*tfq.export, as algo="):
        tfq.export("group/seed_0", "base")
    assert tfq.resume("group", steps=48, algo=algorithm).runs[0].steps >= 48
    assert tfq.export("group/seed_0", "base", algo=algorithm) == Path("base/1")
    assert tfq.compare("group", episodes=1).groups[0].seeds == 1

    Path("space.yaml").write_text("final_epsilon: [0.25]")
    plan = {"trials": 1, "finalists": 1, "final_seeds": 1, "jobs": 1, "space": "space.yaml", "out": "study"}
    found = tfq.tune(algorithm, "toys:Counter", **plan, **SETTINGS | {"eval_freq": 16, "eval_episodes": 1})
    assert (found.finalists[0].changes, found.finalists[0].failures) == ({"final_epsilon": 0.25}, 0)


def test_an_object_in_a_search_space_is_refused():
    algorithm = unnamed_algorithm()
    algorithm.search_space = {"learning_rate": [lambda progress: 1e-3]}
    with pytest.raises(tfq.UsageError, match="learning_rate has an object among its choices"):
        tfq.tune(algorithm, "toys:Counter", trials=1, out="study")


@pytest.mark.slow
def test_seeds_and_actors_on_a_cluster_that_lacks_the_module(module):
    """Ray passes on the folder of a script and the working folder, so the module is in neither."""
    Path("elsewhere").mkdir()
    shutil.move(f"{MODULE}.py", "elsewhere")
    sys.path.append(os.path.abspath("elsewhere"))
    with local_cluster(cpus=1) as address:
        import ray

        try:
            group = tfq.train(ALGO, "toys:Counter", seeds=[0], ray=address, **SETTINGS)
            acted = tfq.train(ALGO, "toys:Counter", actors=1, ray=address, **SETTINGS)
        finally:
            ray.shutdown()
    assert_same_run(group.runs[0].path, tfq.train(ALGO, "toys:Counter", **SETTINGS).path)
    assert (acted.steps >= 32, RunFolder(acted.path).settings().q_lambda) == (True, 0.5)


def test_the_help_lists_the_folders_and_says_how_to_name_your_own():
    words = " ".join(cli("train", "--help").stdout.split())
    assert f"{', '.join(sorted(built_in()))}, or your own as module:Class" in words
