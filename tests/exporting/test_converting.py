"""What the ONNX and LiteRT files hold, what keeps one from being published, and quantizing."""

import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from helpers import cli, small
from kinds import COLUMNS, table
from toys import Spaces, box

import tfq
from tfq.exporting import portable as converting
from tfq.nn.runtime.backend import keras, tf
from tfq.policies.policy import policy_behind

FORMATS = ["onnx", "litert"]


@pytest.fixture(scope="module")
def runs(trained_kind):
    return {kind: trained_kind(kind) for kind in ("lstm", "text", "scalar")}


def in_its_runtime(version, inputs):
    """As a caller without tfq."""
    if (file := version / "policy.onnx").exists():
        session = onnxruntime.InferenceSession(str(file))
        return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))
    return Interpreter(str(version / "policy.tflite")).get_signature_runner("serving_default")(**inputs)


def description_of(version):
    return json.loads((version / "assets.extra/tfq.json").read_text())


@pytest.mark.parametrize("format", FORMATS)
def test_valid_singles_out_rows_and_the_description_names_what_the_file_has(runs, format):
    version = Path(cli("export", runs["lstm"].path, "--to", "base", "--format", format.upper()).stdout.strip())
    inputs = {
        "action_mask": np.array([[0, 0, 1, 0], [0, 0, 0, 0], [0, 2, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]]),
        "shelf.class": np.array([1, 1, 1, 4, 1]),
        "shelf.on_hand": np.float32([[0, 1]] * 4 + [[np.nan, 0]]),
        "recurrent_state": np.zeros((5, 8), np.float32),
    }
    outputs, told = in_its_runtime(version, inputs), description_of(version)
    assert outputs["valid"].tolist() == [True, False, False, False, False]
    assert outputs["action"][0] == 2
    declared = {each["name"]: (each["shape"], each["dtype"]) for each in told["file"]["outputs"].values()}
    assert declared == {name: (list(rows.shape[1:]), rows.dtype.name) for name, rows in outputs.items()}
    assert set(declared) == {"action", "valid", "logits", "recurrent_state_out"}
    assert (told["format"], told["inputs"].keys()) == (4, inputs.keys())
    if format == "litert":
        model = schema.ModelT.InitFromPackedBuf((version / "policy.tflite").read_bytes())
        assert not any(code.customCode for code in model.operatorCodes)


@pytest.mark.parametrize("format", FORMATS)
def test_text_stands_as_it_is_or_the_description_maps_it(runs, format):
    version, rows = tfq.export(runs["text"], "base", format=format), table(40)
    told, inputs = description_of(version), {}
    for name, each in told["inputs"].items():
        values = list(map(each["categories"].index, rows[name])) if "categories" in each else rows[name]
        inputs[name] = np.array(values, object if each["dtype"] == "string" else each["dtype"])
    assert {name for name, each in told["inputs"].items() if "categories" in each} == (
        {"Plan", "Rate"} if format == "litert" else set()
    )
    inputs["Plan"][0], inputs["Region"][1] = "gold" if format == "onnx" else 2, 30
    outputs = in_its_runtime(version, inputs)
    assert outputs["valid"].tolist() == [False] * 2 + [True] * 38
    offers = told["file"]["outputs"]["action"].get("categories")
    actions = np.array(offers)[outputs["action"]] if offers else outputs["action"]
    for source in (runs["text"], version):
        assert actions[2:].tolist() == tfq.load(source).act_batch(rows.to_dict("list"))[2:].tolist()


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_alone_is_a_source_and_a_damaged_one_is_named(runs, format):
    (file,) = tfq.export(runs["scalar"], "base", format=format).glob("policy.*")
    alone = Path(shutil.copy(file, f"copy{file.suffix.upper()}"))
    assert tfq.load(alone).act(3) == pytest.approx(tfq.load(runs["scalar"]).act(3), abs=0.005)
    alone.write_bytes(alone.read_bytes()[:300])
    with pytest.raises(tfq.RunError, match=f"{alone} does not load as"):
        tfq.load(alone)


@pytest.mark.parametrize("explore", [None, 0.3])
def test_samples_follow_the_saved_models_distribution(runs, explore):
    formats = ("savedmodel", "onnx")
    models = [
        policy_behind(tfq.load(tfq.export(runs["scalar"], each, format=each, explore=explore))).backend
        for each in formats
    ]
    wanted, given = (model.run("sample", {"observation": np.full(400_000, 2)}) for model in models)
    for name, close in (("action", 8), ("log_prob", 0.05)):
        found, expected = (np.percentile(each[name], [10, 50, 90]) for each in (given, wanted))
        np.testing.assert_allclose(found, expected, atol=close)


@pytest.mark.parametrize(("kind", "error", "message"), [("scalar", 2e-4, "action differs"), ("lstm", 0.05, "differs")])
def test_a_file_that_differs_is_not_published(runs, kind, error, message, monkeypatch):
    def skewed(policy, *arguments):
        policy.network.weights.assign(policy.weights + error)
        return original(policy, *arguments)

    original = converting.portable_graph
    monkeypatch.setattr(converting, "portable_graph", skewed)
    with pytest.raises(tfq.RunError, match=f"failed its verification.*{message}"):
        tfq.export(runs[kind], "base", format="onnx")
    assert not list(Path("base").iterdir())


