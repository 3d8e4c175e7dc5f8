"""Noisy networks and distributional heads."""

import numpy as np
import pytest
from helpers import ROOT, make_loop, run_loop, small
from toys import Counter, Masked, OneState

import tfq
from tfq.losses.distributional import categorical_error, project, quantile_error
from tfq.nn.distributions import ActionValues
from tfq.nn.runtime.backend import tf

SUPPORT = np.float32([-1, 0, 1, 2])


@pytest.mark.parametrize(
    ("returns", "probabilities", "expected"),
    [
        ([-1, 0, 1, 2], [0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.3, 0.4]),
        ([0.25, 1.5], [0.8, 0.2], [0, 0.6, 0.3, 0.1]),
        ([-9, 9], [0.3, 0.7], [0.3, 0, 0, 0.7]),
        ([1, 1], [0.5, 0.5], [0, 0, 1, 0]),
    ],
)
def test_the_categorical_projection(returns, probabilities, expected):
    projected = project(tf.constant([returns], tf.float32), tf.constant([probabilities]), SUPPORT)
    np.testing.assert_allclose(projected, [expected], atol=1e-6)


def by_atom(*actions):
    return tf.constant(np.transpose(actions)[None], tf.float32)


# The best action is masked, so the second is chosen.
SELECTOR = ActionValues(tf.constant([[9.0, 1.0]]), tf.constant([[0, 1]]))


@pytest.mark.parametrize(
    ("discount", "later", "expected"),
    [
        # 0.5 + 0.5 * [1, 2] puts [0.75, 0.25] on the atoms 1 and 2.
        (0.5, [-99, -99, 0, 0], 0.75 * np.log(0.75 / 0.3) + 0.25 * np.log(0.25 / 0.4)),
        (0.0, [np.inf] * 4, 0.5 * np.log(0.5 / 0.2) + 0.5 * np.log(0.5 / 0.3)),
    ],
)
def test_the_categorical_loss(discount, later, expected):
    now, step = by_atom(np.log([0.1, 0.2, 0.3, 0.4]), [7, 0, 0, 0]), ([0], [0.5], [discount])
    step = tf.constant(step[0], tf.int64), *map(tf.constant, step[1:])
    error = categorical_error(now, *step, by_atom([7, 0, 0, 0], later), SELECTOR, SUPPORT)
    np.testing.assert_allclose(error, [expected], rtol=1e-5)


def test_the_quantile_loss():
    step = tf.constant([0], tf.int64), tf.constant([1.0]), tf.constant([0.5])
    error = quantile_error(by_atom([0, 2], [50, 50]), *step, by_atom([70, 70], [-1, 4]), SELECTOR)
    # The targets are 0.5 and 3. Level 1/4 sees errors 0.5 and 3, and level 3/4 sees -1.5 and 1.
    np.testing.assert_allclose(error, [(0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 1.0 + 0.75 * 0.5) / 4])


@pytest.mark.parametrize("head", [{"distributional": "categorical", "v_max": 4}, {"distributional": "quantile"}])
def test_a_distribution_converges_to_the_value(head):
    settings = {"gamma": 0.5, "learning_rate": "lin_2e-2", "steps": 1000, "gradient_steps": 8, "normalize": False}
    loop = make_loop("dqn", OneState, target_update_interval=8, **settings, **head)
    run_loop(loop, 1000)
    decision = loop.policy.decide({"observation": np.ones((1, 1), np.float32)}, None, np.zeros(1, bool))
    np.testing.assert_allclose(decision.distribution.q_values, 2, atol=0.05)


def test_noise_is_factorised_and_acts_alike_in_numpy_and_the_graph():
    policy = make_loop("dqn", Counter, noisy=True, dueling=False, net_arch=[], normalize=False).policy
    policy.set_weights(np.float32([1, 2, 10, 20, 0.5, 0.5, 0.1, 0.1]))
    observation, draws = {"observation": np.float32([[3]])}, np.float32([4, 1, -9])
    # The factors are 2 for the input, and 1 and -3 for the outputs.
    expected = [[3 * (1 + 0.5 * 2) + 10.1, 3 * (2 - 0.5 * 6) + 19.7]]
    acting = policy.decide(observation, None, np.zeros(1, bool), draws).distribution.q_values
    learning = policy.network({"feature_0": tf.constant([[3.0]])}, tf.constant(draws))["q_values"]
    np.testing.assert_allclose([acting, learning], [expected] * 2, rtol=1e-6)
    np.testing.assert_allclose(policy.decide(observation, None, np.zeros(1, bool)).distribution.q_values, [[13, 26]])


def test_noise_explores_without_epsilon_and_its_scale_is_learned():
    loop = make_loop("dqn", OneState, noisy=True, learning_starts=0)
    assert loop.source.actor.explore.epsilon(0) == 0
    before = loop.policy.weights[-3:].copy()
    actions = np.concatenate([each.rollout.action for each in run_loop(loop, 64) if each.rollout])
    assert np.count_nonzero(np.diff(actions, axis=0)) > 10
    assert (loop.policy.weights[-3:] != before).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"xla": True}, {"distributional": "quantile", "double": False, "dueling": False, "initial_priority": "td_error"}],
)
def test_the_rainbow_file_learns_under_masks_and_exports_no_noise(changes):
    settings = small("dqn", steps=1200, learning_rate=5e-3, gamma=0.5, config=ROOT / "docs/rainbow.yaml", **changes)
    run = tfq.train(env=Masked, **settings)
    # The higher of two legal actions earns 14.2 on average, and a random one 10.
    assert tfq.evaluate(run.path, episodes=50).mean_return > 13
    assert b"Random" not in (run.export_dir / "1/saved_model.pb").read_bytes()
    policy, observation = tfq.load(run.path), Masked().reset(seed=0)[0]
    np.testing.assert_equal(policy.inspect(observation), policy.inspect(observation))
