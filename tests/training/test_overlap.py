import numpy as np
import pytest
from helpers import assert_same_run, last_state, make_loop, rollout, run_loop, small, without_export

import tfq
from tfq.nn.runtime import internals
from tfq.utils.errors import RunError


def blocks(algo, env, count, **changes):
    """After each round that begins a block: what will act next, and what has been learned by the block's end."""
    loop = make_loop(algo, env, steps=10_000, **changes)
    seen = [(loop.acting.weights.copy(), loop.policy.weights.copy())]
    rounds = iter(loop)
    while len(seen) <= count:
        next(rounds)
        loop.settle()
        if not np.array_equal(loop.policy.weights, seen[-1][1]):
            seen.append((loop.acting.weights.copy(), loop.policy.weights.copy()))
    return zip(*seen, strict=True)


@pytest.mark.parametrize("algo, env", [("dqn", "CartPole-v1"), ("ppo", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_acting_is_exactly_one_block_behind(algo, env):
    acting, learned = blocks(algo, env, 4, overlap=True)
    np.testing.assert_equal(acting[1:], learned[:-1])


def test_without_overlap_it_is_not_behind():
    np.testing.assert_equal(*blocks("dqn", "CartPole-v1", 3, overlap=False))


@pytest.mark.parametrize("algo, changes", [("dqn", {"per_alpha": 0.6}), ("dqn", {}), ("ppo", {})])
def test_the_result_does_not_depend_on_when_a_block_ends(algo, changes, monkeypatch):
    def weights():
        run_loop(loop := make_loop(algo, "CartPole-v1", overlap=True, steps=400, **changes), 400)
        loop.settle()
        return loop.policy.weights

    beside = weights()
    monkeypatch.setattr(internals, "_executors", None)
    np.testing.assert_equal(weights(), beside)


def test_looking_at_the_policy_changes_nothing():
    settings = small("dqn", steps=200, learning_rate=1e-3)
    without_export(tfq.start("dqn", "CartPole-v1", out="left", **settings))
    with tfq.start("dqn", "CartPole-v1", out="watched", **settings) as training:
        for _ in training:
            training.policy.act([0.0] * 4)
    assert_same_run("left", "watched")
    state = last_state("left")
    assert any((state["loop"]["acting"][name] != array).any() for name, array in state["last"]["weights"].items())


def test_a_block_that_diverges_is_never_saved():
    loop = make_loop("dqn", "CartPole-v1", overlap=True, learning_rate=1e30, max_grad_norm=None, loss="mse", steps=999)
    with pytest.raises(RunError, match="diverged"):
        run_loop(loop, 999)
    with pytest.raises(RunError, match="diverged"):
        loop.state()


def test_an_update_may_call_python():
    from tfq.nn.runtime.backend import tf

    loop, calls = make_loop("dqn", "CartPole-v1", overlap=True), []

    def value_loss(error):
        return error**2 + tf.reshape(tf.numpy_function(lambda: calls.append(1) or np.float32(0), [], tf.float32), ())

    loop.learner.value_loss = value_loss
    run_loop(loop, 64)
    loop.settle()
    assert len(calls) == loop.updater.updates > 0


def test_a_late_error_does_not_reach_the_step_that_took_its_slot():
    settings = {"buffer_size": 4, "per_alpha": 1, "per_epsilon": 1e-9, "batch_size": 64, "gradient_steps": 1}
    memory = make_loop("dqn", "CartPole-v1", overlap=True, n_steps=1, **settings).memory

    def add(rows):
        return memory.buffer.add(rollout(np.zeros(rows + 1), np.zeros(rows)))

    add(4)
    memory.draw()
    memory.feed_back(np.full(64, 0.25))
    assert memory.buffer.sampler.tree[:5].tolist() == [1, 1, 1, 1, 0]
    assert add(2).tolist() == [4, 0]
    memory.draw()
    assert memory.buffer.sampler.tree[:5] == pytest.approx([1, 0, 0.25, 0.25, 1])
