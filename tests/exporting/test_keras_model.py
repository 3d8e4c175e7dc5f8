"""`run.keras_model()` is the exported policy."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import small
from toys import Masked, Spaces, box

import tfq
from tfq.nn.runtime.backend import keras
from tfq.policies.backends.saved_model import SessionModel
from tfq.spaces.observations import STATE

RANDOM = np.random.default_rng(0)


def assert_agrees(model, export, inputs):
    outputs = model(inputs if len(inputs) > 1 else next(iter(inputs.values())))
    with closing(SessionModel(export)) as session:
        served = session.run("serving_default", inputs) | session.run("inspect", inputs)
    for name in served.keys() & outputs.keys():
        np.testing.assert_allclose(outputs[name], served[name], rtol=1e-4, atol=1e-5, err_msg=name)
    return set(outputs)


def test_masks_and_recurrence():
    run = tfq.train("ppo", Masked, **small("ppo", recurrent="lstm", recurrent_size=4))
    inputs = {
        "shelf.on_hand": RANDOM.random((4, 2), np.float32),
        "shelf.class": np.array([1, 2, 3, 1]),
        "action_mask": np.eye(4, dtype=np.int64) + np.eye(4, dtype=np.int64)[::-1],
        STATE: RANDOM.random((4, 8), np.float32),
    }
    model = run.keras_model()
    with closing(SessionModel(run.export_dir / "1")) as session:
        inputs = {name: inputs[name].astype(dtype) for name, (_, dtype) in session.description.inputs.items()}
    assert assert_agrees(model, run.export_dir / "1", inputs) == {"action", "logits", "probabilities", "value", STATE}
    np.testing.assert_array_equal(model.predict(inputs, verbose=0)["action"], model(inputs)["action"])


def test_pixels_under_a_noisy_distributional_head():
    settings = small("dqn", noisy=True, distributional="quantile", n_quantiles=3, normalize_pixels=True, steps=32)
    run = tfq.train("dqn", Spaces(box(0, 255, (8, 8, 3), np.uint8), pay=lambda action: 50 * action), **settings)
    model = run.keras_model()
    for rows in (1, 3):
        inputs = {"observation": RANDOM.integers(256, size=(rows, 8, 8, 3), dtype=np.uint8)}
        assert assert_agrees(model, run.export_dir / "1", inputs) == {"action", "q_values"}


def test_a_shared_encoder_is_left_alone_and_a_key_may_have_a_layers_name():
    class Joined(keras.Layer):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3, kernel_initializer="ones")

        def call(self, inputs):
            return self.dense(inputs["mean"] - inputs["features"])

    env, shared = Spaces(spaces.Dict({"mean": box(5, 6), "features": box(0, 1)}), box(10, 20), pay=sum), Joined()
    run = tfq.train("sac", env, **small("sac", steps=32, encoder=lambda: shared))
    inputs = {"mean": np.float32([[5.2], [5.9]]), "features": np.float32([[0.1], [0.7]])}
    assert assert_agrees(run.keras_model(), run.export_dir / "1", inputs) == {"action", "mean", "log_std"}
    assert (shared.get_weights()[0] == 1).all()


def test_it_follows_the_newest_export():
    scores = iter([1.0] * 4)
    judge = lambda: Spaces(pay=lambda action: next(scores, 0.0))  # noqa: E731
    settings = small("a2c", eval_freq=16, eval_episodes=1, n_envs=2, steps=48, eval_env=judge)
    run = tfq.train("a2c", Spaces(pay=float), **settings)
    inputs = {"observation": np.float32([[-0.5], [0.3]])}
    best = run.keras_model()
    assert_agrees(best, run.export_dir / "1", inputs)
    last = tfq.export(run, run.export_dir, checkpoint="last")
    assert_agrees(run.keras_model(), last, inputs)
    assert not np.array_equal(best.get_layer("logits").kernel, run.keras_model().get_layer("logits").kernel)

    lines = []
    best.summary(print_fn=lines.append)
    assert "pi_0" in "".join(lines)
    np.testing.assert_array_equal(best(inputs)["logits"], best(np.array([[-0.5], [0.3]]))["logits"])
    best.save_weights("policy.weights.h5")
    with pytest.raises(tfq.UsageError, match="save_weights"):
        best.save("policy.keras")
    assert not Path("policy.keras").exists()
    with pytest.raises(tfq.UsageError, match="Pass the run itself"):
        tfq.evaluate(best, Spaces(pay=float))
