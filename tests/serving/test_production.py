"""What a server shows of its work, and the loop from its log to the next version."""

import json
import re
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import grpc
import numpy as np
import offers
import psutil
import pytest
import requests
from helpers import ROOT, cli, small
from prometheus_client.parser import text_string_to_metric_families
from protos import predict_pb2, prediction_service_pb2_grpc
from served import embedded_only, eventually, seed_draws, serving

import tfq
from tfq.nn.runtime.backend import tf

pytestmark = embedded_only


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """It has seen the observations 0, 1 and 2."""
    run = tfq.train("dqn", "toys:Counter", out=tmp_path_factory.mktemp("run"), **small("dqn"))
    return tfq.export(run, tmp_path_factory.mktemp("base"), explore=0.5).parent


def ask(server, rows=((1,),), id_=None, ending="", **body):
    headers = {} if id_ is None else {"X-Request-Id": id_}
    return requests.post(f"{server.rest}{ending}:predict", json={"instances": rows, **body}, headers=headers)


def get(server, path):
    return requests.get(f"http://127.0.0.1:{server.rest_port}{path}")


def metrics(server):
    families = text_string_to_metric_families(get(server, "/monitoring/prometheus/metrics").text)
    return {
        (each.name, *map(each.labels.get, sorted(each.labels))): each.value
        for family in families
        for each in family.samples
    }


def lines():
    return [json.loads(line) for path in Path("log").glob("*.jsonl") for line in path.read_text().splitlines()]


