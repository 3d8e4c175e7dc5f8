"""Whole runs from Python objects."""

import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same_run, cli, last_state, small
from toys import Counter, Shifted, Spaces, box

import tfq
from tfq.algorithms.build import make_learner
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.nn.encoders import users_encoder
from tfq.nn.runtime.backend import keras, tf
from tfq.training.request import request_for

layers = keras.layers


def pretrained():
    x = keras.Input((1,))
    frozen = layers.Dense(4, trainable=False, name="frozen")(x)
    model = keras.Model(x, layers.Dense(4, name="free")(layers.Lambda(lambda y: tf.sin(y))(frozen)), name="mine")
    model.compile("adam", "mse")
    model.fit(np.ones((2, 1)), np.ones((2, 4)), verbose=0)
    return model


@pytest.mark.slow
def test_a_run_of_objects_alone_resumes_exactly_and_is_scored_without_them(caplog, capsys):
    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    encoder, env = pretrained(), Counter(4)
    before = encoder.get_weights()
    objects = {"encoder": encoder, "wrappers": [Doubled], "eval_env": Counter(6)}
    settings = small("a2c", eval_freq=32, eval_episodes=1, **objects)
    whole = tfq.train("a2c", env, **settings)
    assert (whole.best_return, capsys.readouterr()) == (12, ("", ""))
    with tfq.start("a2c", env, out="run", **settings) as training:
        next(report for report in training if report.step >= 32)

    with pytest.raises(tfq.UsageError, match=r"wrappers \(<Doubled>\).*tfq.resume, as wrappers=, eval_env=, encoder="):
        tfq.resume("run", env=env)
    assert "encoder (<Functional instance>)" in cli("export", "run", "--to", "out").stderr
    run = tfq.resume("run", env=env, **objects)
    assert_same_run(whole.path, "run")
    assert not caplog.text

    assert encoder.name == "mine"
    np.testing.assert_equal(encoder.get_weights(), before)
    trained = pickle.loads(pickle.dumps(run)).keras_model().get_layer("encoder")
    np.testing.assert_equal(trained.get_layer("frozen").get_weights(), before[:2])
    assert 0 < np.abs(trained.get_layer("free").get_weights()[0] - before[2]).max() < 0.1
    with pytest.raises(tfq.UsageError, match=r"tfq\.resume, as encoder="):
        tfq.resume("run").keras_model()

    for source in (run.path, run.export_dir):
        with tfq.load(source) as policy:
            assert tfq.evaluate(policy, Doubled(Counter(5)), episodes=1).returns == [10]
            assert tfq.evaluate(policy, env, wrappers=[Doubled], episodes=1).returns == [8]
            with pytest.raises(tfq.UsageError, match="no importable name"):
                tfq.evaluate(policy)
    assert "which are not applied here" in caplog.text


def test_an_instance_is_scored_as_it_was_made_and_a_missing_wrapper_is_refused(caplog):
    wrappers = [lambda env: Shifted(env)]
    run = tfq.train("a2c", "toys:Counter-v0", **small("a2c", steps=16, env_kwargs={"length": 5}, wrappers=wrappers))
    # Nor does scoring need the class of a user's algorithm.
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("algo: a2c", "algo: <Mine>\nits_own: 1"))
    with tfq.load(run.path) as policy:
        with pytest.raises(tfq.UsageError, match="Pass the same again as wrappers="):
            tfq.evaluate(policy)
        assert tfq.evaluate(policy, wrappers=wrappers, episodes=1).returns == [55]
        assert tfq.evaluate(policy, gym.make("Counter-v0"), wrappers=[], episodes=1).returns == [3]
    assert "does not get that environment's length" in caplog.text


def test_an_unchanged_instance_resumes_by_name():
    with tfq.start("a2c", gym.make("CartPole-v1"), out="run", **small("a2c", steps=32)):
        pass
    assert cli("resume", "run").exit_code == 0
    assert last_state("run")["step"] >= 32


def agent_of(algo, env, **settings):
    settings = request_for(algo, env, None, small(algo, **settings)).settings
    return make_learner(settings, CheckedEnv(EnvRecipe(env)).spec)


def test_the_actor_and_the_critic_each_start_from_a_copy():
    encoder = pretrained()
    policy = agent_of("sac", Counter(continuous=True), encoder=encoder).policy
    actors, critics = (users_encoder(network.model) for network in (policy.network, policy.critic))
    assert len({id(each.weights[0]) for each in (encoder, actors, critics)}) == 3
    np.testing.assert_equal([actors.get_weights(), critics.get_weights()], [encoder.get_weights()] * 2)


def test_an_encoder_without_weights_yet_follows_the_seed_and_stays_unbuilt():
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = [layers.Dense(3), layers.Dense(2, activation=lambda x: 2 * x)]

        def call(self, x):
            return self.parts[1](self.parts[0](x))

    encoders = [Subclassed() for _ in range(3)]
    first, same, other = (
        users_encoder(agent_of("dqn", Counter, encoder=encoder, seed=seed).policy.network.model).get_weights()[0]
        for encoder, seed in zip(encoders, (0, 0, 1), strict=True)
    )
    assert (first == same).all() and (first != other).all()
    assert not any(encoder.weights for encoder in encoders)


@pytest.mark.parametrize("structure", [list, lambda inputs: {each.name: each for each in inputs}])
def test_named_inputs_get_their_own_entries_of_a_dict(structure):
    def encoder(*names):
        inputs = [keras.Input((1,), name=name) for name in names]
        return keras.Model(structure(inputs), inputs[0] - 10 * inputs[1])

    env = Spaces(spaces.Dict({"a": box(), "b": spaces.Dict({"c": box()})}))
    model = agent_of("dqn", env, encoder=encoder("b.c", "a")).policy.network.model
    encoded = keras.Model(model.input, model.get_layer("qf_0").input)
    assert encoded({"feature_0": np.array([[1.0]]), "feature_1": np.array([[2.0]])}).numpy().item() == 2 - 10
    with pytest.raises(tfq.UsageError, match=r"'a' of shape \(1,\), 'b.c' of shape.*has 'x', 'a'"):
        agent_of("dqn", env, encoder=encoder("x", "a"))


def test_an_encoder_that_does_not_fit_says_why():
    with pytest.raises(tfq.UsageError, match=r"does not fit its input, which is 'observation' of shape \(1,\)"):
        tfq.train("dqn", Counter, out="run", encoder=keras.Sequential([keras.Input((7,)), layers.Dense(2)]))
    with pytest.raises(tfq.UsageError, match="called without arguments, but needs 'units'"):
        tfq.train("dqn", Counter, out="run", encoder=layers.Dense)
    assert not Path("run").exists()
