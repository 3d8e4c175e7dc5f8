"""Each algorithm really learns, on tasks small enough to know the answer."""

import numpy as np
import pytest
from helpers import ALGOS, CONTINUOUS, make_loop, run_loop, scalars_of, small
from toys import OneState, Order, Recall

import tfq
from tfq.nn.runtime.backend import tf

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(("terminated", "truncated", "expected"), [(False, True, 2), (True, False, 1), (True, True, 1)])
def test_truncation_bootstraps_and_termination_does_not(algo, terminated, truncated, expected):
    env_kwargs = {"terminated": terminated, "truncated": truncated, "continuous": algo in CONTINUOUS}
    replay = {"gradient_steps": 8, "tau": 0.2, "target_update_interval": 1}
    extra = {"a2c": {}, "ppo": {}, "sac": replay | {"ent_coef": 0}}.get(algo, replay)
    settings = {"gamma": 0.5, "learning_rate": "lin_2e-2", "steps": 1000, "normalize": False, **extra}
    loop = make_loop(algo, OneState, env_kwargs=env_kwargs, xla=False, **settings)
    run_loop(loop, 1000)
    observation = {"observation": tf.ones((1, 1))}
    decision = loop.policy.step(observation)
    if algo in CONTINUOUS:
        value = loop.learner.critics.values(loop.learner.critics.online, observation, decision.distribution.greedy())
    else:
        value = decision.distribution.q_values if algo == "dqn" else decision.value
    np.testing.assert_allclose(value, expected, atol=0.05)


@pytest.mark.parametrize(
    ("algo", "steps", "extra", "tags"),
    [
        ("dqn", 2500, {}, "loss q_mean"),
        ("a2c", 20_000, {}, "policy_loss value_loss entropy_loss explained_variance std"),
        ("ppo", 12_000, {}, "loss policy_gradient_loss value_loss entropy_loss approx_kl clip_fraction std"),
        ("sac", 2500, {}, "actor_loss critic_loss ent_coef q_mean q_std log_prob_mean"),
        ("sac", 2500, {"n_quantiles": 5, "batch_size": 64, "per_alpha": 0.5, "n_steps": 2}, "critic_loss"),
        ("td3", 2500, {}, "actor_loss critic_loss"),
    ],
)
def test_defaults_cope_with_offsets_bounds_and_large_rewards(algo, steps, extra, tags):
    settings = {"env_kwargs": {"discrete": algo == "dqn"}, "info_keys": ["miss"], **extra}
    run = tfq.train(algo, Order, steps=steps, **settings)
    result = tfq.evaluate(run.path, episodes=20)
    # A policy that ignores the observation earns 10,000 at best, and a perfect one 25,000.
    assert result.mean_return > 21_000
    assert result.mean_return == pytest.approx(run.best_return, rel=0.05)
    scalars = scalars_of(run.path)
    assert {f"train/{tag}" for tag in tags.split()} | {"rollout/success_rate", "info/miss"} <= scalars.keys()
    assert scalars["rollout/ep_rew_mean"][-1][1] > 10_000
    shown = tfq.load(run.path).inspect({"demand": {"level": [10_000.1]}})
    assert np.max(shown.get("q_values", shown.get("value"))) > 4000


@pytest.mark.parametrize(
    ("algo", "extra"),
    [
        ("ppo", {"recurrent": "lstm", "learning_rate": 2e-3, "batch_size": None, "n_envs": 8}),
        ("a2c", {"recurrent": "gru"}),
        ("dqn", {"frame_stack": 3, "steps": 2500}),
    ],
)
def test_memory_solves_what_the_present_cannot(algo, extra):
    run = tfq.train(algo, Recall, **small(algo, **{"steps": 4000, "learning_rate": 0.01} | extra))
    assert tfq.evaluate(run.path, episodes=30).mean_return == 1
    policy, env = tfq.load(run.path), Recall()
    for seed in range(6):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        for _ in range(3):
            policy.inspect(observation)
            observation, reward, *_ = env.step(policy.act(observation))
        assert reward == 1
