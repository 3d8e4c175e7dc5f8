"""Each finding, both where it holds and where it does not."""

import json
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from traits import Echo, Fragile, Quitting, echo

import tfq
from tfq.evaluation import findings
from tfq.evaluation.playoff import playoff, steps_in
from tfq.evaluation.results import Evaluation
from tfq.spaces.action_spaces import describe_actions


def codes(found):
    return [each["code"] for each in found]


def played(returns, length=10, ending="terminated"):
    return Evaluation(list(returns), [length] * len(returns), [ending] * len(returns))


def trained(env, **settings):
    run = tfq.train("ppo", env, **{"steps": 10_000} | settings)
    return run, json.loads((run.path / "run.json").read_text())


def test_a_healthy_run_with_tiny_rewards_has_no_finding_and_says_what_it_beats():
    run, record = trained(Echo, env_kwargs={"unit": 1e-6}, against=echo)
    assert (record["findings"], record["fresh_return"]) == ([], pytest.approx(5e-6))
    assert list(record["rivals"]) == ["constant (always 1)", "traits:echo"]
    assert "Against constant (always 1), which scores" in run.summary
    assert ": better, by" in run.summary


def test_a_policy_that_cannot_see_is_constant_and_gains_nothing():
    run, record = trained(Echo, env_kwargs={"is_blind": True})
    assert codes(record["findings"]) == ["no_gain", "constant_action"]
    assert "always takes the same action" in run.summary


def test_a_policy_that_learns_to_quit_is_told_so():
    assert "shorter_episodes" in codes(trained(Quitting)[1]["findings"])


def test_a_constant_action_that_breaks_the_simulator_is_passed_over():
    _, record = trained(Fragile, env_kwargs={"length": 40}, steps=30_000, n_envs=8, n_steps=512, n_epochs=1)
    assert list(record["rivals"]) == ["constant (always 0)"]


def test_only_a_rival_that_is_clearly_better_is_a_finding():
    ours, constant = played([5, 6, 7, 8]), played([0, 1, 2, 2])
    assert codes(findings.of_gain(ours, constant, played([9, 10, 11, 13]))) == ["below_rival"]
    assert codes(findings.of_gain(ours, constant, played([9, 2, 11, 7]))) == []


def test_only_a_clear_excess_of_cost_is_a_finding():
    ours = replace(played([5, 6, 7, 8]), costs=[3.0, 4.0, 3.5, 3.6])
    found = [codes(findings.of_cost(replace(ours, cost_limit=limit))) for limit in (2, 3.4, 5)]
    assert found == [["above_cost_limit"], [], []]


def test_small_orders_under_a_far_ceiling_are_neither_constant_nor_saturated():
    actions = describe_actions(spaces.Box(0, 10_000, (2,)))
    varied, steady = (actions.to_choice(np.c_[each, np.zeros(50)]) for each in (np.arange(50), np.full(50, 20)))
    assert [codes(findings.of_choices(actions, each)) for each in (varied, steady)] == [[], ["constant_action"]]


def test_a_component_is_saturated_only_if_it_stays_at_one_bound():
    actions, free = describe_actions(spaces.Box(-1, 1, (2,))), np.linspace(-1, 1, 50)
    assert codes(findings.of_choices(actions, np.c_[free, np.ones(50)])) == ["saturated_action"]
    assert codes(findings.of_choices(actions, np.c_[free, np.sign(free)])) == []


def test_reaching_a_goal_sooner_is_no_finding():
    lengths = np.linspace(100, 20, 200)
    episodes, ours = np.c_[-lengths, lengths], played([-20] * 4, 20)
    assert codes(findings.of_episodes(episodes, ours, played([-22] * 4, 22))) == ["shorter_episodes"]
    assert codes(findings.of_episodes(episodes, ours, played([-500] * 4, 500, "truncated"))) == []


@pytest.mark.parametrize(("value", "expected"), [(150, []), (-5000, ["diverging_values"])])
def test_values_diverge_beyond_what_the_rewards_allow(value, expected):
    assert codes(findings.of_values(value, np.array([[10.0, 10]]), 0.99)) == expected


@pytest.mark.parametrize(("last", "expected"), [([9, 12], ["still_rising"]), ([7.1, 7.2], []), ([12, 7], [])])
def test_a_curve_is_still_rising_if_its_end_adds_much(last, expected):
    assert codes(findings.of_curve([1, 3, 5, 6, 7, 7, *last], 0)) == expected


@pytest.mark.parametrize(("gap", "episodes"), [(5.0, 160), (0.05, 5120)])
def test_a_playoff_plays_as_many_episodes_as_the_noise_calls_for(gap, episodes):
    def player(mean):
        random = np.random.default_rng(int(100 * mean))
        return lambda seeds: played(random.normal(mean, 1, len(seeds)), 1)

    results = playoff([player(0), player(gap)], lambda: 0, 10, lambda so_far: steps_in(so_far) / 10_240)
    assert (len(results[0].returns), results[1].score > results[0].score) == (episodes, True)
