"""A machine that only plays: a virtual environment with what the docs' install line brings, and nothing else."""

import json
import re
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import protos
import pytest
import requests
from helpers import ROOT, small
from packaging.requirements import Requirement
from served import embedded_only, serving

import tfq
from tfq.policies.backends import protos as wire

RUNTIMES = {"onnx": "onnxruntime", "litert": "ai-edge-litert"}
FOR_SERVING = ["aiohttp", "grpcio", "prometheus-client"]


def python_with(names, folder):
    """The installed files are linked, so this needs no network."""
    venv.create(folder)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "tfq").symlink_to(ROOT / "tfq")
    wanted = list(map(Requirement, names))
    for requirement in wanted:
        installed = distribution(requirement.name)
        assert installed.version in requirement.specifier
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(installed.locate_file(top))
        needed = map(Requirement, installed.requires or ())
        wanted += [each for each in needed if each not in wanted and (not each.marker or each.marker.evaluate())]
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tfq.train("ppo", "Taxi-v4", out=tmp_path_factory.mktemp("run"), **small("ppo", recurrent="gru"))


@pytest.mark.slow
@embedded_only
@pytest.mark.parametrize("format", RUNTIMES)
def test_it_evaluates_and_serves(run, format, tmp_path):
    lines = (ROOT / "export/requirements-play.txt").read_text().splitlines()
    names = [line for line in lines if not line.startswith("#")] + [RUNTIMES[format]]
    python, expected = python_with(names, tmp_path / "player"), tfq.evaluate(run, episodes=2).returns

    def call(*arguments):
        return subprocess.run([python, "-I", *map(str, arguments)], capture_output=True, text=True)

    assert "No module named 'tensorflow'" in call("-c", "import tensorflow").stderr
    version = tfq.export(run, "base", format=format)
    result = call("-m", "tfq", "evaluate", "base", "--episodes=2", "--json")
    assert result.stderr == ""
    assert json.loads(result.stdout)["returns"] == expected
    for arguments in (["evaluate", run.path], ["train", "--algo=dqn", "--env=CartPole-v1"]):
        refusal = call("-m", "tfq", *arguments).stderr
        assert "TensorFlow" in refusal
        assert "Traceback" not in refusal

    python = python_with(names + FOR_SERVING, tmp_path / "server")
    with serving("base", "--decision-log=log", program=[python, "-I", "-m", "tfq"]) as server:
        assert tfq.evaluate(server.rest, episodes=2).returns == expected
        assert (
            json.loads(call("-m", "tfq", "evaluate", server.grpc, "--episodes=2", "--json").stdout)["returns"]
            == expected
        )
        (row,) = json.loads((version / "assets.extra/example_request.json").read_text())["instances"]
        reply = requests.post(f"{server.rest}:predict", json={"instances": [row, row | {"action_mask": [0] * 6}]})
        assert (reply.status_code, reply.json()) == (400, {"error": "action_mask allows no action, in row 1"})
        reply = requests.post(f"{server.rest}:predict", json={"signature_name": "sample", "instances": [row] * 100})
        assert all(row["action_mask"][each["action"]] for each in reply.json()["predictions"])
    assert list(Path("log").glob("*.jsonl"))


def assert_is_part_of(ours, official):
    for field in ours.fields:
        theirs = official.fields_by_name[field.name]
        assert (field.number, field.type, field.is_repeated) == (theirs.number, theirs.type, theirs.is_repeated)
        assert field.has_presence == theirs.has_presence
        if field.enum_type:
            values = theirs.enum_type.values_by_name
            assert all(values[value.name].number == value.number for value in field.enum_type.values)
        if field.message_type:
            assert_is_part_of(field.message_type, theirs.message_type)


@pytest.mark.parametrize("module", ["predict", "prediction_log", "get_model_metadata", "get_model_status"])
def test_the_messages_are_tf_servings(module):
    official = getattr(protos, f"{module}_pb2").DESCRIPTOR.message_types_by_name
    shared = [each for each in official.values() if each.full_name in wire.MESSAGES]
    assert shared
    for theirs in shared:
        assert_is_part_of(wire.MESSAGES[theirs.full_name].DESCRIPTOR, theirs)


def numbered_names(scope):
    """Yields the fields and enum values of a message, and of all that it declares."""
    yield from ((field.name, field.number) for field in scope.fields)
    yield from ((value.name, value.number) for enum in scope.enum_types for value in enum.values)
    for nested in scope.nested_types:
        if not nested.GetOptions().map_entry:
            yield from numbered_names(nested)


def test_the_compiled_descriptors_have_the_fields_of_the_proto_file():
    text = (ROOT / "tfq/policies/backends/serving.proto").read_text()
    written = [(name, int(number)) for name, number in re.findall(r"(\w+) = (\d+);", text)]
    file = wire.PredictRequest.DESCRIPTOR.file
    compiled = [pair for message in file.message_types_by_name.values() for pair in numbered_names(message)]
    compiled += [(value.name, value.number) for enum in file.enum_types_by_name.values() for value in enum.values]
    assert sorted(compiled) == sorted(written), "Run `make protos`."
