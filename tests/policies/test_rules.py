"""Rules and `random` as sources."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import TESTS, cli
from toys import Counter, Masked, Spaces, highest_legal

import tfq
from tfq.evaluation.results import Evaluation
from tfq.experiments.compare.scoring import ScoredGroup, compare_pair
from tfq.policies.policy import policy_behind


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def test_a_rule_scores_the_same_by_name_as_a_function_loaded_and_as_a_baseline():
    by_name = json.loads(cli("evaluate", "toys:highest_legal", "--env=toys:Masked", "--seed=3", "--json").stdout)
    for policy, env in [(highest_legal, Masked), (tfq.load("toys:highest_legal", env=Masked), None)]:
        assert tfq.evaluate(policy, env, seed=3).returns == by_name["returns"]
    compared = tfq.compare("random", highest_legal, baseline=highest_legal, env=Masked, seed=3, episodes=10)
    assert compared.groups[1].mean == compared.baseline.mean == by_name["mean_return"]
    assert compared.groups[0].mean == tfq.evaluate("random", Masked, seed=3).mean_return
    assert (compared.pairs[0].other, compared.pairs[0].verdict, compared.caveat) == ("toys:highest_legal", "worse", "")


@pytest.mark.parametrize("place", ["observation", "info", "method"])
def test_both_keep_to_a_mask_wherever_it_comes_from(place):
    rule, random = (tfq.evaluate(each, Masked, env_kwargs={"place": place}) for each in (highest_legal, "random"))
    assert rule.mean_return > random.mean_return


def test_random_repeats_by_seed():
    env = partial(Spaces, pay=float)
    returns = [tfq.evaluate("random", env, seed=seed, stochastic=bool(seed)).returns for seed in (0, 0, 1)]
    assert returns[0] == returns[1] != returns[2]
    policies = [tfq.load("random", env="Taxi-v4", seed=seed) for seed in (0, 0, 1)]
    draws = [each.act_batch([7] * 30, action_mask=[[0, 1, 0, 0, 1, 0]] * 30).tolist() for each in policies]
    assert (draws[0] == draws[1] != draws[2], set(draws[0])) == (True, {1, 4})


def test_a_rule_is_reset_for_each_episode_and_its_action_reaches_the_environment_typed():
    class Once:
        def reset(self):
            self.left = [1.0]

        def __call__(self, observation):
            return self.left.pop() if self.left else False

    assert tfq.evaluate(Once(), partial(Spaces, pay=float), episodes=3).returns == [1, 1, 1]
    with pytest.raises(tfq.UsageError, match="one episode at a time"):
        tfq.load(Once()).act_batch([0, 0])


def test_a_loaded_rule_acts_without_an_environment():
    observation = gym.make("CartPole-v1").reset(seed=0)[0]
    with tfq.load(lean) as policy:
        assert policy.act_batch([observation, -observation]).tolist() == [lean(observation), lean(-observation)]
        assert tfq.evaluate(policy, "CartPole-v1", episodes=1, max_steps=100).returns == [100]
    observation = Masked().reset(seed=0)[0]
    assert tfq.load(highest_legal).act(observation) == np.flatnonzero(observation["action_mask"])[-1]


def test_a_path_that_exists_wins():
    shutil.copytree(TESTS / "stored/format_1/sac", "random")
    Path("random/run.json").unlink()
    for name in ("random", "toys:highest_legal"):
        shutil.copytree("random/export/1", Path(name, "1"))
        assert policy_behind(tfq.load(name)).description.algo == "sac"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("random", "name one with --env"),
        ("toys:highest_legal --env=toys:Masked --stochastic", "no distribution"),
        ("toys:highest_legl --env=toys:Masked", "Did you mean highest_legal"),
        ("nowhere:rule --env=toys:Masked", "no module 'nowhere'"),
        ("toys:Counter --env=toys:Counter", "is a class"),
        ("toys:encoder --env=toys:Counter", "a rule takes (observation)"),
        ("localhost:8501", "begins with http://"),
    ],
)
def test_bad_usage_is_named(flags, words):
    result = cli("evaluate", *flags.split())
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tfq.evaluate(lambda _: 2, Counter), r"legal action of Discrete\(2\), not 2"),
        (lambda: tfq.evaluate(lambda _: [[0], 1], Counter), "legal action"),
        (lambda: tfq.evaluate(lambda _, action_mask: action_mask.fill(1) or 0, Masked), "under the mask"),
        (lambda: tfq.evaluate(lambda _: sys.exit(0), Counter), "sys.exit"),
        (lambda: tfq.load(lambda _: 2, env=Counter).act([0]), "legal action"),
        (lambda: tfq.load("random").act([0]), "as env="),
        (lambda: tfq.load("random", env="Taxi-v4").act(0), "Pass it as action_mask"),
        (lambda: tfq.load("random", env="Taxi-v4").act(0, action_mask=[0] * 6), "allows no action"),
        (lambda: tfq.load(lean).act([0] * 4, action_mask=[1, 0]), "cannot honour"),
        (lambda: tfq.load("run", env=Counter), "serve a rule or random"),
        (lambda: tfq.load(7), "not a int"),
        (lambda: tfq.compare("random", lean), "name one with --env"),
    ],
)
def test_a_bad_call_is_named(call, words):
    with pytest.raises(tfq.TfqError, match=words):
        call()


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([6, 7, 8, 9], "too few seeds to tell"),
        ([6, 7, 8, 9, 9], "better"),
        ([1, 2, 3, 4, 4], "worse"),
        ([1, 3, 6, 7, 9], "no clear difference"),
    ],
)
def test_a_group_is_judged_against_a_rule_by_its_seeds(scores, verdict):
    rule = ScoredGroup("rule", [Evaluation([0.0, 10.0], [])], True)
    assert (
        compare_pair(ScoredGroup("group", [Evaluation([each] * 2, []) for each in scores], False), rule).verdict
        == verdict
    )
