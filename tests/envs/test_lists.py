"""Lists in an observation, and choosing from one."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli, last_state, small, without_export
from shapes import Queue, largest_job
from toys import Spaces, box

import tfq
from tfq.nn.attention import DuelingItems, Pooled
from tfq.policies.sources import open_model

LEARNING = {
    "ppo": {"steps": 4000, "n_envs": 8, "n_steps": 16, "batch_size": 64, "learning_rate": 0.01, "gamma": 0.0},
    "dqn": {"steps": 3000, "batch_size": 64, "learning_rate": 0.003, "gamma": 0.0, "dueling": True},
}


def jobs(*sizes):
    return {"jobs": tuple({"size": size, "kind": 1} for size in sizes), "clock": [1.0]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("queue")
    return tfq.train("ppo", "shapes:Queue", choose_from="jobs", out=out, **small("ppo", **LEARNING["ppo"]))


def test_each_head_pools_its_share_of_the_present_items():
    values, scores = np.float32([[[1, 10], [3, 30], [99, 99]]] * 2), np.log(np.float32([[[1, 1], [3, 1], [9, 9]]] * 2))
    present = np.float32([[1, 1, 0], [0, 0, 0]])
    np.testing.assert_allclose(Pooled().call(values, scores, present), [[2.5, 20], [0, 0]], rtol=1e-6)
    dueling = DuelingItems().call(np.float32([[5]]), values[:1, :, :1], present[:1])
    np.testing.assert_allclose(dueling[0, :2, 0], [4, 6])


def test_it_chooses_from_longer_lists_than_it_has_seen(run):
    assert tfq.evaluate(run, against=largest_job, report="page.html").mean_return > 4.5
    with tfq.load(run.path) as policy:
        assert policy.act(jobs(*[120] * 70, 190, *[130] * 20)) == 70
        assert policy.act(jobs()) == 0
        assert policy.inspect(jobs(110, 190))["probabilities"].shape == (2,)
        rule = tfq.load("random", env=Queue, choose_from="jobs", seed=0)
        assert {rule.act(jobs(110, 190)) for _ in range(30)} == {0, 1}
        assert policy.act_batch([jobs(110, 180), jobs(), jobs(*[120] * 8, 170)]).tolist() == [1, 0, 8]
    assert tfq.evaluate(run, env_kwargs={"most": 20, "fewest": 20}, report="page.html").mean_return > 2


@pytest.mark.slow
@pytest.mark.parametrize("form", [{"stack": True, "masked": True}, {"padded": True}])
def test_dqn_learns_each_form_of_a_list(form):
    run = tfq.train("dqn", "shapes:Queue", env_kwargs=form, choose_from="jobs", **small("dqn", **LEARNING["dqn"]))
    assert tfq.evaluate(run, episodes=20).mean_return > 4.3
    assert tfq.evaluate(run, env_kwargs={"most": 9}, episodes=20).mean_return > 3.5


def test_order_and_padding_change_nothing(run):
    def shown(sizes, count):
        rows = {"jobs.size": [sizes], "jobs.kind": [[1] * count + [-7] * (len(sizes) - count)], "clock": [[1]]}
        outputs = model.run("inspect", rows | {"jobs.count": [count]})
        return np.append(outputs["value"], outputs["probabilities"])

    with closing(open_model(run.export_dir / "1")) as model:
        plain = shown([150, 152, 151], 3)
        np.testing.assert_allclose(shown([150, 152, 151, np.nan, 1e30], 3), [*plain, 0, 0], atol=1e-5)
        np.testing.assert_allclose(shown([152, 151, 150], 3), plain[[0, 2, 3, 1]], atol=1e-5)
        assert shown([np.nan, 0], 0)[1:].tolist() == [1, 0]
        for count in (-1, 4):
            with pytest.raises(tfq.UsageError, match=r"jobs\.count must be from 0 to the length"):
                model.run(
                    "inspect", {"jobs.size": [[1, 2]], "jobs.kind": [[1, 1]], "clock": [[1]], "jobs.count": [count]}
                )
        with pytest.raises(tfq.UsageError, match="the same items"):
            model.run("inspect", {"jobs.size": [[1, 2]], "jobs.kind": [[1]], "clock": [[1]], "jobs.count": [1]})


def test_padding_stays_out_of_the_normaliser(run):
    moments = last_state(run.path)["last"]["normalizer"]["jobs.size"]
    assert (moments["mean"], moments["variance"]) == pytest.approx((150, 100**2 / 12), rel=0.03)


def test_a_list_that_is_too_long_is_an_error():
    with pytest.raises(tfq.RunError, match=r"'jobs' has [45] items, and max_items is 3"):
        tfq.train("a2c", Queue, choose_from="jobs", max_items=3, **small("a2c"))
    run = tfq.train("a2c", Queue, choose_from="jobs", max_items=6, **small("a2c"))
    with tfq.load(run.path) as policy, pytest.raises(tfq.UsageError, match="7 items, and max_items is 6"):
        policy.act(jobs(*[150] * 7))
    rows = {"jobs.size": [[150] * 7], "jobs.kind": [[1] * 7], "clock": [[1]]}
    with closing(open_model(run.export_dir / "1")) as model:
        assert model.run("serving_default", rows | {"jobs.count": [6]})["action"] < 6
        with pytest.raises(tfq.UsageError, match="max_items, which is 6"):
            model.run("serving_default", rows | {"jobs.count": [7]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_bc_learns_to_choose_from_a_table(name):
    assert cli("record", "shapes:largest_job", "--env=shapes:Queue", "--choose-from=jobs", "--out", name).exit_code == 0
    settings = small("bc", steps=200, learning_rate=0.01, batch_size=64, choose_from="jobs")
    assert tfq.evaluate(tfq.train("bc", Queue, data=name, **settings)).mean_return > 4.5
    assert "choose_from" in tfq.check(Queue, data=name).problems[0]
    with pytest.raises(tfq.UsageError, match="iql does not fit choose_from"):
        tfq.train("iql", Queue, data=name, choose_from="jobs")


def test_weights_go_on_to_longer_lists_and_are_judged_on_others(run):
    settings = small("ppo", init=run.path, choose_from="jobs", eval_freq=32, eval_env_kwargs={"most": 12})
    without_export(tfq.start("ppo", "shapes:Queue", env_kwargs={"most": 8}, out="longer", **settings))
    assert json.loads(Path("longer/run.json").read_text())["parent"]["how"] == "weights"


def test_a_rule_sees_the_list_as_the_environment_has_it():
    tfq.evaluate(largest_job, Queue, choose_from="jobs", report="page.html")
    page = Path("page.html").read_text("utf-8")
    assert "jobs.size" in page
    assert "This rule fails" not in page


def test_check_tells_of_lists():
    chosen = cli("check", "shapes:Queue", "--choose-from", "jobs")
    assert chosen.exit_code == 0
    assert "jobs with up to 5 items, which the action chooses from" in chosen.output
    assert "set choose_from=jobs" in str(tfq.check(Spaces(Queue().observation_space, spaces.Discrete(3))))


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (Queue, {"choose_from": "job"}, "Did you mean"),
        (Queue, {"choose_from": "clock"}, "one row for each of the 5 actions"),
        (Queue, {"frame_stack": 2}, "frame_stack cannot be combined"),
        (Queue, {"choose_from": "jobs", "encoder": "toys:encoder"}, "encoder of your own cannot be combined"),
        (Queue, {"max_items": 5000}, "the limit is 4,096"),
        (Spaces(), {"max_items": 5}, "holds no Sequence"),
        (Spaces(box(0, 1, (2, 3)), spaces.Discrete(2)), {"choose_from": "observation"}, "needs an action mask"),
        (Spaces(spaces.Sequence(box(0, 1, ())), box(0, 1, ())), {"choose_from": "observation"}, "a Discrete action"),
        (Spaces(spaces.Sequence(spaces.Sequence(box(0, 1, ())))), {}, "within a list"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(env, settings, cause):
    with pytest.raises(tfq.UsageError, match=cause):
        tfq.train("ppo", env, **small("ppo", **settings))


@pytest.mark.slow
def test_a_policy_from_a_table_remembers_its_list_when_compared_and_gated():
    tfq.record(largest_job, Queue, out="log.parquet", episodes=5, choose_from="jobs")
    run = tfq.train("bc", data="log.parquet", **small("bc"))
    assert len(tfq.compare([run.path, "random"], env=Queue, episodes=2).groups) == 2
    assert tfq.export(run, "base", env=Queue, min_return=0, episodes=2).name == "1"


@pytest.mark.parametrize(("name", "value"), [("choose_from", "jobs"), ("max_items", 7)])
def test_a_table_names_the_setting_that_it_was_recorded_with(name, value):
    tfq.record(largest_job, Queue, out="log.parquet", episodes=1, **{name: value})
    assert f"It needs {name}={value}." in str(tfq.check(Queue, data="log.parquet"))
