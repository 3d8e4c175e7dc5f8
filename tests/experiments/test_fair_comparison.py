"""`compare` gives no verdict that failed seeds or a wrapper's rewards could explain."""

import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import small

import tfq
from tfq.evaluation.results import Evaluation
from tfq.experiments.compare.results import Pair
from tfq.experiments.compare.scoring import ScoredGroup, despite_failures


def poor(observation):
    return int(observation[2] < 0)


def paid_twice(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


def clipped(env):
    return gym.wrappers.TransformObservation(env, lambda seen: seen.clip(-1, 1), env.observation_space)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("fair") / "run"
    return tfq.train(
        "dqn", "CartPole-v1", out=out, init=f"{__name__}:lean", **small("dqn", steps=8, clone_steps=500)
    ).path


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def test_a_group_does_not_win_by_leaving_its_failed_seeds_out(trained):
    for seed in range(5):
        shutil.copytree(trained, f"group/seed_{seed}")
    assert tfq.compare("group", poor, episodes=3).pairs[0].verdict == "better"
    shutil.copytree(trained, "group/seed_5", ignore=shutil.ignore_patterns("export"))
    pairs = tfq.compare(poor, "group", poor, episodes=3).pairs
    assert (pairs[0].verdict, pairs[2].verdict) == ("cannot tell", "cannot tell")


@pytest.mark.parametrize(("failed", "verdict"), [(1, "better"), (8, "cannot tell")])
def test_between_groups_failed_seeds_rank_last(failed, verdict):
    good = ScoredGroup("good", [Evaluation([10.0 + seed], [1]) for seed in range(10)], False, failed)
    bad = ScoredGroup("bad", [Evaluation([float(seed)], [1]) for seed in range(10)], False)
    assert despite_failures(Pair("good", "bad", 1.0, None, "better"), good, bad).verdict == verdict


def test_runs_whose_wrappers_pay_differently_are_refused_and_other_wrappers_are_not(trained):
    for wrapper in ("paid_twice", "clipped"):
        config = Path(shutil.copytree(trained, wrapper), "config.yaml")
        config.write_text(config.read_text().replace("wrappers: []", f"wrappers: ['{__name__}:{wrapper}']"))
    with pytest.raises(tfq.UsageError, match=r"paid_twice.* their scores mean different things"):
        tfq.compare(trained, "paid_twice", episodes=2)
    first, second = tfq.compare(trained, "paid_twice", episodes=2, wrappers=[]).groups
    assert first.mean == second.mean
    assert len(tfq.compare(trained, "clipped", episodes=2).groups) == 2
