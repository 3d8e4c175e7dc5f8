"""gSDE and pink noise."""

import numpy as np
import pytest
from helpers import episodes_of, make_loop, run_loop, small, without_export
from problems import Field

import tfq
from tfq.algorithms.common.exploration import coloured, state_dependent
from tfq.nn.layers import state_dependent_spread


def test_the_deviation_is_that_of_the_sum_over_features():
    log_std, loadings = state_dependent_spread(np.float32([[3]]), np.log(np.float32([[1, 0.5], [4, 2]])))
    np.testing.assert_allclose(np.exp(log_std), [[5, 2.5]], rtol=1e-6)
    np.testing.assert_allclose(loadings, [[[0.6, 0.6], [0.8, 0.8]]], rtol=1e-6)
    state, random = {}, np.random.default_rng(0)
    draws = np.array([state_dependent(loadings.repeat(5000, 0), 3, state, random) for _ in range(4)])
    assert [(draws[step] == draws[0]).all() for step in range(4)] == [True, True, True, False]
    assert (draws[0].mean(), draws[0].std()) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.parametrize("beta", [0, 1, 2])
def test_coloured_noise_has_unit_variance_and_its_spectrum(beta):
    state, random = {}, np.random.default_rng(0)
    series = np.array([coloured((400, 1), beta, state, random)[:, 0] for _ in range(1024)])
    power = np.square(np.abs(np.fft.rfft(series, axis=0))).mean(1)
    assert series.std() == pytest.approx(1, abs=0.05)
    assert np.polyfit(np.log(np.arange(1, 512)), np.log(power[1:512]), 1)[0] == pytest.approx(-beta, abs=0.02)


def test_each_step_keeps_the_density_that_the_learner_assumes():
    loop = make_loop(
        "ppo",
        "Pendulum-v1",
        use_sde=True,
        n_envs=64,
        n_steps=8,
        sde_sample_freq=1,
        learning_rate=1e-12,
        normalize=False,
    )
    rollout = run_loop(loop, 1)[-1].rollout
    rows = {"observation": rollout.observation["observation"][:-1].reshape(-1, 3)}
    gaussian = loop.policy.step(rows).distribution
    standard = (rollout.extras["choice"].reshape(-1, 1) - gaussian.mean) / np.exp(gaussian.log_std)
    assert (np.mean(standard), np.std(standard)) == pytest.approx((0, 1), abs=0.12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "common", "smooth"),
    [
        ("ppo", {"n_steps": 64, "batch_size": 64, "log_std_init": 0}, {"use_sde": True}),
        ("a2c", {"log_std_init": 0}, {"use_sde": True, "sde_sample_freq": 64}),
        ("sac", {"learning_starts": 0}, {"use_sde": True, "sde_sample_freq": 64, "log_std_init": 0}),
        ("sac", {"learning_starts": 0}, {"noise_type": "pink"}),
        ("td3", {"learning_starts": 0, "noise_std": 1.0}, {"noise_type": "pink"}),
    ],
)
def test_it_finds_a_reward_that_jitter_does_not(algo, common, smooth):
    found = []
    for out, changes in (("smooth", smooth), ("plain", {})):
        settings = small(algo, steps=2400, learning_rate=1e-5, **common | changes)
        without_export(tfq.start(algo, Field, out=out, **settings))
        found.append(sum(float(reward) for reward, _ in episodes_of(out)))
    assert found[0] >= 3 > 1 > found[1], found


def test_gsde_needs_a_box():
    with pytest.raises(tfq.UsageError, match="use_sde needs a Box"):
        tfq.train("ppo", "CartPole-v1", use_sde=True)
