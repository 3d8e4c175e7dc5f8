"""Discrete SAC, CrossQ, and the training mode that encoders can share."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from helpers import last_state, make_loop, run_loop, scalars_of, small, without_export
from problems import Market
from shapes import Queue
from toys import Masked

import tfq
from tfq.nn.batch_renorm import BatchRenorm
from tfq.nn.distributions import Categorical
from tfq.nn.layers import ValueUnder
from tfq.nn.network import Network
from tfq.nn.runtime.backend import keras, tf
from tfq.runs.resolve import resolve


def test_a_discrete_critic_averages_over_the_legal_actions():
    distribution = Categorical(np.log(np.float32([[1, 3, 4], [1, 1, 1]])), (3,), np.array([[1, 1, 0], [0, 0, 1]]))
    values = tf.constant([[4.0, 8, 100], [1, 2, 3]])
    np.testing.assert_allclose(ValueUnder()(values, distribution.probabilities()), [[7], [3]], rtol=1e-6)
    np.testing.assert_allclose(ValueUnder()(values, np.float32([[1], [0]])), [[8], [1]])
    np.testing.assert_allclose(distribution.most_entropy(), np.log([2, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_the_entropy_settles_at_its_share_of_what_the_mask_allows(share):
    settings = small("sac", steps=4000, batch_size=64, gradient_steps=4, learning_rate=0.01, gamma=0.0, xla=True)
    run = tfq.train("sac", Queue(4, fewest=1), choose_from="jobs", entropy_share=share, **settings)
    entropy = -np.mean([value for _, value in scalars_of(run.path)["train/log_prob_mean"][-5:]])
    assert entropy == pytest.approx(share * np.log([1, 2, 3, 4]).mean(), abs=0.05)
    assert tfq.evaluate(run).mean_return > 4.3


@pytest.mark.parametrize("setting", [{"crossq": True}, {"n_quantiles": 5}, {"noise_type": "pink"}, {"use_sde": True}])
def test_what_discrete_sac_lacks_is_refused_by_name(setting):
    with pytest.raises(tfq.UsageError, match=next(iter(setting))):
        tfq.train("sac", Masked, **setting)


def test_renormalising_uses_the_batch_at_first_and_then_the_running_statistics():
    x = keras.Input((1,))
    network, rows = (
        Network(keras.Model({"x": x}, {"y": BatchRenorm(name="renorm")(x)})),
        {"x": tf.constant([[1.0], [5]])},
    )
    with network.training_mode(tf.constant(0), False):
        np.testing.assert_allclose(network(rows)["y"], [[-1], [1]], rtol=1e-3)
    stored = network.named(network.weights.numpy())
    assert (stored["renorm/mean"], stored["renorm/variance"]) == pytest.approx((0.03, 1.03))
    plain = network(rows)["y"]
    np.testing.assert_allclose(plain, (np.array([[1], [5]]) - 0.03) / np.sqrt(1.031), rtol=1e-5)
    with network.training_mode(tf.constant(100_000), False):
        np.testing.assert_allclose(network(rows)["y"], plain, rtol=1e-5)


@pytest.mark.slow
def test_crossq_learns_values_that_slow_targets_hold_back():
    """Selling everything earns 1 a day, so with this discount a state is worth 10."""
    values = {}
    for out, changes in (("crossq", {"crossq": True}), ("plain", {"tau": 0.005, "n_steps": 1})):
        settings = small("sac", steps=1600, batch_size=64, gradient_steps=4, learning_rate=0.01, gamma=0.9, xla=True)
        without_export(tfq.start("sac", Market, out=out, ent_coef=0.01, **settings | changes))
        values[out] = scalars_of(out)["train/q_mean"][-1][1]
    assert values["crossq"] == pytest.approx(10, abs=1.5)
    assert values["plain"] < 5
    learner = last_state("crossq")["loop"]["learner"]
    assert "critics/target" not in learner
    assert learner["optimizer/count"] == learner["critics/optimizer/count"] // 3


def noisy_encoder():
    return keras.Sequential(
        [keras.layers.Dense(8), keras.layers.BatchNormalization(name="norm"), keras.layers.Dropout(0.5)]
    )


@pytest.mark.parametrize(("algo", "changes"), [("ppo", {}), ("dqn", {"noisy": True}), ("sac", {"crossq": True})])
def test_an_encoder_trains_its_statistics_only_if_asked(algo, changes):
    for is_asked in (False, True):
        env = "Pendulum-v1" if algo == "sac" else "CartPole-v1"
        loop = make_loop(algo, env, encoder=noisy_encoder, encoder_training=is_asked, normalize=False, **changes)
        run_loop(loop, 48)
        assert loop.policy.snapshot()["weights"]["encoder/norm/moving_mean"].any() == is_asked


def test_dropout_differs_between_updates_and_repeats_for_the_same_update():
    x = keras.Input((64,))
    network, masks = Network(keras.Model({"x": x}, {"y": keras.layers.Dropout(0.5)(keras.layers.Dense(64)(x))})), []
    for updates in (0, 1, 0):
        with network.training_mode(tf.constant(updates, tf.int64), True):
            masks.append((network({"x": tf.ones((1, 64))})["y"].numpy() == 0).tolist())
    assert masks[0] == masks[2] != masks[1]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"steps": 100_000}, (1_000, "auto")),
        ({"steps": 300_000}, (3_000, "auto_0.1")),
        ({"steps": 10**7}, (5_000, "auto_0.1")),
        ({"steps": 10**7, "max_episodes": 9}, (1_000, "auto")),
    ],
)
def test_a_long_run_starts_otherwise(given, expected):
    settings = resolve({"algo": "sac", "env": "unnamed", **given})
    assert (settings.learning_starts, settings.ent_coef) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "is_spared"), [("sac", True), ("td3", False)])
def test_a_rare_feature_keeps_its_size_in_sac_and_in_its_export(algo, is_spared):
    def touching(observation):
        return np.float32([observation[0], observation[2] > 3])

    env = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), touching, gym.spaces.Box(-1, 1, (2,)))
    with tfq.start(algo, lambda: copy.deepcopy(env), out="run", **small(algo, steps=600, learning_starts=500)) as live:
        list(live)
        scale, trained = live._trainer.loop.policy.normalizer.statistics["observation"][1][1], live.policy.act([0.5, 1])
        run = live.finish()
    assert (scale < 1.5) == is_spared
    assert tfq.load(run).act([0.5, 1]) == pytest.approx(trained, abs=1e-5)
