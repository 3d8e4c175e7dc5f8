"""Releases, the deployment kit, and what is particular to the embedded server."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import forked
import numpy as np
import protos
import pytest
import requests
from google.protobuf import text_format
from helpers import CHILD_ENV, ROOT, TFQ, cli, command, small
from ruamel.yaml import YAML
from served import IS_TF_SERVING, embedded_only, eventually, free_ports, serving

import tfq
from tfq.policies.backends.rest import RestModel
from tfq.policies.backends.saved_model import SessionModel
from tfq.policies.policy import policy_behind
from tfq.serving.batching import Batcher
from tfq.serving.decision_log import DecisionRecorder, RequestOrigin
from tfq.serving.errors import Overloaded

KIT = ROOT / "export"
BODY = {"instances": [[0, 0, 0, 0]]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [
        tfq.train(algo, "CartPole-v1", out=tmp_path_factory.mktemp(algo), **small(algo, xla=False))
        for algo in ("dqn", "ppo")
    ]


@pytest.fixture
def base(runs):
    return shutil.copytree(runs[0].export_dir, Path("base"))


def states(server):
    return {int(each["version"]): each["state"] for each in requests.get(server.rest).json()["model_version_status"]}


def algo_at(source):
    with tfq.load(source) as policy:
        return policy_behind(policy).description.algo


@pytest.mark.slow
@embedded_only
def test_releases_drop_no_request(runs, base):
    done = threading.Event()

    def keep_asking(url):
        codes = set()
        while not done.wait(0.01):
            codes.add(requests.post(f"{url}:predict", json=BODY).status_code)
        return codes

    with serving(base) as server, ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking, server.rest) for _ in range(2)]
        try:
            pinned = [tfq.load(source) for source in (server.rest, server.grpc)]
            shutil.copytree(base / "1", base / "2", ignore=shutil.ignore_patterns("variables"))
            eventually(lambda: states(server) == {1: "AVAILABLE", 2: "END"})
            assert {policy.act([0, 0, 0, 0]) for policy in pinned} <= {0, 1}

            assert cli("export", runs[1].path, "--to", base).stdout == "base/3\n"
            eventually(lambda: states(server).get(3) == "AVAILABLE")
            assert algo_at(server.rest) == algo_at(server.grpc) == "ppo"
            for policy in pinned:
                with pytest.raises(tfq.RunError, match=r"Specific\(policy, 1\)"):
                    policy.act([0, 0, 0, 0])

            (base / "3").rename(base / "withdrawn-3")
            eventually(lambda: algo_at(server.rest) == "dqn")
        finally:
            done.set()
        assert [client.result() for client in clients] == [{200}] * 2
    assert server.process.returncode == 143


def test_a_release_between_a_clients_first_two_requests_is_followed(runs, base, monkeypatch):
    predict = RestModel._predict

    def release_first(*arguments):
        if not (base / "2").exists():
            shutil.copytree(runs[1].export_dir / "1", Path("staged")).rename(base / "2")
            eventually(lambda: states(server).get(1) != "AVAILABLE")
        return predict(*arguments)

    monkeypatch.setattr(RestModel, "_predict", release_first)
    with serving(base) as server:
        assert algo_at(server.rest) == "ppo"


@pytest.mark.slow
def test_a_canary_and_a_rollback_with_the_kits_config(runs, base):
    text = (KIT / "models.config").read_text()
    config = Path("models.config")

    def point(stable, canary):
        edited = text.replace('"stable" value: 1', f'"stable" value: {stable}')
        # In one step, so that the server never reads half of it.
        (staged := Path("staged.config")).write_text(edited.replace('"canary" value: 1', f'"canary" value: {canary}'))
        staged.replace(config)

    point(1, 1)
    with serving(base, f"--models-config={config}") as server:
        cli("export", runs[1].path, "--to", base)
        eventually(lambda: states(server) == {1: "AVAILABLE", 2: "AVAILABLE"})
        for stable, canary in ((1, 2), (2, 2), (1, 1)):
            point(stable, canary)
            expected = [{1: "dqn", 2: "ppo"}[version] for version in (stable, canary)]
            sources = f"{server.rest}/labels/stable", f"{server.grpc}/labels/canary"
            eventually(lambda sources=sources, expected=expected: list(map(algo_at, sources)) == expected)
        assert requests.post(f"{server.rest}/labels/other:predict", json=BODY).status_code == 400
        if not IS_TF_SERVING:
            # The server sets its own handler, so this holds even where the suite was started with SIGINT ignored.
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(30) == 130


def test_the_kit_fits_together():
    (model,) = text_format.Parse(
        (KIT / "models.config").read_text(), protos.model_server_config_pb2.ModelServerConfig()
    ).model_config_list.config
    assert (model.model_platform, set(model.version_labels)) == ("tensorflow", {"stable", "canary"})
    service = YAML(typ="safe").load(KIT / "compose.yaml")["services"]["policy"]
    assert service["image"].startswith("tensorflow/serving:")
    assert all(port.startswith("127.0.0.1:") for port in service["ports"])
    assert any(volume.endswith(f":{model.base_path}:ro") for volume in service["volumes"])
    assert not any("batching" in flag for flag in service["command"])
    with_batching = YAML(typ="safe").load((KIT / "compose.yaml").read_text().replace("# - --", "- --"))
    flags = with_batching["services"]["policy"]["command"]
    assert "--enable_batching=true" in flags
    mounted = [flag.partition("=/config/")[2] for flag in flags if "=/config/" in flag]
    assert sorted(mounted) == sorted(path.name for path in KIT.glob("*.config"))
    assert f"COPY . {model.base_path}\n" in (KIT / "Dockerfile").read_text()


def test_waiting_requests_share_a_run_and_a_full_queue_is_refused(base):
    model, sizes = SessionModel(base / "1"), []
    run = model.run
    model.run = lambda signature, inputs: sizes.append(len(inputs["observation"])) or run(signature, inputs)

    async def flood():
        batcher, origin = Batcher(DecisionRecorder(None)), RequestOrigin("", 1)
        asks = [
            batcher.run(model, "serving_default", {"observation": np.zeros((1, 4), np.float32)}, origin)
            for _ in range(1025)
        ]
        return await asyncio.gather(*asks, return_exceptions=True)

    *answered, refused = asyncio.run(flood())
    assert sizes == [64] * 16
    assert all(len(answer["action"]) == 1 for answer in answered)
    assert isinstance(refused, Overloaded)


def test_tf_serving_is_started_with_a_warning(base, monkeypatch):
    Path("tensorflow_model_server").write_text('#!/bin/sh\necho "$@"\n')
    Path("tensorflow_model_server").chmod(0o755)
    monkeypatch.setitem(CHILD_ENV, "PATH", os.getcwd())
    result = command("serve", base, "--tf-serving", "--name=pole")
    name, path, monitoring, *ports = result.stdout.splitlines()[-1].split()
    assert (name, path) == ("--model_name=pole", f"--model_base_path={base.resolve()}")
    assert ports == ["--rest_api_port=8501", "--port=8500"]
    assert "prometheus_config" in Path(monitoring.removeprefix("--monitoring_config_file=")).read_text()
    assert "every interface" in result.stderr
    monkeypatch.setitem(CHILD_ENV, "PATH", "")
    assert "not on the PATH" in command("serve", base, "--tf-serving").stderr


def test_tf_serving_gets_base_and_later_edits_of_the_config(base):
    Path("tensorflow_model_server").write_text('#!/bin/sh\necho "$1"\nread line\n')
    Path("tensorflow_model_server").chmod(0o755)
    base = base.rename('mod\u00e8les "1"')
    other = 'config { name: "other" base_path: "/other" }\n  config {'
    text = (KIT / "models.config").read_text().replace("config {", other)
    (config := Path("models.config")).write_text(text)
    arguments = [*TFQ, "serve", base, "--tf-serving", "--models-config", config]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, env=CHILD_ENV | {"PATH": os.getcwd()}, text=True, **pipes) as server:
        copy = Path([server.stdout.readline() for _ in range(5)][-1].strip().removeprefix("--model_config_file="))

        def seen():
            models = text_format.Parse(copy.read_text(), protos.model_server_config_pb2.ModelServerConfig())
            return [(each.base_path, dict(each.version_labels)) for each in models.model_config_list.config]

        assert seen() == [("/other", {}), (str(base.resolve()), {"stable": 1, "canary": 1})]
        config.write_text(text[:-20])
        assert "Serving goes on as before" in [server.stderr.readline() for _ in range(2)][-1]
        assert seen()[1][1] == {"stable": 1, "canary": 1}
        config.write_text(text.replace('"canary" value: 1', '"canary" value: 2'))
        eventually(lambda: seen()[1] == (str(base.resolve()), {"stable": 1, "canary": 2}))
        server.kill()
    eventually(lambda: not copy.parent.exists())


def test_a_client_asks_again_when_a_connection_closes_under_it():
    def close_then_refuse(listening):
        for reply in (b"", b'HTTP/1.1 404 Not Found\r\nContent-Length: 18\r\n\r\n{"error": "again"}'):
            with listening.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=close_then_refuse, args=[listening], daemon=True).start()
        with pytest.raises(tfq.RunError, match="answered 404: again"):
            tfq.load(f"http://127.0.0.1:{listening.getsockname()[1]}/v1/models/policy")


@pytest.mark.parametrize(("taken_flag", "free_flag"), [("--grpc-port", "--rest-port"), ("--rest-port", "--grpc-port")])
def test_a_port_in_use_gets_one_message(base, taken_flag, free_flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = forked.Command("serve", base, f"{free_flag}=0", f"{taken_flag}={taken.getsockname()[1]}")
        said = server.communicate()[1]
    assert server.returncode == 1
    assert said.splitlines()[1:] == [said.splitlines()[-1]]
    assert taken_flag in said


@pytest.mark.parametrize("form", ["http://127.0.0.1:{}/v1/models/policy", "grpc://127.0.0.1:{}/policy"])
def test_a_silent_or_absent_server_is_reported(form):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(tfq.RunError, match=r"within 0\.3 seconds"):
        tfq.load(form.format(silent.getsockname()[1]), timeout=0.3)
    result = cli("evaluate", form.format(*free_ports(1)))
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
