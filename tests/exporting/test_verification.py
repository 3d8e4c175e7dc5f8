"""A fault planted in any one output keeps an export from being published."""

import functools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import small

import tfq
from tfq.algorithms.build import make_learner
from tfq.exporting import publish as publishing
from tfq.exporting import saved_model
from tfq.exporting.verify_saved_model import verify
from tfq.nn.runtime.backend import tf
from tfq.policies.backends.saved_model import SessionModel
from tfq.policies.metadata import Description
from tfq.replay.reward_scale import ValueUnits
from tfq.runs.resolve import resolve

KINDS = {
    "categorical": ("a2c", spaces.MultiDiscrete([2, 3], start=[1, -1]), {}),
    "recurrent": ("ppo", spaces.Discrete(3), {"recurrent": "gru", "recurrent_size": 4}),
    # Nearly every sample is clipped, and the rest are rounded.
    "gaussian": ("ppo", spaces.Box(0, 50, (2,), np.int64), {"log_std_init": 3}),
    "squashed": ("sac", spaces.Box(np.float32([0, -3]), np.float32([500, 3])), {"n_quantiles": 5}),
    "deterministic": ("td3", spaces.Box(-2, 2, (1,)), {}),
}
OBSERVATIONS = {"observation": np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)}


class Still(gymnasium.Env):
    observation_space = spaces.Box(-9, 9, (3,))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}


def untrained(kind):
    algo, actions, changes = KINDS[kind]
    settings = resolve({"algo": algo, "env": "unnamed", **small(algo, **changes)})
    with closing(tfq.make_envs(lambda: Still(actions), 1)) as envs:
        policy = make_learner(settings, envs.spec).policy
    return policy, ValueUnits(2.0, 3.0), Description.of(settings, policy, {})


def slip(rows):
    if rows.dtype.kind == "f":
        return 0.01 * max(1, np.abs(rows).max())
    return 2 if rows.dtype.kind == "i" else b" "


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def sound(kind):
        parts = untrained(kind)
        return parts, SessionModel(publishing.export(*parts, OBSERVATIONS, tmp_path_factory.mktemp(kind)))

    return sound


@pytest.mark.parametrize("kind", KINDS)
def test_every_output_of_every_signature_is_compared(exported, kind, monkeypatch):
    (policy, *rest), model = exported(kind)
    inputs = OBSERVATIONS | ({"recurrent_state": policy.initial_state(8)} if policy.state_size else {})
    run, faults = SessionModel.run, [(name, key) for name, each in model.signatures.items() for key in each.outputs]
    for signature, output in faults:

        def faulty(self, name, inputs, signature=signature, output=output):
            outputs = run(self, name, inputs)
            if name == signature:
                rows = outputs[output] = outputs[output].copy()
                rows[-1] += slip(rows)
            return outputs

        monkeypatch.setattr(SessionModel, "run", faulty)
        with pytest.raises(tfq.RunError, match=f"in {signature}, its {output} "):
            verify(model, policy, *rest, inputs)
    assert len(faults) >= 3


def test_a_density_that_is_not_in_the_environments_units(monkeypatch):
    monkeypatch.setattr(saved_model, "served_log_prob", lambda actions, log_prob: log_prob)
    with pytest.raises(tfq.RunError, match="in sample, its log_prob differs"):
        publishing.export(*untrained("squashed"), OBSERVATIONS, Path("base"))


def test_a_sample_that_draws_nothing(monkeypatch):
    monkeypatch.setattr(tf.raw_ops, "RandomUniform", lambda shape, dtype: tf.fill(shape, 0.5))
    with pytest.raises(tfq.RunError, match="in sample, its action differs"):
        publishing.export(*untrained("categorical"), OBSERVATIONS, Path("base"))


def test_other_weights_in_the_critic_or_the_recurrent_kernel(exported):
    (_, scale, description), model = exported("deterministic")
    policy = untrained("deterministic")[0]
    policy.critic.weights.assign(1.1 * policy.critic.weights)
    with pytest.raises(tfq.RunError, match="in inspect, its value differs"):
        verify(model, policy, scale, description, OBSERVATIONS)
    with pytest.raises(tfq.RunError, match="its description differs"):
        verify(model, policy, scale, replace(description, env="another"), OBSERVATIONS)

    (_, *rest), model = exported("recurrent")
    policy = untrained("recurrent")[0]
    network, weights = policy.network, policy.weights.copy()
    network.split(weights)[[part.name for part in network.parts].index("recurrent_kernel")][:] = 0
    policy.set_weights(weights)
    with pytest.raises(tfq.RunError, match="differs"):
        verify(model, policy, *rest, OBSERVATIONS | {"recurrent_state": policy.initial_state(8)})
