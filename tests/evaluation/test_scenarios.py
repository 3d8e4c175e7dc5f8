"""A grid of scenarios in `evaluate`, and in the gate with its bounds."""

import json
import logging
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import cli, small

import tfq
from tfq.config.scenarios import read_scenarios

GRID = {"env_kwargs.load": [1, 3, 2], "action_delay": [0, 2]}


class Oven(gym.Env):
    """It pays for the action that it shows, by 1 over its load. A load of 3 trips it in its fourth step."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, load=1, sign=1):
        self.load, self.sign = load, sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        reward = self.sign * (action == self.steps % 2) / self.load
        self.steps += 1
        has_tripped = self.load == 3 and self.steps == 4
        info = {"heat": self.load * self.steps} | ({"trip": 1} if has_tripped else {})
        return np.float32([self.steps % 2]), reward, has_tripped, self.steps == 6, info


def follow(observation):
    return int(observation[0] > 0.5)


def always_one(observation):
    return 1


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oven")
    tfq.record(follow, out=folder / "log.csv", env=Oven, episodes=20)
    settings = small("bc", steps=150, learning_rate=0.02)
    return tfq.train("bc", Oven, data=folder / "log.csv", out=folder / "run", **settings)


def test_every_combination_is_played_and_paired():
    result = tfq.evaluate(follow, Oven, against=always_one, scenarios=GRID, episodes=3, info="heat:max")
    # Two steps late, only the second step's action is wrong.
    assert [each.mean_return for each in result.scenarios] == pytest.approx([6, 5, 4 / 3, 1, 3, 2.5])
    assert [each.against.mean_return for each in result.scenarios] == pytest.approx([3, 3, 2 / 3, 2 / 3, 1.5, 1.5])
    assert (result.mean_return, result.worst.settings) == (6, {"env_kwargs.load": 3, "action_delay": 2})
    found = json.loads(json.dumps(result.to_dict()))
    assert found["worst"] == found["scenarios"][3]
    assert found["worst"].keys() == found.keys() - {"scenarios", "worst"} | {"settings"}
    assert (found["worst"]["terminated"], found["worst"]["info"]) == (1, {"heat:max": 12})
    title, head, *rows = str(result).splitlines()[-8:]
    assert title == "scenarios     6, the worst first: better in 6"
    assert head.split()[:5] == ["load", "action_delay", "return", "terminated", "heat:max"]
    assert [row.split()[2] for row in rows] == ["1", "1.33", "2.5", "3", "5", "6"]


def test_both_policies_meet_the_same_noise():
    grid = {"observation_noise": [0.5], "randomize": {"load": [0.5, 2.0]}}
    (cell,) = tfq.evaluate(follow, Oven, against=follow, scenarios=grid).scenarios
    assert cell.returns == cell.against.returns
    assert len(set(cell.returns)) == 10


def test_the_report_has_the_table_with_the_worst_first(run):
    Path("grid.yaml").write_text("env_kwargs:\n  load: [1, 3]\n")
    result = cli("evaluate", run.path, "--scenarios=grid.yaml", "--against=constant", "--report=page.html")
    assert result.exit_code == 0, result.output
    section = Path("page.html").read_text().partition("<h2>Scenarios</h2>")[2].partition("</table>")[0]
    rows = [re.findall(r">([^<]+)</td>", row)[:3] for row in section.split("<tr")[2:]]
    assert rows == [["3", "1.33", "100%"], ["1", "6", "0%"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no scenarios"),
        ("- 1", "key: value"),
        ("action_delay: [0]\nload: [1]", r"line 2: .* write env_kwargs\.load"),
        ("action_dealy: [0]", "Did you mean action_delay"),
        ("action_delay: [0, -1]", "action_delay must be a number of steps"),
        ("action_delay: []", "needs a list"),
        ("env_kwargs.load: [0,8, 1,0]", "lists 0 twice"),
        ("env_kwargs.load: [1]\nenv_kwargs: {load: [2]}", "given twice"),
        ("env_kwargs.load: [1]\nrandomize: {load: [1, 2]}", "both randomize and env_kwargs"),
        (f"env_kwargs.load: {[*range(40)]}\naction_delay: {[*range(26)]}", "1,040 scenarios, and the limit is 1,000"),
        ("env_kwargs.lode: [1]", "In the scenario lode=1: .*lode"),
    ],
)
def test_a_wrong_file_is_refused_by_its_cause(text, cause):
    Path("grid.yaml").write_text(text)
    with pytest.raises(tfq.UsageError, match=cause):
        tfq.evaluate(follow, Oven, scenarios="grid.yaml")


def test_a_single_value_holds_everywhere():
    grid = read_scenarios({"action_delay": 1, "env_kwargs": {"load": np.arange(2)}})
    assert list(map(str, grid)) == ["action_delay=1, load=0", "action_delay=1, load=1"]


def gate(run, **options):
    return tfq.export(run, "base", format="c", episodes=4, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_return": 1.2}, r"load=3, action_delay=2: .* is 1 .*below --min-return"),
        ({"require": "return>=1.2"}, "load=3, action_delay=2: Its mean return is 1, which breaks"),
        ({"require": ["return>=0", "terminated <= 5%"]}, r'4 of its 4 episodes terminated.* "terminated<=0\.05"'),
        ({"require": "heat:max<=11"}, "Its mean heat:max is 12"),
        ({"require": "trip:sum<=0"}, "Its mean trip:sum is 1"),
        ({"require": "trip<=1"}, "load=2, action_delay=2: None of its episodes had trip"),
        ({"beat": always_one, "scenarios": {"env_kwargs.sign": [1, -1]}}, "sign=-1: .* does not lie above 0"),
        (
            {"require": "terminated<=0", "scenarios": {"env_kwargs.sign": [1, -1]}},
            "sign=-1: .*constant.* clearly worse",
        ),
    ],
)
def test_one_scenario_is_enough_to_refuse(run, options, cause):
    with pytest.raises(tfq.RunError, match=cause):
        gate(run, **{"scenarios": GRID} | options)
    assert not list(Path("base").iterdir())


def test_it_is_published_where_all_hold(run, caplog):
    caplog.set_level(logging.INFO, "tfq")
    assert gate(run, require="terminated<=0").name == "1"
    assert gate(run, scenarios=GRID, beat="constant", require=["return>=0.9", "heat:max<=12"]).name == "2"
    assert caplog.text.count("from the version that it replaces") == 6
    assert "The worst comes first" in caplog.text


def test_a_rival_that_breaks_a_bound_need_not_be_matched(run, caplog):
    caplog.set_level(logging.INFO, "tfq")
    gate(run, env_kwargs={"sign": -1}, require="return<=-5")
    assert re.search("need not match .*constant.* which breaks", caplog.text)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"require": "terminated"}, "needs the quotes"),
        ({"require": "return<5"}, "KEY<=NUMBER"),
        ({"require": "return<=0,5"}, "without a comma"),
        ({"require": "terminated<=5"}, "a share of the episodes"),
        ({"require": "haet<=5"}, "Did you mean heat"),
        ({"scenarios": GRID}, "only serve --min-return"),
        ({"scenarios": GRID, "min_return": 0, "env_kwargs": {"load": 2}}, "both give load"),
        ({"require": "return>=0", "data": "log.csv"}, "cannot be combined with --require"),
    ],
)
def test_a_wrong_gate_is_refused_by_its_cause(run, options, cause):
    with pytest.raises(tfq.UsageError, match=cause):
        gate(run, **options)