def exotic():
    culprit = keras.layers.Lambda(tf.math.bessel_i0e, output_shape=lambda shape: shape, name="culprit")
    return keras.Sequential([keras.layers.Dense(4, "sigmoid"), keras.Sequential([culprit]), keras.layers.Dense(4)])


def test_the_layer_that_does_not_convert_is_named(capfd):
    run = tfq.train("dqn", Spaces(), encoder=exotic, **small("dqn"))
    capfd.readouterr()
    for format in FORMATS:
        with pytest.raises(tfq.RunError, match=r"layer 'culprit' \(Lambda\) cannot be converted.*for BesselI0e\.$"):
            tfq.export(run, "base", format=format)
    assert capfd.readouterr() == ("", "")


def test_a_recurrent_layer_that_litert_refuses_is_named():
    encoder = keras.Sequential(
        [keras.layers.Dense(4), keras.layers.Reshape((2, 2)), keras.layers.GRU(2, name="memory")]
    )
    run = tfq.train("dqn", Spaces(), encoder=encoder, **small("dqn"))
    with pytest.raises(tfq.RunError, match=r"layer 'memory' \(GRU\) cannot be converted.*unroll=True\.$"):
        tfq.export(run, "base", format="litert")


def test_actions_that_need_float64():
    env = Spaces(None, box(1e9, 1e9 + 1, dtype=np.float64))
    run = tfq.train("td3", env, **small("td3"))
    assert env.action_space.contains(tfq.load(tfq.export(run, "base", format="onnx")).act([0.5]))
    with pytest.raises(tfq.UsageError, match="LiteRT computes in float32"):
        tfq.export(run, "base", format="litert")


def test_a_quantized_file_is_reported_and_gated():
    run = tfq.train("ppo", "CartPole-v1", **small("ppo", net_arch=[128, 128]))
    flags = ("export", run.path, "--to", "base", "--format", "litert", "--quantize", "--episodes", 20)
    result = cli(*flags)
    quantized, unquantized = map(float, re.findall(r"([\d.]+) kB", result.stderr))
    assert quantized == pytest.approx(Path("base/1/policy.tflite").stat().st_size / 1e3, abs=0.1)
    assert quantized < unquantized / 2
    assert re.search(r"(?s)over 20 fresh .* is [\d.]+.*from the float model is -?[\d.]+", result.stderr)
    assert description_of(Path("base/1"))["file"]["quantized"]
    refused = cli(*flags, "--min-return", 501)
    assert (refused.exit_code, "Nothing was published" in refused.stderr) == (1, True)
    assert [each.name for each in Path("base").iterdir()] == ["1"]
    with pytest.raises(tfq.UsageError, match="--quantize only serves --format litert"):
        tfq.export(run, "base", format="onnx", quantize=True)
    assert "several formats" in cli("export", run.path, "--to", "base").stderr


def test_a_quantized_file_that_has_lost_return_is_refused():
    def env(reward):
        return Spaces(box(), box(-1, 1), reward)

    run = tfq.train("ppo", env(lambda _: 0), **small("ppo", net_arch=[128, 128]))
    with tfq.load(run) as exact:

        class Imitate(gym.Wrapper):
            def reset(self, **options):
                self.seen, info = super().reset(**options)
                return self.seen, info

            def step(self, action):
                reward = -abs(action - exact.act(self.seen)).sum()
                self.seen, _, *rest = super().step(action)
                return self.seen, reward, *rest

        with pytest.raises(tfq.RunError, match=r"from the float model is -.*clearly worse"):
            tfq.export(run, "base", format="litert", quantize=True, episodes=10, env=lambda: Imitate(env(lambda _: 0)))
    assert not list(Path("base").iterdir())


def test_an_untrusted_estimate_stops_a_quantized_file_only_with_a_bar(runs, caplog):
    given = {"format": "litert", "quantize": True, "data": table()}
    given["columns"] = COLUMNS | {"action": {"Offer": "category"}}
    assert tfq.export(runs["text"], "base", **given).name == "1"
    assert "cannot compare it with the float model. The log has no probabilities" in caplog.text
    with pytest.raises(tfq.RunError, match="is not trusted"):
        tfq.export(runs["text"], "base", min_return=-1, **given)


@pytest.mark.parametrize("format", FORMATS)
def test_a_row_that_overflows_a_layer_norm_is_not_valid(format):
    version = tfq.export(
        tfq.train("dqn", Spaces(), **small("dqn", normalize=False, layer_norm=True)), "base", format=format
    )
    rows = np.float32([[1], [1e9], [1e22], [1e30]]) * np.ones(Spaces().observation_space.shape, np.float32)
    assert in_its_runtime(version, {"observation": rows})["valid"].tolist() == [True, True, False, False]


def test_a_layer_that_litert_folds_away_is_named():
    encoder = keras.Sequential(
        [keras.layers.Dense(4), keras.layers.Lambda(lambda x: tf.math.lgamma(x * x + 1), name="odd")]
    )
    run = tfq.train("dqn", Spaces(), encoder=lambda: encoder, **small("dqn"))
    with pytest.raises(tfq.RunError, match="layer 'odd'"):
        tfq.export(run, "base", format="litert")
