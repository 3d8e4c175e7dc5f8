from dataclasses import replace

import pytest
from helpers import small
from traits import Echo, Fragile, Hidden, Ordering, Quitting

import tfq
from tfq.envs.factory import EnvRecipe
from tfq.evaluation.probe import probe
from tfq.training.request import request_for


def traits(env, **kwargs):
    return probe(EnvRecipe(env, kwargs), 3000)


def fitted(algo, env=Echo, **settings):
    return request_for(algo, env, None, settings).settings


def test_a_horizon_that_ends_for_good_is_hardly_discounted_and_a_time_limit_is():
    assert traits(Echo, length=200).discount(0.999) == 0.9999
    assert traits(Echo, length=200, ends_for_good=False).discount(0.999) == 0.995
    assert traits(Echo, length=20, ends_for_good=False).discount(0.999) == 0.99


@pytest.mark.parametrize(("horizon", "discount"), [(20, 0.975), (100, 0.99), (1000, 0.999)])
def test_values_look_no_further_than_a_penalty_for_ending_early_is_meant_for(horizon, discount):
    assert replace(traits(Quitting), horizon=horizon, pays_at_end=True).discount(0.999) == discount


def test_a_constant_action_shows_a_horizon_that_random_play_never_reaches():
    found = traits(Quitting)
    assert (found.horizon, found.ends_early, found.ends_for_good, found.pays_at_end) == (60, True, False, False)


def test_a_hidden_speed_needs_memory_and_a_plain_task_does_not():
    assert [traits(each).needs_memory for each in (Hidden, Echo, "Pendulum-v1")] == [True, False, False]


def test_a_far_ceiling_shrinks_the_actions_and_a_near_one_or_a_symmetric_one_does_not():
    assert [traits(Ordering, ceiling=each).action_scale for each in (6_000, 40)] == [1 / 256, 1]
    assert traits("Pendulum-v1").action_scale == 1


@pytest.mark.slow
def test_ppo_learns_precise_orders_under_a_far_ceiling():
    policy = tfq.load(tfq.train("ppo", Ordering, steps=20_000))
    assert [policy.act([cue])[0] for cue in (0, 1)] == pytest.approx([10, 20], abs=1)


def test_a_clone_of_the_best_constant_amount_is_exact():
    with tfq.start("ppo", Ordering, init="constant", clone_steps=200, **small("ppo")) as training:
        first, second = (training.policy.act([cue])[0] for cue in (0, 1))
    assert first == second < 100


def test_a_simulator_that_fails_under_a_held_action_is_probed_all_the_same():
    assert traits(Fragile, length=40).horizon == 40


def test_what_the_user_sets_wins_and_takes_its_group_along():
    assert (fitted("dqn").n_envs, fitted("dqn").loss) == (16, "mse")
    own = fitted("dqn", train_freq=4, gamma=0.5, loss="huber")
    assert (own.n_envs, own.train_freq, own.gamma, own.loss, own.layer_norm) == (1, 4, 0.5, "huber", True)


@pytest.mark.parametrize("settings", [{"fit_to_task": False}, {"steps": 4999}])
def test_a_short_run_and_the_switch_keep_the_plain_defaults(settings):
    assert not fitted("dqn", **settings).center_rewards


def test_a2c_keeps_exploring_among_discrete_actions():
    assert (fitted("a2c", "Acrobot-v1").ent_coef, fitted("a2c", "Pendulum-v1").ent_coef) == (0.01, 0)


def test_a_preset_takes_the_place_of_fitting_unless_it_is_switched_off():
    assert not fitted("sac", "MountainCarContinuous-v0").center_rewards
    assert fitted("sac", "MountainCarContinuous-v0", presets="off").center_rewards
