"""A program that takes every private name away from tfq, uses it, and prints what it found as JSON.

The libraries need those names themselves, so they are missing only for a caller within tfq.
"""

import importlib
import json
import pkgutil
import sys
from types import ModuleType

import numpy as np
from helpers import small

import tfq
from tfq.nn.runtime.backend import keras, tf
from tfq.policies.policy import policy_behind

MODULES = [
    "tensorflow.python.eager.context",
    "tensorflow.python.eager.executor",
    "tensorflow.python.framework.ops",
    "tensorflow.python.framework.config",
    "tensorflow.compiler.tf2xla.ops.gen_xla_ops",
    "tensorflow.core.protobuf.config_pb2",
    "keras.src.backend.common.global_state",
    "tensorboard.summary.writer.record_writer",
]
_CONCRETE = "tensorflow.python.eager.polymorphic_function.concrete_function.ConcreteFunction"
ATTRIBUTES = {
    "captured_inputs": _CONCRETE,
    "function_def": _CONCRETE,
    "inference_fn": _CONCRETE,
    "capture_call_time_value": "tensorflow.python.framework.func_graph.FuncGraph",
    "_make_callable_from_options": "tensorflow.python.client.session.BaseSession",
    "_flatten_layers": "keras.src.layers.layer.Layer",
    "_tracker": "keras.src.layers.layer.Layer",
}


def hide_attribute(owner, name, missed):
    original = vars(owner).get(name)

    def read(self):
        if sys._getframe(1).f_globals["__name__"].startswith("tfq."):
            missed.add(name)
            raise AttributeError(name)
        if original is not None:
            return original.__get__(self)
        if name not in vars(self):
            raise AttributeError(name)
        return vars(self)[name]

    setattr(owner, name, property(read, lambda self, value: vars(self).update({name: value})))


def hide(missed):
    assert "tfq.nn.runtime.internals" not in sys.modules
    for name, place in ATTRIBUTES.items():
        hide_attribute(pkgutil.resolve_name(place), name, missed)
    modules = {name: importlib.import_module(name) for name in MODULES}
    sys.modules |= dict.fromkeys(MODULES)
    internals = importlib.import_module("tfq.nn.runtime.internals")
    sys.modules |= modules
    held = {each.__name__ for each in vars(internals).values() if isinstance(each, ModuleType)}
    assert not [name for name in held if name.startswith(("tensorflow.", "keras.", "tensorboard."))]
    return internals


class Nested(keras.Layer):
    def __init__(self):
        super().__init__()
        noisy = keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), lambda shape: shape, name="culprit")
        self.parts = {"inner": [keras.Sequential([keras.layers.ReLU(), noisy])]}

    def call(self, x):
        return self.parts["inner"][0](x)


def copies():
    from tfq.nn.runtime.layer_copies import copy_of

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, dtype="float32")])
    copied = copy_of(model, "It", "")
    is_same = np.array_equal(copied(np.eye(3)), model(np.eye(3)))
    unregistered = refusal(tfq.train, "dqn", "CartPole-v1", steps=8, encoder=Nested())
    return {"is_copied": is_same and copied.weights[0] is not model.weights[0], "uncopyable": unregistered}


def start(out):
    return tfq.start("sac", "Pendulum-v1", out=out, **small("sac", xla=True, threads=1))


def play(run):
    with tfq.load(run) as policy:
        return [policy.act(row).tolist() for row in np.eye(3)]


def refusal(function, *arguments, **named):
    try:
        function(*arguments, **named)
    except tfq.TfqError as error:
        return str(error)
    return ""


def main():
    internals = hide(missed := set())
    found = {"has_started": [internals.has_started()]}
    found["threads_after_asking"] = tf.config.threading.get_intra_op_parallelism_threads()
    keras.config.set_dtype_policy("mixed_float16")
    with start("public") as training:
        list(training)
        training.finish()
    found["has_started"].append(internals.has_started())
    found |= {"actions": play("public"), "dtype_policy": keras.config.dtype_policy().name}
    found["unservable"] = refusal(tfq.train, "dqn", "CartPole-v1", steps=8, encoder="without_private_names:Nested")
    found |= copies()

    tf.config.experimental.enable_op_determinism()
    with tfq.load("public") as policy:
        found["wrong_shape"] = refusal(
            policy_behind(policy).backend.run, "serving_default", {"observation": np.zeros((1, 9))}
        )
        found["determinism"] = refusal(policy.act, np.eye(3)[0], stochastic=True)
        found["greedy_under_determinism"] = policy.act(np.eye(3)[0]).tolist()
    tf.experimental.numpy.experimental_enable_numpy_behavior()
    found["numpy_behaviour"] = refusal(start, "refused")
    print(json.dumps(found | {"missed": sorted(missed)}))


if __name__ == "__main__":
    main()
