"""What a client may rely on, from the embedded server and from TF Serving alike."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import protos
import psutil
import pytest
import requests
from helpers import ROOT, cli, small
from hypothesis import given
from hypothesis import strategies as st
from served import embedded_only, serving

import tfq
from tfq.nn.runtime.backend import tf
from tfq.serving import proto_codec as proto_tensors

ROW = {"shelf.on_hand": [0.5, 1], "shelf.class": 2, "action_mask": [0, 0, 1, 0], "recurrent_state": [0] * 4}
MODELS = {
    "dqn": ("CartPole-v1", {}),
    "ppo": ("toys:Masked", {"recurrent": "gru", "recurrent_size": 4}),
    "sac": ("toys:Order", {}),
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with ExitStack() as stack:
        started = {}
        for algo, (env, extra) in MODELS.items():
            run = tfq.train(algo, env, out=tmp_path_factory.mktemp(algo) / "a run", **small(algo, xla=False, **extra))
            started[algo] = stack.enter_context(serving(run.export_dir))
            started[algo].run = run
        yield started


def predict(server, body, path=""):
    return requests.post(
        f"{server.rest}{path}:predict", data=body if isinstance(body, bytes | str) else json.dumps(body)
    )


@pytest.mark.parametrize("algo", MODELS)
def test_every_source_gives_the_same_returns(servers, algo):
    server = servers[algo]
    sources = [server.run.path, server.run.export_dir / "1", server.rest, f"{server.rest}/versions/1", server.grpc]
    results = [
        cli("evaluate", source, "--env", MODELS[algo][0], "--episodes=5", "--seed=3", "--json").stdout
        for source in sources
    ]
    assert len(set(results)) == 1
    assert len(set(json.loads(results[0])["returns"])) > 1


@pytest.mark.parametrize("algo", MODELS)
def test_the_printed_curl_line_works(servers, algo):
    assert (
        len(json.loads(subprocess.run(servers[algo].curl, shell=True, capture_output=True).stdout)["predictions"]) == 1
    )


def test_the_kits_client_needs_nothing_installed(servers):
    row = json.dumps({name: value for name, value in ROW.items() if name != "recurrent_state"})
    arguments = [sys.executable, "-S", "-I", ROOT / "export/client.py", servers["ppo"].rest, row]
    assert subprocess.run(arguments, capture_output=True, text=True).stdout == "2\n"


def test_status_and_metadata(servers):
    url = servers["dqn"].rest
    status = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert requests.get(url).json() == requests.get(f"{url}/versions/1").json() == {"model_version_status": [status]}
    metadata = requests.get(f"{url}/metadata").json()
    assert metadata["model_spec"] == {"name": "policy", "signature_name": "", "version": "1"}
    observation = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["observation"]
    assert observation["dtype"] == "DT_FLOAT"
    assert observation["tensor_shape"] == {
        "dim": [{"size": "-1", "name": ""}, {"size": "4", "name": ""}],
        "unknown_rank": False,
    }


def test_one_input_and_one_output_need_no_names(servers):
    rows = [[0, 0, 0, 0], [1, 2.5, 3, 4]]
    actions = [tfq.load(servers["dqn"].run.path).act(row) for row in rows]
    for instances in (rows, [{"observation": row} for row in rows]):
        assert predict(servers["dqn"], {"instances": instances}).json() == {"predictions": actions}
    for inputs in (rows, {"observation": rows}):
        assert predict(servers["dqn"], {"inputs": inputs}).json() == {"outputs": actions}


def test_several_inputs_and_outputs(servers):
    (row,) = predict(servers["ppo"], {"signature_name": "sample", "instances": [ROW]}).json()["predictions"]
    assert (row["action"], row["log_prob"], len(row["recurrent_state"])) == (2, 0, 4)
    columns = predict(servers["ppo"], {"inputs": {name: [value] * 2 for name, value in ROW.items()}}).json()["outputs"]
    assert (columns["action"], np.shape(columns["recurrent_state"])) == ([2, 2], (2, 4))


@pytest.mark.parametrize(
    "body",
    [
        "",
        "{",
        "[]",
        b"\xff\xfe",
        {},
        {"instances": [ROW], "inputs": ROW},
        {"instances": []},
        {"instances": [[1, 2]]},
        {"instances": [ROW], "signature_name": "nope"},
        {"instances": [ROW], "signature_name": 3},
        {"instances": [{"shelf.class": 2}]},
        {"instances": [ROW, ROW | {"shelf.on_hand": [1]}]},
        *(
            {"instances": [ROW | change]}
            for change in [
                {"shelf.class": 1.0},
                {"shelf.class": 9},
                {"shelf.class": 2**70},
                {"shelf.class": "2"},
                {"action_mask": [True] * 4},
                {"action_mask": [0] * 4},
                {"shelf.on_hand": [1]},
                {"shelf.on_hand": []},
                {"shelf.on_hand": [1, [2]]},
                {"shelf.on_hand": [1, None]},
                {"shelf.on_hand": [1, float("nan")]},
            ]
        ),
    ],
)
def test_a_bad_request_is_a_400(servers, body):
    response = predict(servers["ppo"], body)
    assert (response.status_code, list(response.json())) == (400, ["error"])


def test_an_unknown_model_or_version_is_a_404(servers):
    server = servers["ppo"]
    for path in ("2", "/versions/2"):
        responses = predict(server, {"instances": [ROW]}, path), requests.get(server.rest + path)
        assert [(each.status_code, list(each.json())) for each in responses] == [(404, ["error"])] * 2
    for source in (f"{server.rest}/versions/2", f"{server.grpc}/versions/2"):
        with pytest.raises(tfq.RunError, match=r"404|NOT_FOUND"):
            tfq.load(source)


def test_a_label_is_ignored_by_the_status_and_looked_up_before_the_model(servers):
    server = servers["ppo"]
    assert requests.get(f"{server.rest}/labels/any").json() == requests.get(server.rest).json()
    assert requests.get(f"{server.rest}2/labels/any").status_code == 404
    assert requests.get(f"{server.rest}2/labels/any/metadata").status_code == 400
    assert predict(server, {"instances": [ROW]}, "2/labels/any").status_code == 400


def test_other_keys_are_ignored_in_columns_only(servers):
    columns = {name: [value] for name, value in ROW.items()}
    assert predict(servers["ppo"], {"inputs": columns | {"note": "text"}}).json()["outputs"]["action"] == [2]
    assert predict(servers["ppo"], {"inputs": {"shelf.class": [2], "note": "text"}}).status_code == 400
    assert predict(servers["ppo"], {"instances": [ROW | {"note": 1}]}).status_code == 400


def call(server, name="policy", tensor=None, spec=None, **fields):
    tensor = tensor or tf.make_tensor_proto(np.zeros((2, 4), np.float32))
    spec = {"name": name, **(spec or {})}
    request = protos.predict_pb2.PredictRequest(model_spec=spec, inputs={"observation": tensor}, **fields)
    with grpc.insecure_channel(server.address) as channel:
        return protos.prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=10)


def test_grpc_through_the_official_stubs(servers):
    reply = call(servers["dqn"])
    assert (reply.model_spec.version.value, reply.model_spec.signature_name) == (1, "serving_default")
    assert len(reply.outputs["action"].int64_val) == 2
    with grpc.insecure_channel(servers["dqn"].address) as channel:
        request = protos.get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "policy"})
        (status,) = protos.model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request).model_version_status
        request = protos.get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec={"name": "policy"}, metadata_field=["signature_def"]
        )
        metadata = protos.prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(request)
    assert (status.version, status.state) == (1, status.AVAILABLE)
    signatures = protos.get_model_metadata_pb2.SignatureDefMap()
    assert metadata.metadata["signature_def"].Unpack(signatures)
    assert "inspect" in signatures.signature_def


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"name": "other"}, "NOT_FOUND"),
        ({"tensor": tf.make_tensor_proto(np.zeros((1, 4), np.float64))}, "INVALID_ARGUMENT"),
        ({"tensor": tf.make_tensor_proto(np.zeros((4, 1), np.float32))}, "INVALID_ARGUMENT"),
        ({"output_filter": ["nope"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["action"] * 2}, "INVALID_ARGUMENT"),
        ({"spec": {"signature_name": "nope"}}, "FAILED_PRECONDITION"),
        ({"name": "other", "spec": {"version_label": "any"}}, "INVALID_ARGUMENT"),
    ],
)
def test_grpc_errors(servers, arguments, code):
    with pytest.raises(grpc.RpcError) as raised:
        call(servers["dqn"], **arguments)
    assert raised.value.code().name == code


@embedded_only
def test_limits(servers):
    server = servers["dqn"]
    assert predict(server, b" " * (8 * 2**20 + 1)).status_code == 413
    assert requests.post(f"{server.rest}:predict", iter([b" " * 2**20] * 9)).status_code == 413
    packed = {"headers": {"Content-Encoding": "gzip"}, "url": f"{server.rest}:predict"}
    assert requests.post(data=gzip.compress(b" " * 9 * 2**20), **packed).status_code == 413
    assert requests.post(data=gzip.compress(b'{"instances": [[0, 0, 0, 0]]}'), **packed).ok
    assert "nests more than" in predict(server, '{"instances": ' + "[ " * 100_000).json()["error"]
    assert "at most 4096 rows" in predict(server, {"instances": [[0, 0, 0, 0]] * 4097}).json()["error"]
    assert predict(server, {"instances": [[0, 0, 0, 0]], "note": '\\"[' * 99}).ok
    assert requests.get(f"{server.rest}/..%2F..%2Fconfig.yaml").status_code == 400
    with pytest.raises(grpc.RpcError, match="would take over"):
        call(server, tensor=tf.make_tensor_proto(1.0, tf.float32, (10**6, 10**6)))
    listening = [
        each.laddr.ip for each in psutil.Process(server.process.pid).net_connections() if each.status == "LISTEN"
    ]
    assert [ip.removeprefix("::ffff:") for ip in listening] == ["127.0.0.1"] * 2


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
@pytest.mark.parametrize("values", [[], [7], [1, 2, 3], np.arange(6).reshape(2, 3)])
def test_tensors_are_read_as_tensorflow_reads_them(dtype, values):
    tensor = tf.make_tensor_proto(np.array(values, dtype) if len(values) == 2 else values or [0], dtype, (2, 3))
    if not len(values):
        tensor = type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape)
    raw = protos.predict_pb2.PredictRequest(inputs={"x": tensor}).SerializeToString()
    np.testing.assert_array_equal(
        proto_tensors.decode(raw, {"x": dtype}, [])[0]["x"], tf.make_ndarray(tensor), strict=True
    )


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from([*ROW, "b64"]), inner, max_size=4),
)


@embedded_only
@given(st.sampled_from(["instances", "inputs"]), st.sampled_from([None, *ROW]), JSON)
def test_no_body_breaks_the_server(servers, form, name, value):
    content = [ROW | {name: value}] if name else value
    assert predict(servers["ppo"], {form: content}).status_code in (200, 400)


@embedded_only
def test_concurrent_requests_get_their_own_answers(servers):
    def ask(index):
        mask = np.eye(5, dtype=int)[index % 5, :4].tolist()
        response = predict(servers["ppo"], {"instances": [ROW | {"action_mask": mask}] * (1 + index % 3)})
        return [row["action"] for row in response.json()["predictions"]] if response.ok else response.status_code

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(300))) == [[i % 5] * (1 + i % 3) if i % 5 < 4 else 400 for i in range(300)]
