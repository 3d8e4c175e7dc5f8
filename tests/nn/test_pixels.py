"""Images: encoders, normalisation, and tiny tasks that are really learned."""

import numpy as np
import pytest
from helpers import CONTINUOUS, make_loop, run_loop, small
from toys import Spaces, Spot, box

import tfq
from tfq.algorithms.build import make_learner
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.numpy_forward import lower
from tfq.policies.policy import policy_behind
from tfq.runs.resolve import resolve

# TD3's actor saturates on one action if it moves before the critics can tell the pictures apart.
PATIENT_ACTOR = {"steps": 800, "learning_starts": 200, "gradient_steps": 6, "policy_delay": 4, "learning_rate": 5e-4}
PATIENT_ACTOR |= {"noise_std": 0.5, "layer_norm": True, "gamma": 0, "net_arch": [64]}


def network(shape, **settings):
    spec = CheckedEnv(EnvRecipe(lambda: Spaces(box(0, 255, shape, np.uint8)))).spec
    return make_learner(
        resolve({"algo": "dqn", "env": "unnamed", "net_arch": [], "dueling": False, **settings}), spec
    ).online


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env_kwargs", "extra"),
    [
        ("dqn", {}, {"encoder": "impala"}),
        ("ppo", {"shape": [36, 36, 3], "in_dict": True}, {"normalize_pixels": True, "xla": True}),
        ("sac", {"shape": [3, 12, 12]}, {"ent_coef": 0.01}),
        ("td3", {"shape": [24, 24]}, {"encoder": "tiny", "normalize_pixels": True, "frame_stack": 2, **PATIENT_ACTOR}),
    ],
)
def test_pixels_are_learned(algo, env_kwargs, extra):
    env_kwargs |= {"continuous": algo in CONTINUOUS}
    run = tfq.train(algo, Spot, env_kwargs=env_kwargs, **small(algo, **{"steps": 600, "learning_rate": 2e-3} | extra))
    policy = tfq.load(run.export_dir)
    assert "uint8" in [dtype for _, dtype in policy_behind(policy).description.inputs.values()]
    assert tfq.evaluate(policy, Spot, episodes=30).mean_return > 0.85


@pytest.mark.parametrize(
    ("encoder", "weights"),
    [("nature", 1_684_128 + 1026), ("small", 676_144 + 514), ("impala", 97_744 + 991_488 + 514)],
)
def test_encoders_have_their_published_sizes(encoder, weights):
    assert network((4, 84, 84), encoder=encoder).weights.shape == (weights,)


@pytest.mark.parametrize("shape", [(8, 8, 3), (35, 35, 1), (3, 64, 64), (400, 600, 3), (16, 500, 3)])
def test_the_chosen_encoder_stays_small_at_any_size(shape):
    chosen = network(shape)
    assert chosen.has_convolutions
    assert chosen.weights.shape[0] < 2_200_000


def test_normalised_pixels_lose_their_background_and_share_one_scale():
    loop = make_loop("dqn", Spot, normalize_pixels=True, frame_stack=2, learning_starts=1000)
    run_loop(loop, 200)
    mean, scale = loop.policy.normalizer.statistics["observation"]
    assert (mean.shape, scale.shape) == ((12, 12, 1), ())
    assert mean[-1, -1] == 80
    buffer = loop.memory.buffer
    seen = loop.policy.features(buffer.observe(buffer.draw(500, 1.0)[0]), loop.policy.normalizer.statistics)
    assert seen["feature_0"].std() == pytest.approx(1, abs=0.1)
    assert not seen["feature_0"][:, -1, -1].any()


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(("shape", "encoder"), [((4, 41, 50), "nature"), ((9, 12, 3), "auto")])
def test_numpy_convolutions_equal_the_keras_model(shape, encoder, rows):
    model = network(shape, encoder=encoder)
    inputs = {"feature_0": np.random.default_rng(0).normal(size=(rows, *model.model.input["feature_0"].shape[1:]))}
    inputs["feature_0"] = inputs["feature_0"].astype(np.float32)
    lowered = lower(model, model.split(model.weights.numpy()), ["q_values"])(inputs)["q_values"]
    assert lowered.shape == (rows, 2)
    np.testing.assert_allclose(lowered, model(inputs)["q_values"], atol=1e-5)


@pytest.mark.parametrize("rows", [1, None])
def test_no_convolution_gets_a_lone_image(rows):
    model, seen = network((12, 12, 3)), []
    first = model.model.get_layer("feature_0_conv_0")
    convolve = first.convolution_op
    first.convolution_op = lambda x, kernel: seen.append(tf.shape(x)[0]) or convolve(x, kernel)
    spec = tf.TensorSpec((rows, 12, 12, 3))
    run = tf.function(lambda x: (model({"feature_0": x})["q_values"], seen[-1]), input_signature=[spec])
    q_values, convolved = run(tf.ones((1, 12, 12, 3)))
    assert (len(q_values), convolved) == (1, 2)


def test_a_small_grid_is_an_image_once_its_layout_is_given(caplog):
    assert not network((7, 7, 3)).has_convolutions
    assert network((7, 7, 3), image_layout="channels_last").has_convolutions
    with tfq.start("dqn", "CartPole-v1", image_layout="channels_last", normalize_pixels=True):
        assert caplog.text.count("has no effect, because the observation holds no") == 2
