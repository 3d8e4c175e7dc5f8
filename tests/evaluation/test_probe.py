import pytest
from traits import Echo, Fragile, Hidden, Quitting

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


def test_a_constant_action_shows_a_horizon_that_random_play_never_reaches():
    found = traits(Quitting)
    assert (found.horizon, found.ends_early, found.ends_for_good, found.pays_at_end) == (60, True, False, False)


def test_a_hidden_speed_needs_memory_and_a_plain_task_does_not():
    assert [traits(each).needs_memory for each in (Hidden, Echo, "Pendulum-v1")] == [True, False, False]


def test_a_simulator_that_fails_under_a_held_action_is_probed_all_the_same():
    assert traits(Fragile, length=40).horizon == 40


def test_what_the_user_sets_wins_and_takes_its_group_along():
    assert (fitted("dqn").n_envs, fitted("dqn").loss) == (16, "mse")
    own = fitted("dqn", train_freq=4, gamma=0.5, loss="huber")
    assert (own.n_envs, own.train_freq, own.gamma, own.loss, own.layer_norm) == (1, 4, 0.5, "huber", True)


@pytest.mark.parametrize("settings", [{"fit_to_task": False}, {"steps": 4999}, {"env": "Acrobot-v1"}])
def test_a_preset_a_short_run_and_the_switch_keep_the_plain_defaults(settings):
    assert not fitted("dqn", **settings).center_rewards


def test_a_preset_can_be_switched_off():
    assert fitted("dqn", "Acrobot-v1", presets="off").center_rewards
