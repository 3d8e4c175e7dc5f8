"""Sequences from the replay buffer, and a critic with a core of its own."""

import numpy as np
import pytest
from helpers import make_loop, run_loop, small
from problems import Cue
from shapes import Queue, Relay

import tfq
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Horizon, gather, n_step_returns
from tfq.replay.sequences import sequence_errors

RECURRENT = {"recurrent": "gru", "recurrent_size": 8, "sequence_length": 4, "burn_in": 3}


@pytest.mark.parametrize(("env", "changes"), [(Cue, {}), (Relay, {"n_steps": 2}), (Queue, {"choose_from": "jobs"})])
def test_a_window_gives_the_values_that_acting_had(env, changes):
    """The weights stand still, so any slip in the stored state, the resets or the picks would show."""
    settings = RECURRENT | {"n_envs": 2, "learning_starts": 10**6, "normalize": False, "batch_size": 256, "n_steps": 1}
    loop = make_loop("dqn", env, steps=200, **settings | changes)
    run_loop(loop, 200)
    buffer, batch = loop.memory.buffer, tf.nest.map_structure(lambda each: each[0], loop.memory.draw())
    starts = loop.memory._drawn[:64]
    slots = starts + np.arange(4)[:, None] * buffer.n_envs
    slots = np.where(batch.weight.reshape(4, -1) > 0, slots, starts).ravel()
    assert (buffer.columns["real"][slots]).all()
    assert 0.5 < batch.weight.mean() < 1
    horizon = Horizon(loop.learner.settings.gamma, loop.learner.settings.n_steps)
    plain = gather(buffer, slots, batch.weight, horizon)
    np.testing.assert_equal(plain[1:4], batch[1:4])
    successors = n_step_returns(buffer, slots, horizon, buffer.outcomes).successors
    for window, at in ((batch.observation, slots), (batch.next_observation, successors)):
        acted = loop.policy.decide(buffer.observe(at), buffer.columns["recurrent_state"][at], np.zeros(len(at), bool))
        replayed = loop.policy.step(tf.nest.map_structure(tf.constant, window)).distribution
        is_stored = at < buffer._written
        np.testing.assert_allclose(replayed.q_values[is_stored], acted.distribution.q_values[is_stored], atol=1e-5)
        assert (replayed.greedy().numpy() == acted.distribution.greedy())[is_stored].mean() > 0.98


def test_no_gradient_reaches_the_burn_in():
    loop = make_loop("dqn", "CartPole-v1", learning_starts=10**6, **RECURRENT)
    run_loop(loop, 64)
    window = {name: tf.constant(rows[0]) for name, rows in loop.memory.draw().observation.items()}
    with tf.GradientTape() as tape:
        tape.watch(window["observation"])
        total = tf.reduce_sum(loop.policy.step(window).distribution.q_values)
    reached = np.abs(tf.convert_to_tensor(tape.gradient(total, window["observation"]))).reshape(7, -1).any(1)
    assert reached.tolist() == [False] * 3 + [True] * 4


def test_a_priority_mixes_the_largest_error_and_the_mean():
    np.testing.assert_allclose(sequence_errors(np.array([[1, 0, -3, 2]]), 2), [[0.9 * 3 + 0.1 * 2, 0.9 * 2 + 0.1 * 1]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "continuous", "changes"),
    [
        ("dqn", False, {"per_alpha": 0.5}),
        ("sac", False, {"ent_coef": 0.01, "tau": 0.05}),
        ("sac", True, {"ent_coef": 0.01, "tau": 0.05}),
        ("td3", True, {"noise_std": 0.5, "tau": 0.05}),
    ],
)
def test_it_remembers_a_cue(algo, continuous, changes):
    settings = small(algo, steps=1600, batch_size=64, gradient_steps=4, learning_rate=0.005, xla=True, **changes)
    run = tfq.train(algo, Cue(continuous), **settings | RECURRENT)
    assert tfq.evaluate(run, episodes=40).mean_return == 1


@pytest.mark.slow
def test_without_a_core_it_can_only_guess():
    run = tfq.train("dqn", Cue, **small("dqn", steps=1600, batch_size=64, gradient_steps=4, learning_rate=0.005))
    assert tfq.evaluate(run, episodes=40).mean_return < 0.7


@pytest.mark.slow
def test_a_separate_critic_leaves_the_policys_core_alone():
    reached = {}
    for is_separate in (False, True):
        policy = make_loop("ppo", Cue, recurrent="gru", recurrent_size=4, recurrent_critic=is_separate).policy
        with tf.GradientTape() as tape:
            inputs = {"observation": tf.ones((2, 2))}, tf.ones((2, policy.state_size)), tf.zeros((1, 2), tf.bool)
            value = tf.reduce_sum(policy.step(*inputs).value)
        gradient = policy.network.named(tape.gradient(value, policy.network.weights).numpy())
        reached[policy.state_size] = {name.partition("/")[0] for name, each in gradient.items() if each.any()}
    assert reached == {4: {"core", "vf_0", "value"}, 8: {"value_core", "vf_0", "value"}}
    settings = small("ppo", steps=3000, learning_rate=0.01, recurrent="gru", recurrent_size=8, recurrent_critic=True)
    assert tfq.evaluate(tfq.train("ppo", Cue, **settings), episodes=40).mean_return == 1
