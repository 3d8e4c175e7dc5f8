"""The embedded server beside large messages, idle clients and floods, and on its way out."""

import asyncio
import http.client
import json
import os
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
import numpy as np
import protos
import psutil
import pytest
import requests
from helpers import is_alive, small
from served import embedded_only, eventually, serving

import tfq
from tfq.nn.runtime.backend import tf
from tfq.serving.errors import Overloaded
from tfq.serving.limits import MemoryBudget

pytestmark = [embedded_only, pytest.mark.slow]

PREDICT = "/tensorflow.serving.PredictionService/Predict"
PATH = "/v1/models/policy:predict"
BODY = b'{"instances": [[0, 0, 0, 0]]}'
HEAD = f"POST {PATH} HTTP/1.1\r\nHost: tfq\r\nContent-Length: {len(BODY)}\r\n\r\n".encode()
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
# With few files, short timeouts, and an event loop that lacks what it lacks on Windows.
CRAMPED = """
import asyncio, resource
from tfq.cli.main import main
from tfq.serving import limits
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
limits.CLIENT_SECONDS = limits.HANDSHAKE_SECONDS = {seconds}
del asyncio.SelectorEventLoop.add_signal_handler
main()
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tfq.train("dqn", "CartPole-v1", out=tmp_path_factory.mktemp("run"), **small("dqn")).export_dir


@contextmanager
def cramped(base, log, seconds):
    program = [sys.executable, "-c", CRAMPED.format(seconds=seconds)]
    with log.open("w") as stderr, serving(base, program=program, stderr=stderr, start_new_session=True) as server:
        yield server
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def server(base, tmp_path_factory):
    with cramped(base, tmp_path_factory.mktemp("log") / "stderr", seconds=2) as server:
        yield server


def post(server, body=BODY):
    return requests.post(f"{server.rest}:predict", body, timeout=60)


def message(rows=((0, 0, 0, 0),), signature="", name="observation", **fields):
    spec = {"name": "policy", "signature_name": signature}
    inputs = {name: tf.make_tensor_proto(np.array(rows, np.float32))}
    return protos.predict_pb2.PredictRequest(model_spec=spec, inputs=inputs, **fields).SerializeToString()


def call(server, raw):
    with grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)]) as channel:
        (outcome := channel.unary_unary(PREDICT).future(raw, timeout=60)).code()
        return outcome


def workers_of(server):
    workers = [each for each in psutil.Process(server.process.pid).children() if "spawn_main" in str(each.cmdline())]
    assert len(workers) == 2
    return workers


@contextmanager
def suspended(processes):
    with ExitStack() as stack:
        for process in processes:
            process.suspend()
            stack.callback(process.resume)
        yield


def connect(port, sent=b""):
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    with suppress(ConnectionError):
        connection.sendall(sent)
    return connection


def read_to_end(connection):
    received = b""
    with suppress(ConnectionError):
        while piece := connection.recv(2**16):
            received += piece
    return received


def test_large_messages_are_left_to_workers_while_others_are_answered(server, base):
    rows = np.random.default_rng(0).normal(size=(4096, 4)).astype(np.float32)
    refused = {
        "at most 4096 rows": b'{"instances": [%s0]}' % (b"0," * 4_000_000),
        "must have shape": b'{"inputs": [[%s[0]]]}' % (b"[0]," * 300_000),
        "not of the expected type": b'{"inputs": ["%s"]}' % (b"\\\\[" * 1_000_000),
        "signature name": b'{"inputs": 0, "signature_name": "%s"}' % (b"x" * 1_000_000),
    }
    bodies = [{"instances": rows.tolist()}, {"signature_name": "describe", "inputs": [0] * 4096}]
    messages = [
        message(rows),
        message([0] * 4096, "describe", "ignored"),
        message(np.zeros((4000, 500))),
        message(output_filter=["action"] * 200_000),
        message(signature="\u6e29" * 1_000_000),
    ]
    with ThreadPoolExecutor(16) as pool, suspended(workers_of(server)):
        posts = [pool.submit(post, server, body) for body in (*map(json.dumps, bodies), *refused.values())]
        calls = [pool.submit(call, server, each) for each in messages]
        for _ in range(20):
            assert post(server).ok
            assert call(server, message()).code().name == "OK"
        assert not any(each.done() for each in posts + calls)
        for worker in workers_of(server):
            worker.resume()
    (actions, descriptions, *errors), calls = ([each.result() for each in futures] for futures in (posts, calls))

    with tfq.load(base) as policy:
        expected = [policy.act(row) for row in rows[::16]]
    assert len(set(expected)) == 2
    assert actions.json()["predictions"][::16] == expected
    assert descriptions.json()["outputs"] == [(base / "1/assets.extra/tfq.json").read_text()] * 4096
    for cause, response in zip(refused, errors, strict=True):
        assert (response.status_code, cause in response.text, len(response.text) < 1000) == (400, True, True)
    assert [each.code().name for each in calls] == ["OK"] * 2 + ["INVALID_ARGUMENT"] * 2 + ["FAILED_PRECONDITION"]
    outputs = [protos.predict_pb2.PredictResponse.FromString(each.result()).outputs for each in calls[:2]]
    assert outputs[0]["action"].int64_val[::16] == expected
    assert len(outputs[1]["description"].string_val) == 4096
    assert not any("tensorflow" in each.path for worker in workers_of(server) for each in worker.memory_maps())


def test_a_killed_worker_is_replaced(server):
    for worker in workers_of(server):
        worker.kill()
    for padding in (2**16, 2**20):
        codes = [post(server, BODY + b" " * padding).status_code for _ in range(2)]
        assert codes in ([200, 200], [503, 200])


def test_only_large_requests_are_refused_for_the_memory_that_others_hold():
    budget = MemoryBudget()
    with budget.request() as first:
        first(2**30)
        with budget.request() as second:
            second(2**19)
            with pytest.raises(Overloaded):
                second(1)
    with budget.request() as later:
        later(2**30)


@pytest.mark.parametrize(
    ("port", "starts"), [("rest_port", [b"", HEAD[:20], HEAD + b"{"]), ("grpc_port", [b"", b"PRI", HTTP2_GREETING])]
)
def test_more_idle_connections_than_files_time_out(server, port, starts):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(getattr(server, port), starts[index % 3])) for index in range(1050)]
        assert post(server).ok
        assert psutil.Process(server.process.pid).num_fds() < 1000
        eventually(lambda: call(server, message()).code().name == "OK")
        for connection in idle:
            read_to_end(connection)


def test_a_call_that_sends_no_message_times_out(server):
    async def call_and_wait():
        async with grpc.aio.insecure_channel(server.address) as channel:
            return await channel.stream_unary(PREDICT)(timeout=30).details()

    assert "took over 2 seconds" in asyncio.run(call_and_wait())


def test_what_is_not_http_gets_a_400(server):
    with connect(server.rest_port, b"\x16\x03\x01 hello\r\n\r\n") as connection:
        assert b" 400 " in read_to_end(connection)


def test_3000_calls_at_once_are_answered(base, tmp_path):
    async def flood(address):
        async with grpc.aio.insecure_channel(address) as channel:
            raw = message()
            calls = [channel.unary_unary(PREDICT)(raw) for _ in range(3000)]
            return {(await each.code()).name for each in calls}

    with cramped(base, tmp_path / "stderr", seconds=30) as server:
        assert asyncio.run(flood(server.address)) in ({"OK"}, {"OK", "UNAVAILABLE"})
        workers = workers_of(server)
        server.process.kill()
    eventually(lambda: not any(map(is_alive, workers)))


def test_requests_in_flight_are_answered_before_the_server_stops(base, tmp_path):
    def keep_asking(connection):
        statuses = set()
        while True:
            connection.request("POST", PATH, BODY)
            (response := connection.getresponse()).read()
            statuses.add(response.status)
            if response.will_close:
                return statuses

    def is_port_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.rest_port)) != 0

    with cramped(base, tmp_path / "stderr", seconds=30) as server, ThreadPoolExecutor(10) as pool, ExitStack() as stack:
        channel = stack.enter_context(grpc.insecure_channel(server.address))
        idle, half_sent = (stack.enter_context(connect(server.rest_port, sent)) for sent in (b"", HEAD + BODY[:5]))
        with suspended(workers := workers_of(server)):
            clients = []
            for _ in range(8):
                (connection := http.client.HTTPConnection("127.0.0.1", server.rest_port)).connect()
                clients.append(pool.submit(keep_asking, connection))
            (large := http.client.HTTPConnection("127.0.0.1", server.rest_port)).request(
                "POST", PATH, BODY + b" " * 2**20
            )
            calls = [channel.unary_unary(PREDICT).future(message(np.zeros((4096, 4))))]
            assert channel.unary_unary(PREDICT)(message())
            calls += [channel.unary_unary(PREDICT).future(raw) for raw in [message()] * 100]
            # To the whole group, as a terminal or a service manager sends it.
            os.killpg(server.process.pid, signal.SIGTERM)
            eventually(is_port_closed)
            assert read_to_end(idle) == b""
        half_sent.sendall(BODY[5:])
        assert read_to_end(half_sent).startswith(b"HTTP/1.1 200")
        assert [each.result() for each in clients] == [{200}] * 8
        assert large.getresponse().status == 200
        assert calls[0].code().name == "OK"
        assert {each.code().name for each in calls} <= {"OK", "UNAVAILABLE"}
        assert server.process.wait(30) == 143
    assert not any(map(is_alive, workers))
    assert (tmp_path / "stderr").read_text().splitlines()[1:] == ["Stopped."]
