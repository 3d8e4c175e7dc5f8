import numpy as np
import pytest
from gymnasium import spaces
from helpers import small
from toys import Masked, Spaces, box

import tfq
from tfq.exporting.saved_model import explored, require_explorable
from tfq.nn.runtime.backend import tf
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.propensities import exploring_chance

DRAWS = 40_000


@pytest.mark.parametrize(
    ("space", "greedy", "mask", "size"),
    [
        (spaces.Discrete(4, start=3), [2], [1, 0, 1, 1], 3),
        (spaces.MultiDiscrete([2, 3]), [1, 0], None, 6),
        (spaces.Box(np.array([-2, 7]), np.array([2, 8]), dtype=np.int16), [0.4, 3.0], None, 10),
        (spaces.Box(np.float32([0, -1, 5]), np.float32([50, 1, 5])), [0.3, -1.2, 0.0], None, 100),
    ],
)
@pytest.mark.parametrize("epsilon", [0.3, 1.0])
def test_the_probabilities_are_those_of_the_draws(space, greedy, mask, size, epsilon):
    actions, masks = describe_actions(space), mask and np.tile(mask, (DRAWS, 1))
    choices = np.tile(np.array(greedy, np.float32 if isinstance(space, spaces.Box) else np.int64), (DRAWS, 1))
    action, log_prob = (each.numpy() for each in explored(actions, tf.constant(choices), masks, epsilon))
    assert actions.contains(action)
    # Under true chances or densities, this is the number of the actions, or their volume.
    assert np.exp(-log_prob).mean() == pytest.approx(size, rel=0.05)
    best = actions.to_choice(actions.to_env(choices, np))
    is_same = np.isclose(
        np.exp(log_prob), exploring_chance(actions, actions.to_choice(action), best, masks, epsilon), 1e-4
    )
    assert is_same.mean() > 0.999
    if action.dtype.kind == "i":
        _, first, counts = np.unique(action, axis=0, return_index=True, return_counts=True)
        np.testing.assert_allclose(counts / DRAWS, np.exp(log_prob[first]), atol=0.015)


@pytest.mark.parametrize(("algo", "env"), [("dqn", Masked("info")), ("td3", Spaces(None, box(10, 50)))])
def test_any_algorithm_explores_and_is_recorded_with_its_true_chances(algo, env):
    version = tfq.export(tfq.train(algo, env, **small(algo)), "base", explore=0.4)
    with tfq.load(version) as policy:
        played = tfq.record(policy, env, out="log.parquet", episodes=100, stochastic=True)
        chances = tfq.check(data=played).facts["probabilities"]
        assert chances.startswith("from 0.2 to 0.8" if algo == "dqn" else "from 0.01 to 0.")
        assert tfq.evaluate(policy, data=played, stochastic=True).effective_episodes == pytest.approx(100, rel=0.01)


def test_refusals():
    with pytest.raises(tfq.UsageError, match="needs bounds"):
        require_explorable(describe_actions(box(0, np.inf)))
    with pytest.raises(tfq.UsageError, match="explore must be above 0"):
        tfq.export("run", "base", explore=0)
