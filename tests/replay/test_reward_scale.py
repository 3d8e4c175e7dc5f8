import numpy as np
import pytest
from helpers import rollout

from tfq.replay.normalization import RunningMoments
from tfq.replay.reward_scale import CenteredRewardScale


def centered(rewards, gamma=0.9, terminated=None):
    scale = CenteredRewardScale(gamma, 1, forgetting=0)
    scale.observe(rollout(np.zeros(len(rewards) + 1), rewards, terminated=terminated))
    return scale.units


@pytest.mark.parametrize(("unit", "constant"), [(1e-6, 0), (1e6, 0), (1, 20)])
def test_the_learner_gets_the_same_rewards_in_any_unit_and_beside_any_constant(unit, constant):
    rewards = np.random.default_rng(0).normal(size=200)
    changed = unit * rewards + constant
    expected = centered(rewards).for_learner(rewards, 0.9)
    np.testing.assert_allclose(centered(changed).for_learner(changed, 0.9), expected, atol=1e-4)


def test_shaped_rewards_add_up_to_the_true_return_in_the_users_units():
    rewards, discounts = np.array([1.0, 2.0, 6.0]), np.array([0.5, 0.5, 0])
    units = centered(rewards, 0.5, [False, False, True])
    assert units.offset == pytest.approx(3 / (1 - 0.5 * 2 / 3))
    assert units.for_user(units.for_learner(rewards, discounts) @ [1, 0.5, 0.25]) == pytest.approx(1 + 1 + 1.5)


def test_a_reward_that_never_changes_is_not_blown_up():
    assert centered([-1.0] * 50) == pytest.approx((0.03, -10))


def test_forgetting_weighs_each_row_by_a_power_of_its_number():
    moments = RunningMoments(())
    for value in (100.0, 0.0):
        moments.add(np.full(10, value), forgetting=2)
    assert moments.mean == pytest.approx(100 / 2**3)


@pytest.mark.parametrize("rows", [8, 1000])
def test_a_batch_forgets_only_the_features_whose_statistics_are_far_too_wide(rows):
    moments, signs = RunningMoments((2,)), np.resize([-1.0, 1.0], (rows,))[:, None]
    moments.add(8 + signs * [2, 100], forgetting=2)
    moments.add(signs * [1, 1], forgetting=2)
    assert moments.mean == pytest.approx([8 / 2, 8 / 2**3])
