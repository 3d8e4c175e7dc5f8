"""Exports of a process that has a GPU, which is emulated."""

import numpy as np
import pytest
from helpers import make_loop, small
from keras.src.backend.tensorflow import rnn
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.eager.context import context
from toys import Spaces, box

import tfq
from tfq.nn.policy import Policy
from tfq.nn.runtime.backend import keras, tf
from tfq.runs.resolve import resolve
from tfq.training import export_checkpoint as release


def recurrent_encoder():
    layers = keras.layers
    return keras.Sequential([layers.Bidirectional(layers.LSTM(2, return_sequences=True)), layers.GRU(2)])


def trained(**settings):
    env = Spaces(box(-1, 1, (3, 2)))
    return tfq.train("dqn", env, **small("dqn", steps=4, learning_starts=100, **settings))


def nodes_of(version):
    graph = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def test_an_encoder_gets_no_kernel_that_only_a_gpu_has(monkeypatch):
    run = trained(encoder=recurrent_encoder)
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    encoder = recurrent_encoder()
    encoder.build((None, 3, 2))
    traced = tf.function(encoder, autograph=False).get_concrete_function(tf.TensorSpec((None, 3, 2)))
    assert "Cudnn" in str(traced.graph.as_graph_def())
    nodes = nodes_of(tfq.export(run, "base"))
    assert not [node.op for node in nodes if "Cudnn" in node.op]
    assert not [node.name for node in nodes if node.device and node.op == "MatMul"]


def test_a_bidirectional_layer_takes_weights_that_were_stored_under_a_number():
    network = make_loop("dqn", Spaces(box(-1, 1, (3, 2))), encoder=recurrent_encoder).policy.network
    weights = network.weights.numpy()
    stored = {name.replace("ward_lstm/", "ward_lstm_7/"): each for name, each in network.named(weights).items()}
    assert stored.keys() != set(network.names)
    np.testing.assert_array_equal(network.joined(stored), weights)


@pytest.fixture
def tf32(monkeypatch):
    """Whatever is not held to the CPU comes out a little wrong. Lists where each policy was built."""
    decide, session, build = Policy.decide, tf.compat.v1.Session, Policy.__init__
    built_on_cpu = []

    def is_held_to_cpu():
        return "CPU" in context().device_name

    def noted(self, *arguments, **named):
        built_on_cpu.append(is_held_to_cpu())
        build(self, *arguments, **named)

    def rounded(self, observation, *rest):
        return decide(self, observation if is_held_to_cpu() else {k: v + 0.05 for k, v in observation.items()}, *rest)

    def without_gpu(*arguments, config=None, **named):
        assert config is None or dict(config.device_count).get("GPU") == 0
        return session(*arguments, config=config, **named)

    monkeypatch.setattr("tfq.nn.runtime.backend.has_gpu", lambda: True)
    monkeypatch.setattr(Policy, "__init__", noted)
    monkeypatch.setattr(Policy, "decide", rounded)
    monkeypatch.setattr(tf.compat.v1, "Session", without_gpu)
    return built_on_cpu


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tfq.train("a2c", "CartPole-v1", out=tmp_path_factory.mktemp("run"), **small("a2c", steps=16))


@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_both_sides_of_a_verification_are_on_the_cpu(run, tf32, format):
    assert tfq.export(run, "base", format=format).is_dir()
    assert tf32 == [True]


def test_so_are_those_of_the_trial_before_a_run(tf32):
    loop = make_loop("a2c", "CartPole-v1")
    settings = resolve({"algo": "a2c", "env": "CartPole-v1", **small("a2c")})
    release.require_exportable(settings, loop.policy, {"observation": np.float32([0.1, 0.2, 0.1, 0.3])})
    assert tf32 == [False, True]