def test_decisions_are_logged_counted_and_named_in_the_reply(base):
    base, config = shutil.copytree(base, "base"), Path("models.config")
    config.write_text((ROOT / "export/models.config").read_text())
    with serving(base, "--decision-log=log", "--models-config=models.config") as server:
        at_first = metrics(server)
        single, batch = ask(server, id_="order 1"), ask(server, [[2], [2.5], [-1]], signature_name="sample")
        assert (single.headers["X-Request-Id"], single.headers["X-Model-Version"]) == ("order 1", "1")
        statuses = [
            ask(server, **each).status_code
            for each in ({"signature_name": "inspect"}, {"rows": [[1, 2]]}, {"id_": "é"}, {"ending": "/versions/9"})
        ]
        assert statuses == [200, 400, 400, 404]
        shutil.copytree("base/1", Path("base/next")).rename("base/2")
        config.write_text(config.read_text().replace('"canary" value: 1', '"canary" value: 2'))
        eventually(lambda: metrics(server)["tfq_label_version", "canary"] == 2)
        at_first |= {key: value for key, value in metrics(server).items() if key[-1] == "2"}
        with grpc.insecure_channel(server.address) as channel:
            request = predict_pb2.PredictRequest(
                model_spec={"name": "policy"}, inputs={"observation": tf.make_tensor_proto([[0.0]])}
            )
            call = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict.with_call(
                request, metadata=[("x-request-id", "g")]
            )[1]
        assert dict(call.initial_metadata()) == {"x-request-id": "g", "x-model-version": "2"}
        with tfq.load(f"{server.rest}/labels/stable", log="client") as policy:
            action = policy.act([0], stochastic=True)
        counted, health = metrics(server), get(server, "/healthz").json()
        server.process.terminate()
        told = server.process.communicate()[1]
    logged, id_ = lines(), batch.headers["X-Request-Id"]
    assert [(each["id"], each["version"]) for each in logged[:5]] == [
        ("order 1", 1),
        *((f"{id_}/{row}", 1) for row in range(3)),
        ("g", 2),
    ]
    assert [(each["inputs"], each["action"], each["probability"]) for each in logged[:2]] == [
        ({"observation": [1]}, single.json()["predictions"][0], 1),
        (
            {"observation": [2]},
            (first := batch.json()["predictions"][0])["action"],
            pytest.approx(np.exp(first["log_prob"])),
        ),
    ]
    own = json.loads(next(Path("client").glob("*.jsonl")).read_text())
    assert (own["version"], own["action"], own["probability"]) == (1, action, pytest.approx(logged[5]["probability"]))
    assert health == {"status": "ok", "versions": [1, 2], "decision_log": {"status": "ok", "lost": 0}}
    assert {
        ("tfq_requests_total", "OK", "grpc", "2"): 1,
        ("tfq_errors_total", "400", "rest", "1"): 1,
        ("tfq_errors_total", "404", "rest", ""): 1,
        ("tfq_request_latency_seconds_count", "2"): 1,
        ("tfq_decisions_total", "1"): 5,
        ("tfq_actions_total", "1", "1"): sum(each["action"] for each in logged if each["version"] == 1),
        ("tfq_inputs_outside_range_total", "observation", "1"): 2,
    }.items() <= counted.items()
    counters = [key for key in counted if key[0].startswith("tfq_") and key[0].endswith(("_total", "_count"))]
    assert {key: at_first.get(key) for key in counters} == dict.fromkeys(counters, 0)
    assert ("tfq_errors_total", "INTERNAL", "grpc", "2") in counters
    assert own["id"] == logged[5]["id"]
    assert "The label canary points to version 2, and no longer to 1." in told
    assert re.search(r"Refused request \w+ with 404: .*Specific\(policy, 9\)", told)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_no_answered_decision_is_missing(base, stop):
    answered = []

    def keep_asking(client):
        with suppress(requests.RequestException):
            for number in count():
                answered.append(ask(server, id_=f"{client}-{number}").headers["X-Request-Id"])

    with serving(base, "--decision-log=log") as server, ThreadPoolExecutor(4) as pool:
        pool.map(keep_asking, range(4))
        eventually(lambda: len(answered) > 50)
        server.process.send_signal(stop)
    assert set(answered) <= {each["id"] for each in lines()}


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="limits the size of another process's files")
def test_a_full_disk_is_counted_and_serving_goes_on(base):
    with serving(base, "--decision-log=log") as server:
        process = psutil.Process(server.process.pid)
        ask(server, [[0]] * 2000)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (next(Path("log").glob("*.jsonl")).stat().st_size + 20, limits[1]))
        assert [ask(server, [[0]] * 2).status_code for _ in range(3)] == [200] * 3
        assert get(server, "/healthz").json()["decision_log"] == {"status": "File too large", "lost": 6}
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        ask(server, id_="after")
        assert (metrics(server)[("tfq_decision_log_lost_total",)], [each["id"] for each in lines()[2000:]]) == (
            6,
            ["after"],
        )
    assert "writes no --decision-log" in cli("serve", base, "--tf-serving", "--decision-log=log").stderr


@pytest.mark.slow
def test_the_guide_from_an_exploring_policy_to_a_true_gain_runs(forked_workers):
    page = (ROOT / "docs/guides/production.md").read_text()
    old, explore, serve, new, estimate, gate, measure = (
        shlex.split(line) for line in re.findall(r"(?m)^tfq (.*)", page)
    )
    assert [cli(*each).exit_code for each in (old, explore)] == [0, 0]
    with serving(*serve[1:], prepare=seed_draws) as server:
        offers.serve_customers(server.rest)
        assert cli(*new).exit_code == 0
        found = json.loads(cli(*estimate, "--json").stdout)
        assert cli(*gate).stdout == "models/offers/2\n"
        eventually(lambda: get(server, "/healthz").json()["versions"] == [2])
        true = json.loads(cli("evaluate", server.rest, *measure[2:], "--json").stdout)
    assert (found["trusted"], found["episodes"]) == (True, 1000), found
    assert (found["difference"], true["difference"]) == pytest.approx((8, 8), abs=1.5)
    assert found["estimators"]["fqe"]["estimate"] == pytest.approx(true["mean_return"], abs=1.5)
    scope = {"tfq": tfq, "env": offers.Offers()}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace('"decisions"', '"log"'), scope)
    assert [(each["version"], each["reward"]) for each in lines()] == [(2, scope["reward"])]
