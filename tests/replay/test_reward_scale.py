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
        moments.add(np.full(500, value), forgetting=2)
    assert moments.mean == pytest.approx(100 / 2**3)


def test_only_the_features_whose_statistics_are_far_too_wide_forget():
    moments, signs = RunningMoments((2,)), np.resize([-1.0, 1.0], (1000,))[:, None]
    moments.add(8 + signs * [2, 100], forgetting=2)
    moments.add(signs * [1, 1], forgetting=2)
    assert moments.mean == pytest.approx([8 / 2, 8 / 2**3])


def moments_of(rows, batch_size, forgetting):
    moments = RunningMoments(())
    for batch in rows.reshape(-1, batch_size):
        moments.add(batch, forgetting)
    return moments


@pytest.mark.parametrize("batch_size", [1, 8, 1000])
def test_a_feature_that_only_changes_between_episodes_forgets_nothing(batch_size):
    goals = np.resize([1.0, 5.0, 3.0], 30).repeat(200) + np.linspace(0, 1, 6000)
    moments = moments_of(goals, batch_size, forgetting=2)
    assert (moments.mean, moments.variance) == pytest.approx((goals.mean(), goals.var()), rel=0.01)


@pytest.mark.parametrize("batch_size", [1, 8, 1000])
def test_wild_early_rows_fade(batch_size):
    rows = np.resize([-1.0, 1.0], 30_000) * np.where(np.arange(30_000) < 1000, 100, 1)
    assert moments_of(rows, batch_size, forgetting=4).variance < 10 < 300 < rows.var()


def test_restored_moments_forget_as_those_that_went_on():
    signs = np.resize([-1.0, 1.0], 8)
    whole, restored = moments_of(np.repeat([100, 1], [1000, 4000]) * np.tile(signs, 625), 8, 4), RunningMoments(())
    restored.restore(whole.state())
    for moments in (whole, restored):
        moments.add(signs, forgetting=4)
    assert restored.variance == whole.variance
