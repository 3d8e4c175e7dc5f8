"""Lists at their own lengths, and actions with several leaves, through a real server."""

from contextlib import closing

import numpy as np
import pytest
import requests
from helpers import small
from served import embedded_only, serving
from shapes import Queue, Workshop

import tfq
from tfq.datasets.read import read_dataset
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import open_turn_based
from tfq.policies.backends.grpc import GrpcModel
from tfq.policies.policy import policy_behind


def post(server, **body):
    return requests.post(f"{server.rest}:predict", json=body).json()


def row(sizes, **more):
    return {"jobs.size": sizes, "jobs.kind": [1] * len(sizes), "clock": [0]} | more


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    return tfq.train("a2c", Queue, choose_from="jobs", out=tmp_path_factory.mktemp("queue"), **small("a2c"))


@pytest.mark.slow
@embedded_only
@pytest.mark.parametrize("format", ["savedmodel", "litert"])
def test_a_list_comes_at_its_own_length_or_padded_with_a_count(queue, format):
    tfq.export(queue, "base", format=format)
    lists = [[110, 190], [], [150, 101, 199, 140, 120, 170, 160]]
    with tfq.load(queue.path) as policy:
        wanted = [policy.act({"jobs": [{"size": size, "kind": 1} for size in sizes], "clock": [0]}) for sizes in lists]
    with serving("base", "--decision-log=log") as server:
        assert post(server, instances=list(map(row, lists))) == {"predictions": wanted}
        assert post(server, instances=[row([])]) == {"predictions": [0]}
        padded = [row([*sizes, 0, 0], **{"jobs.count": len(sizes)}) for sizes in lists]
        assert post(server, inputs={name: [each[name] for each in padded] for name in padded[0]}) == {"outputs": wanted}
        with closing(GrpcModel(server.grpc, 10)) as model:
            typed = {"jobs.size": np.float32(lists[2:]), "jobs.kind": np.ones((1, 7), int), "clock": np.float32([[0]])}
            assert model._predict("serving_default", typed).outputs["action"].int64_val == wanted[2:]
        for bad, cause in [
            (row([1, 2], **{"jobs.count": 3}), "has 2 items where jobs.count has 3"),
            (row([1, 2]) | {"jobs.kind": [1]}, "jobs.size has 2 items where jobs.kind has 1"),
            (row([1]) | {"jobs.size": 1}, "must hold a list of items"),
            (row([1], **{"jobs.count": -1}), "must be from 0"),
            (row([150] * 4097), "max_items"),
        ]:
            assert cause in post(server, instances=[bad])["error"]
        assert "Padded to its longest" in post(server, instances=[row([150] * 4000), *[row([])] * 4000])["error"]
        for url in (server.rest, server.grpc):
            assert tfq.evaluate(url, Queue(9), episodes=2).returns == tfq.evaluate(queue, Queue(9), episodes=2).returns
        assert "4 or later" in requests.get(server.rest.partition("/v1")[0] + "/monitoring/prometheus/metrics").text


@embedded_only
def test_a_decision_log_of_lists_is_read_back(queue):
    with serving(queue.export_dir, "--decision-log=log") as server:
        body = {"instances": [row([110, 190]), row([150] * 7)]}
        requests.post(f"{server.rest}:predict", json=body, headers={"x-request-id": "a"})
    with open("outcomes.csv", "w") as file:
        file.write("id,reward\na/0,1\na/1,0\n")
    with pytest.raises(tfq.TfqError, match="Give --env with room for the longest list"):
        read_dataset("log", None, None, "outcomes.csv")
    with closing(
        open_turn_based(EnvRecipe(Queue(8), lists=policy_behind(tfq.load(queue.path)).spec.observations.options))
    ) as player:
        log = read_dataset("log", None, player.spec, "outcomes.csv")
    assert log.observation["jobs.size"].tolist() == [[110, 190, *[0] * 6], [*[150] * 7, 0]]
    assert log.observation["action_mask"].sum(1).tolist() == [2, 7]


@pytest.mark.slow
@embedded_only
def test_each_leaf_of_an_action_is_an_output():
    run = tfq.train("ppo", Workshop, **small("ppo"))
    with serving(run.export_dir, "--decision-log=log") as server:
        (reply,) = post(server, instances=[{"observation": [1], "action_mask": [1, 1, 0, 1, 0, 1, 0]}])["predictions"]
        assert sorted(reply) == ["action.arm.0", "action.arm.1", "action.count", "action.tool"]
        assert (reply["action.arm.1"][1], reply["action.tool"], type(reply["action.count"])) == (1, 2, int)
        for url in (server.rest, server.grpc):
            assert tfq.evaluate(url, Workshop, episodes=2).returns == tfq.evaluate(run, Workshop, episodes=2).returns
        assert (
            'action="tool 3"' in requests.get(server.rest.partition("/v1")[0] + "/monitoring/prometheus/metrics").text
        )


@embedded_only
def test_a_callers_padding_stays_out_of_the_decision_log(queue):
    with serving(queue.export_dir, "--decision-log=log") as server:
        body = {"instances": [row([110, 190, *[7] * 30], **{"jobs.count": 2})]}
        requests.post(f"{server.rest}:predict", json=body, headers={"x-request-id": "a"})
    with open("outcomes.csv", "w") as file:
        file.write("id,reward\na,1\n")
    assert read_dataset("log", None, None, "outcomes.csv").observation["jobs.size"].tolist() == [[110, 190, 0, 0, 0]]
