"""Outside the user's limits, every export takes the fallback action and says so."""

import json
import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import requests
from helpers import cli, small
from served import serving
from toys import Spaces, box

import tfq
from tfq.exporting.c.functions import TEMPLATES
from tfq.policies.export_folder import FORMATS
from tfq.policies.limits_file import read_limits
from tfq.policies.metadata import Description
from tfq.policies.sources import open_model

LIMITS = {"inputs": {"observation[1]": [280, 335.1]}, "fallback": [297.3]}
FALLBACK = np.float32([297.3])
INSIDE, BROKEN = np.float32([0.5, 300, 0]), np.float32([0.5, 0, 0])
SHELF = {"inputs": {"shelf.on hand[0]": [None, 0.5], "shelf.class": [1, 2]}, "fallback": 2}


def tank():
    return Spaces(box(*np.float32([[0, 280, -1], [1, 335, 1]]), (3,)), box(285, 310, (1,)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tfq.train("ppo", tank, out=tmp_path_factory.mktemp("limits") / "run", **small("ppo"))


@pytest.fixture(scope="module")
def limited(run):
    file = run.path.with_name("limits.yaml")
    file.write_text('inputs: {"observation[1]": [280, 335.1]}\nfallback: [297.3]\n')
    result = cli("export", run.path, "--to", file.with_name("base"), "--limits", file)
    assert result.exit_code == 0, result.output
    return Path(result.stdout.strip())


@pytest.mark.parametrize("format", FORMATS)
def test_it_falls_back_outside_and_acts_as_ever_inside(run, limited, format):
    version = limited if format == "savedmodel" else tfq.export(run, "base", format=format, limits=LIMITS)
    rows = np.float32([[0.5, each, 0] for each in (280, 335.1, 279.99, 335.11, 0, np.nan, -np.inf, 1e38)])
    with closing(open_model(version)) as model, tfq.load(run) as free:
        greedy, sampled = (model.run(each, {"observation": rows}) for each in ("serving_default", "sample"))
        assert greedy["fell_back"].tolist() == sampled["fell_back"].tolist() == [False] * 2 + [True] * 6
        np.testing.assert_allclose(greedy["action"][:2], free.act_batch(rows[:2]), atol=1e-4)
        assert greedy["action"][2:].tolist() == sampled["action"][2:].tolist() == [FALLBACK.tolist()] * 6
        assert (sampled["log_prob"] == 0).tolist() == [False] * 2 + [True] * 6
        with pytest.raises(tfq.UsageError, match="observation holds NaN"):
            model.run("serving_default", {"observation": np.float32([[np.nan, 300, 0]])})


@pytest.mark.parametrize("format", ["savedmodel", "c"])
def test_the_fallback_keeps_the_mask_and_the_recurrent_state_skips_the_step(trained_kind, format):
    version = tfq.export(trained_kind("lstm"), "base", format=format, limits=SHELF)
    inputs = {
        "action_mask": np.array([[1, 1, 1, 1], [1, 1, 1, 1], [1, 0, 0, 1]]),
        "shelf.class": np.array([2, 3, 1]),
        "shelf.on_hand": np.float32([[-9, 9], [0, 0], [0.6, 0]]),
        "recurrent_state": np.full((3, 8), 0.25, np.float32),
    }
    with closing(open_model(version)) as model:
        greedy, inspected = (model.run(each, inputs) for each in ("serving_default", "inspect"))
    assert greedy["fell_back"].tolist() == [False, True, True]
    assert greedy["action"][1:].tolist() == inspected["probabilities"][1:].argmax(1).tolist() == [2, 3]
    assert (greedy["recurrent_state"] == 0.25).all(1).tolist() == [False, True, True]


@pytest.mark.parametrize("format", ["savedmodel", "c"])
def test_the_way_to_the_fallback_and_back_keeps_the_rate_limit(rate_limited, format):
    version = tfq.export(rate_limited, "base", format=format, limits=LIMITS | {"fallback": [309.9]})
    for options, end in (({}, 309.9), ({"fallback": lambda observation: [285.1]}, 285.1)):
        with tfq.load(version, **options) as policy:
            policy.reset()
            actions = np.concatenate([policy.act(each) for each in [INSIDE, *[BROKEN] * 9, INSIDE]])
        assert actions[-2] == np.float32(end)
        assert np.abs(np.diff(actions)).max() <= 2
        assert np.abs(np.diff(actions))[[0, -1]] == pytest.approx(2, abs=1e-3)


@pytest.fixture(scope="module")
def rate_limited(tmp_path_factory):
    # TD3 aims at an action of its own, however far that lies, and so runs into the limit.
    settings = small("td3", action_rate_limit=2.0, action_history=2)
    return tfq.train("td3", tank, out=tmp_path_factory.mktemp("rate") / "run", **settings)


@pytest.mark.parametrize("format", ["onnx", "c"])
def test_a_table_falls_back_on_a_category(trained_kind, format):
    limits = {"inputs": {"Balance": [0, 1000]}, "fallback": "year"}
    version = tfq.export(trained_kind("text"), "base", format=format, limits=limits)
    row = {"Balance": -1, "Plan": "basic", "Region": 10, "Rate": 0.1, "New": True}
    assert tfq.load(version).act(row) == "year"
    assert tfq.load(version, fallback=lambda row: "month" if row["Plan"] == "basic" else "none").act(row) == "month"


class Counting:
    def __init__(self):
        self.reset()

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return [290 + self.calls + observation[2]]


def test_a_rule_is_asked_only_where_the_export_falls_back(limited):
    with tfq.load(limited, fallback=Counting()) as policy, tfq.load(limited) as plain:
        policy.reset()
        assert (policy.act(INSIDE), policy.fell_back) == (plain.act(INSIDE), False)
        assert plain.act(BROKEN, epsilon=1) == FALLBACK
        assert policy.inspect(BROKEN)["fell_back"]
        assert [policy.act(BROKEN)[0] for _ in range(2)] == [291, 292]
        assert policy.fell_back
        policy.reset()
        assert policy.act([0, np.nan, 0.5]) == 291.5
    with tfq.load(limited, fallback=lambda observation: [300 + observation[2]]) as policy:
        assert policy.act_batch([BROKEN, INSIDE, [0, 0, 1]])[[0, 2], 0].tolist() == [300, 301]


def test_a_wrong_rule_and_an_export_without_limits_are_refused(run, limited):
    with pytest.raises(tfq.UsageError, match="must return a legal action"):
        tfq.load(limited, fallback=lambda observation: [0]).act(BROKEN)
    for source, rule, cause in (
        (run, Counting(), "has no limits"),
        (limited, [297], "must be a function"),
        ("random", Counting(), "an export with limits"),
    ):
        with pytest.raises(tfq.UsageError, match=cause):
            tfq.load(source, fallback=rule)


def test_evaluate_says_how_often_it_fell_back_and_resets_a_rule(run):
    version = tfq.export(run, "base", format="c", limits=LIMITS | {"inputs": {"observation[1]": [None, 0]}})
    with tfq.load(version, fallback=(rule := Counting())) as policy:
        result = tfq.evaluate(policy, tank, episodes=12, max_steps=3)
    assert (result.to_dict()["fell_back"], rule.calls) == (1, result.lengths[-1])
    assert "fell back     on 100% of steps" in str(result)


def test_a_logged_fallback_is_certain(limited):
    with tfq.load(limited, log="log") as policy:
        policy.act(BROKEN, stochastic=True)
        policy.act(BROKEN, epsilon=1)
    lines = [json.loads(line) for each in Path("log").glob("*.jsonl") for line in each.read_text().splitlines()]
    assert [(each["action"], each["probability"]) for each in lines] == [(pytest.approx([297.3]), 1)] * 2


def test_the_server_counts_them(limited):
    with serving(limited.parent) as server:
        body = '{"instances": [[0.5, 300, 0], [0.5, 0, 0], [0.5, NaN, 0]]}'
        answers = requests.post(f"{server.rest}:predict", data=body).json()["predictions"]
        assert [each["fell_back"] for each in answers] == [False, True, True]
        with tfq.load(server.rest, fallback=lambda observation: [290]) as policy:
            assert policy.act(BROKEN) == 290


def test_limits_that_training_often_breaks_are_warned_of_and_played_by_the_gate(run, caplog):
    with pytest.raises(tfq.RunError, match="below --min-return"):
        tfq.export(run, "base", format="c", limits=LIMITS | {"inputs": {"observation[0]": [280, 335]}}, min_return=1e9)
    assert re.search(r"(\d+) of \1 observations from training lie outside the limits of observation", caplog.text)


def test_an_export_that_misses_a_limit_is_not_published(run, monkeypatch):
    monkeypatch.setitem(TEMPLATES, "GreaterEqual", "{} + 1 >= {}")
    with pytest.raises(tfq.RunError, match="fell_back does not single out"):
        tfq.export(run, "base", format="c", limits=LIMITS)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"input": {}}, "Did you mean inputs"),
        ({"fallback": None}, "needs both"),
        ({"inputs": {}}, "needs both"),
        ({"inputs": {"observaton[1]": [0, 1]}}, "Did you mean observation"),
        ({"inputs": {"observation[3]": [0, 1]}}, r"whose shape is \[3\]"),
        ({"inputs": {"observation[1]": 280}}, "lowest and highest value"),
        ({"inputs": {"observation[1]": [280, "hot"]}}, "must be a number"),
        ({"inputs": {"observation[1]": [335, 280]}}, "Give the lowest first"),
        ({"inputs": {"observation": [0, 1], "observation[1]": [2, 3]}}, "no value of observation"),
        ({"fallback": [400]}, "must be a legal action"),
        ({"fallback": [297, 297]}, "must be a legal action"),
    ],
)
def test_wrong_limits_are_refused_by_their_cause(limited, changes, cause):
    spec = Description.parse((limited / "assets.extra/tfq.json").read_text(), "").spec
    with pytest.raises(tfq.UsageError, match=cause):
        read_limits(LIMITS | changes, spec)
