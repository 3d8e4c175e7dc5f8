"""A run shares its process with the user's code and with other runs."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import CHILD_ENV, assert_same_run, last_weights, make_loop, run_loop, small
from tensorflow.python.eager.context import context as eager_context

import tfq
from tfq.nn.runtime.backend import has_gpu, keras, tf
from tfq.utils.machine import machine_cores

MEDDLER = """
import gymnasium, keras, numpy as np, tensorflow as tf

def meddle():
    keras.config.set_dtype_policy("mixed_float16")
    keras.config.set_epsilon(0.1)
    keras.utils.set_random_seed(5)
    tf.config.run_functions_eagerly(True)
    tf.data.experimental.enable_debug_mode()
    tf.experimental.numpy.experimental_enable_numpy_behavior()
    tf.config.experimental.enable_op_determinism()

class Env(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        {"image": gymnasium.spaces.Box(0, 255, (8, 8, 2), np.uint8), "table": gymnasium.spaces.Box(0, 1, (2, 3))}
    )
    action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def __init__(self, meddles):
        self.meddles = meddles
        meddles and meddle()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.meddles and meddle()
        image = self.np_random.integers(0, 255, (8, 8, 2), np.uint8)
        return {"image": image, "table": self.np_random.random((2, 3), np.float32)}, {}

    def step(self, action):
        return self.reset()[0], float(action[0]), bool(action[0] > 0), False, {}
"""


def python(program, **variables):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=CHILD_ENV | variables)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_global_settings_change_no_run_and_stay_as_the_user_set_them(monkeypatch):
    Path("meddler.py").write_text(MEDDLER)
    Path("keras.json").write_text(json.dumps({"floatx": "float64", "image_data_format": "channels_first"}))
    settings = small("ppo", encoder="impala", recurrent="lstm", recurrent_size=4, steps=32, threads=1)
    result = python(
        "import keras, meddler, tensorflow as tf, tfq\n"
        f"tfq.train('ppo', 'meddler:Env', env_kwargs={{'meddles': True}}, out='meddled', **{settings})\n"
        "tfq.load('meddled').act(meddler.Env(False).reset()[0], stochastic=True)\n"
        "c = keras.config\n"
        "print(c.dtype_policy().name, c.floatx(), c.epsilon(), c.image_data_format())\n"
        "print(tf.config.functions_run_eagerly(), (tf.constant(1) + 0.5).numpy())",
        KERAS_HOME=".",
    )
    assert result.stdout.split() == ["mixed_float16", "float64", "0.1", "channels_first", "True", "1.5"]
    monkeypatch.syspath_prepend(".")
    tfq.train("ppo", "meddler:Env", env_kwargs={"meddles": False}, out="plain", **settings)
    assert_same_run("meddled", "plain")


def half_precision_encoder():
    keras.config.set_dtype_policy("mixed_float16")
    return keras.layers.Dense(4)


def test_a_policy_that_an_encoder_sets_is_for_its_own_layers():
    loop = make_loop("dqn", "toys:Counter", encoder="test_process:half_precision_encoder")
    run_loop(loop, 32)
    halved = [layer.name for layer in loop.policy.network.model.layers if layer.compute_dtype != "float32"]
    assert (halved, keras.config.dtype_policy().name) == (["encoder"], "float32")


def test_graph_mode_is_refused_with_its_cause():
    with tf.Graph().as_default(), pytest.raises(tfq.UsageError, match="disable_eager_execution"):
        tfq.train("dqn", "toys:Counter", **small("dqn"))


def left_behind():
    while gc.collect():
        pass
    graphs = sum(issubclass(type(each), tf.Graph | tf.Variable) for each in gc.get_objects())
    return graphs, {name for name in eager_context().list_function_names() if name.startswith("tfq_")}


@pytest.mark.slow
def test_a_run_leaves_no_graph_or_variable_behind_and_another_seed_compiles_nothing_new():
    def use(seed):
        run = tfq.train("dqn", "toys:Counter", seed=seed, **small("dqn", xla=True, noisy=True, net_arch=[7]))
        tfq.evaluate(run.path, episodes=1)
        return last_weights(run.path)

    before = left_behind()
    weights = use(0)
    first = left_behind()
    assert first[1] > before[1]
    assert not np.array_equal(use(1), weights)
    np.testing.assert_array_equal(use(0), weights)
    assert left_behind() == first


def test_runs_that_differ_in_one_constant_do_not_share_their_update():
    slow, fast = (make_loop("a2c", "toys:Counter", xla=True, learning_rate=rate) for rate in (1e-3, 2e-3))
    start = slow.policy.weights.copy()
    for loop in (slow, fast):
        run_loop(loop, 1)
    assert np.abs(slow.policy.weights - start).max() > 1e-3
    np.testing.assert_allclose(fast.policy.weights - start, 2 * (slow.policy.weights - start), atol=1e-6)


def threads_of(run):
    return json.loads(Path(run, "run.json").read_text())["threads"]


@pytest.mark.slow
@pytest.mark.skipif(machine_cores() < 2, reason="one core is one thread either way")
def test_after_tensorflow_has_started_a_run_records_the_threads_in_force(caplog):
    python(f"import tensorflow as tf, tfq; tf.ones(1); tfq.train('dqn', 'toys:Counter', out='run', **{small('dqn')})")
    assert threads_of("run") == machine_cores()
    # This process has started with one.
    tf.ones(1)
    tfq.resume("run", steps=72)
    assert threads_of("run") == 1
    assert f"cannot keep its threads={machine_cores()}" in caplog.text


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_refused_and_the_device_may_change_between_sittings():
    with pytest.raises(tfq.UsageError, match="device=gpu, but TensorFlow finds no GPU"):
        tfq.train("dqn", "toys:Counter", out="run", **small("dqn", device="gpu"))
    with tfq.start("dqn", "toys:Counter", out="run", **small("dqn", device="cpu")):
        pass
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("device: cpu", "device: gpu"))
    with pytest.raises(tfq.UsageError, match="device=gpu"):
        tfq.resume("run")
    config.write_text(config.read_text().replace("device: gpu", "device: auto"))
    assert tfq.resume("run").steps == 64
