"""A key that a user's settings declare again gets another default, and no more."""

import json
import shutil

import pytest
from helpers import TESTS, assert_ends_as, small
from redeclared import Careful

import tfq
from tfq import parts
from tfq.training.launch import reopen
from tfq.training.request import request_for


def settings_of(base, key, annotation, default, **given):
    kind = type("Settings", (base.Settings,), {"__annotations__": {key: annotation}, key: default})
    return request_for(type("Own", (base,), {"Settings": kind}), "Pendulum-v1", None, given).settings


@pytest.mark.parametrize(
    ("base", "key", "default"),
    [
        (parts.PPO, "cost_limit", 25.0),
        (parts.SAC, "cost_limit", 25.0),
        (parts.PPO, "overlap", True),
        (parts.PPO, "eval_share", 0.5),
        (parts.SAC, "spare_rare_features", True),
    ],
)
def test_a_default_does_what_the_same_value_does_when_it_is_set(base, key, default):
    declared = settings_of(base, key, type(default), default)
    given = request_for(base, "Pendulum-v1", None, {key: default}).settings
    for name in (
        key,
        "eval_episodes",
        "enforced_budget",
        "is_overlapping",
        "enforced_eval_share",
        "spares_rare_features",
    ):
        assert getattr(declared, name) == getattr(given, name), name


def test_a_key_keeps_its_type():
    assert settings_of(parts.PPO, "cost_limit", float, 25.0, cost_limit=None).enforced_budget is None
    assert settings_of(parts.PPO, "eval_share", float, 0.5, eval_freq=10).eval_share is None
    scheduled = settings_of(parts.PPO, "learning_rate", float, 0.1, learning_rate="lin_0.1")
    assert "learning_rate" in scheduled.schedules()
    with pytest.raises(tfq.UsageError, match="gamma must"):
        settings_of(parts.PPO, "gamma", float, 0.9, gamma=5)
    with pytest.raises(tfq.UsageError, match="gives overlap the default 4"):
        settings_of(parts.PPO, "overlap", int, 4)


def test_a_key_keeps_its_limit_and_its_condition(caplog):
    with pytest.raises(tfq.UsageError, match="batch_size is 10,000,000, and the limit is 5,000,000"):
        settings_of(parts.SAC, "batch_size", int, 8, batch_size=10**7)
    settings_of(parts.SAC, "per_beta", float, 0.5, per_beta=0.6)
    assert caplog.messages == ["per_beta has no effect, because per_alpha is 0."]


@pytest.mark.parametrize("key", ["enforced_budget", "towers", "widths"])
def test_a_key_with_the_name_of_something_else_is_refused(key):
    with pytest.raises(tfq.UsageError, match=f"has a setting {key}, a name that means something else"):
        settings_of(parts.PPO, key, int, 3)


@pytest.mark.parametrize("key", ["budget", "crossq"])
def test_a_key_of_ones_own_is_read_back_and_is_in_no_conflict(key):
    assert getattr(settings_of(parts.PPO, key, int, 3, recurrent="lstm"), key) == 3


def test_a_declared_cost_limit_is_enforced():
    settings = small("ppo", cost_limit=1, eval_freq=64, eval_episodes=2, env_kwargs={"fee": 1})
    with pytest.raises(tfq.RunError, match="No policy of this run kept cost_limit=1"):
        tfq.train(Careful, "problems:Market", out="run", **settings)
    with pytest.raises(tfq.RunError, match="No policy of this run kept cost_limit=1"):
        tfq.resume("run")


def test_a_run_that_release_690fe1b_trained_without_them_ends_as_it_did_there(caplog):
    stored = TESTS / "stored/690fe1b/stopped/redeclared"
    shutil.copytree(stored, "run")
    with reopen("run", None) as training:
        next(report for report in training if report.step > 110)
    assert "was trained without tfq's cost_limit" in caplog.text
    tfq.resume("run")
    assert_ends_as("run", json.loads(stored.with_suffix(".json").read_text()))
    assert tfq.export("run", "base").name == "1"
    assert tfq.resume("run", steps=300).steps >= 300
