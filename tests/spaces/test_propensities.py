"""The distributions of an action's factors, against known values and against their own draws."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from toys import box

from tfq.nn.noise import UnseededRandom
from tfq.nn.runtime.arrays import namespace
from tfq.nn.runtime.backend import tf
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.actions import ActionSpec
from tfq.spaces.propensities import epsilon_greedy, exploring, propensity

DRAWS = 40_000
# A row of its actions is the gear, the count and the speed.
MIXED = spaces.Dict(count=box(0, 4, (), np.int32), gear=spaces.Discrete(3, start=1), speed=box(10, 50, ()))


def probabilities(distribution, actions):
    return np.exp(distribution.log_prob(np.array(actions)))


def test_a_mixed_action_has_the_product_of_its_factors_probabilities():
    actions, mask = describe_actions(MIXED), np.tile([1, 1, 0], (4, 1))
    taken = [[2, 3, 31.0], [2, 3, 33.0], [1, 3, 30.0], [2, 4, 30.0]]
    near = actions.near(np.array([[2, 3, 30.0]]))
    np.testing.assert_allclose(probabilities(near, taken), [1 / 4, 0, 0, 0], 1e-6)
    even = np.full(4, 1 / (2 * 5 * 40))
    np.testing.assert_allclose(probabilities(actions.uniform(mask, even=True), taken), even)
    # Of a range of 4, half a step is rounded to its last number.
    np.testing.assert_allclose(probabilities(actions.uniform(mask), taken), np.array([2, 2, 2, 1]) / (2 * 8 * 40))
    mixture = exploring(actions, np.array([[2, 3, 30.0]]), mask, 0.2)
    np.testing.assert_allclose(probabilities(mixture, taken), 0.2 * even + [0.8 / 4, 0, 0, 0], 1e-6)


def test_near_keeps_to_the_bounds_at_any_reach():
    actions = describe_actions(box(10, 50, ()))
    near = actions.near(np.float32([12]), reach=0.5)
    np.testing.assert_allclose(probabilities(near, [10, 15, 21.9, 22.1]), [1 / 12, 1 / 12, 1 / 12, 0])
    drawn = near.sample(DRAWS, np.random.default_rng(0))
    assert (drawn.min(), drawn.mean(), drawn.max()) == pytest.approx((10, 16, 22), abs=0.05)


def test_a_bound_that_clips_random_choices_has_a_probability_of_its_own():
    uniform = describe_actions(box(0, np.inf, ())).uniform(None)
    np.testing.assert_allclose(probabilities(uniform, [0, 0.3, 1.2]), [0.5, 0.5, 0])
    assert (uniform.sample(DRAWS, np.random.default_rng(0)) == 0).mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("space", "greedy", "mask", "size"),
    [
        (spaces.Discrete(4, start=3), [2], [1, 0, 1, 1], 3),
        (spaces.MultiDiscrete([2, 3]), [1, 0], None, 6),
        (spaces.MultiDiscrete([2, 3]), [1, 0], [1, 1, 1, 0, 1], 4),
        (spaces.Box(np.array([-2, 7]), np.array([2, 8]), dtype=np.int16), [0.4, 3.0], None, 10),
        (box(10**17, 10**17 + 2, (1,), np.int64), [0.0], None, 3),
        (spaces.Box(np.float32([0, -1, 5]), np.float32([50, 1, 5])), [0.3, -1.2, 0.0], None, 100),
        (box(1000.1, 1001.1, (1,)), [0.3], None, 1),
        (MIXED, [1, 0.5, 0.95], [1, 1, 0], 400),
    ],
)
@pytest.mark.parametrize("epsilon", [0.3, 1.0])
@pytest.mark.parametrize("in_graph", [False, True])
def test_the_probabilities_are_those_of_the_draws(space, greedy, mask, size, epsilon, in_graph):
    actions, masks = describe_actions(space), mask and np.tile(mask, (DRAWS, 1))
    choices = np.tile(np.array(greedy, actions.choice_dtype), (DRAWS, 1))

    def draw(choices, random):
        xp = namespace(choices)
        own_masks = masks if masks is None or not in_graph else tf.constant(masks)
        distribution = exploring(actions, actions.to_env(choices, xp), own_masks, epsilon, xp)
        action = distribution.sample(xp.length(choices, 0), random)
        return action, distribution.log_prob(action)

    if in_graph:
        signature = [tf.TensorSpec((None, actions.width), actions.choice_dtype)]
        drawn = tf.function(lambda each: draw(each, UnseededRandom()), signature, autograph=False)(choices)
    else:
        drawn = draw(choices, np.random.default_rng(0))
    action, log_prob = map(np.asarray, drawn)
    assert actions.contains(action)
    assert actions.allows(actions.to_choice(action), masks).all()
    # Under true probabilities or densities, this is the number of the actions, or their volume.
    assert np.exp(-log_prob).mean() == pytest.approx(size, rel=0.05)
    expected = exploring(actions, actions.to_env(choices, np), masks, epsilon).log_prob(action)
    assert np.isclose(log_prob, expected, 1e-4).mean() > 0.999
    if action.dtype.kind == "i":
        _, first, counts = np.unique(action, axis=0, return_index=True, return_counts=True)
        np.testing.assert_allclose(counts / DRAWS, np.exp(log_prob[first]), atol=0.015)


def test_a_log_gets_a_probability_for_a_point_and_a_density_for_the_rest():
    discrete, mixed, mask = describe_actions(spaces.Discrete(4)), describe_actions(MIXED), np.array([1, 1, 0])
    assert [propensity(discrete, np.array(2), own, None, 0.2) for own in (1, 0.5, 0)] == [0.85, 0.45, 0.05]
    found = [propensity(mixed, np.array([2, 3, 31.0]), own, mask, 0.2) for own in (1, 0)]
    assert found == pytest.approx([0.8, 0.2 / (2 * 4 * 40)])
    assert propensity(describe_actions(box(0, 1, ())), np.array(0.5), 0, None, 1) == 0.999999


def test_epsilon_greedy_asks_only_for_what_it_needs():
    random, zeros, ones = np.random.default_rng(0), np.zeros((DRAWS, 2)), np.ones((DRAWS, 2))
    assert epsilon_greedy(lambda: zeros, pytest.fail, 0, DRAWS, random) is zeros
    assert epsilon_greedy(pytest.fail, lambda: ones, 1, DRAWS, random) is ones
    mixed = epsilon_greedy(lambda: zeros, lambda: ones, 0.3, DRAWS, random)
    assert (mixed[:, 0] == mixed[:, 1]).all()
    assert mixed.mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("space", "text"),
    [
        (spaces.Discrete(3), '{"space": "Discrete", "shape": [], "dtype": "int64", "sizes": [3], "starts": [0]}'),
        (
            box(2, np.inf, (1,)),
            '{"space": "Box", "shape": [1], "dtype": "float32", "low": [2.0], "high": [null], "origins": [2.0]}',
        ),
        (
            spaces.Tuple([box(0, 1, ()), spaces.Discrete(2)]),
            '{"space": "Tuple", '
            '"discrete": {"space": "MultiDiscrete", "shape": [1], "dtype": "int64", "sizes": [2], "starts": [0]}, '
            '"box": {"space": "Box", "shape": [1], "dtype": "float64", "low": [0.0], "high": [1.0]}, "parts": ['
            '{"name": "action.0", "path": [0], "in_tuple": [true], "shape": [], "dtype": "float32", "start": 1, '
            '"options": 0}, '
            '{"name": "action.1", "path": [1], "in_tuple": [true], "shape": [], "dtype": "int64", "start": 0, '
            '"options": 2}]}',
        ),
    ],
)
def test_a_stored_spec_keeps_the_text_that_fingerprints_cover(space, text):
    assert json.dumps(describe_actions(space).to_json()) == text
    assert ActionSpec.from_json(json.loads(text)) == describe_actions(space)
