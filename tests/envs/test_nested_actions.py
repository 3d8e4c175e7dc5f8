"""Dict and Tuple actions, from the environment to the server."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import small, without_export
from scipy import stats
from shapes import Workshop, workshop_rule
from toys import Spaces, box

import tfq
from tfq.datasets.read import read_dataset
from tfq.nn.distributions import Mixed
from tfq.policies.policy import policy_behind
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.actions import ActionSpec, for_env

MASK = {"tool": [1, 1, 0]}
ALL_BOX = spaces.Dict(a=box(0, 9, (2,), np.uint8), b=spaces.Tuple([box(-3, 5, (2, 2)), box(0, 1, (), np.float64)]))
ALL_DISCRETE = spaces.Tuple([spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), spaces.Dict(on=spaces.MultiBinary(2))])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = small("ppo", steps=6000, n_envs=8, n_steps=32, batch_size=64, n_epochs=4, learning_rate=0.01)
    return tfq.train("ppo", "shapes:Workshop", out=tmp_path_factory.mktemp("workshop"), **settings)


@pytest.mark.parametrize("space", [Workshop.action_space, ALL_BOX, ALL_DISCRETE])
def test_every_choice_becomes_an_action_of_the_space(space):
    actions = describe_actions(space)
    assert ActionSpec.from_json(json.loads(json.dumps(actions.to_json()))) == actions
    for row in actions.to_env(actions.random_choice(50, None, np.random.default_rng(0)), np):
        assert space.contains(for_env(actions, row))


def test_the_density_is_the_product_of_the_leaves():
    actions = describe_actions(spaces.Dict(a=box(-1, 1, (1,)), b=spaces.Discrete(3)))
    outputs = {"logits": np.log([[1.0, 3.0, 9.0]]), "mean": np.array([[0.2]]), "log_std": np.log([[0.5]])}
    mixed = Mixed.of(outputs, np.array([[1, 1, 0]]), actions)
    np.testing.assert_allclose(mixed.greedy(), [[1, 0.2]])
    np.testing.assert_allclose(mixed.log_prob(np.array([[0, 0.7]])), np.log(0.25) + stats.norm(0.2, 0.5).logpdf(0.7))
    np.testing.assert_allclose(mixed.entropy(), stats.entropy([1, 3]) + stats.norm(0.2, 0.5).entropy())


def test_ppo_learns_every_leaf(run):
    result = tfq.evaluate(run, against=workshop_rule, report="page.html")
    assert result.against.mean_return == 20
    assert result.mean_return > 19
    assert "<th>arm.1[0]</th><th>arm.1[1]</th><th>tool</th>" in Path("page.html").read_text()


def test_a_loaded_policy_answers_in_the_form_of_the_space(run):
    with tfq.load(run.path) as policy:
        for options in ({}, {"stochastic": True}, {"epsilon": 1.0}):
            action = policy.act(
                np.float32([1]), action_mask={"tool": [1, 0, 0], "arm": (None, [0, 1, 1, 0])}, **options
            )
            assert Workshop.action_space.contains(action)
            assert (action["tool"], action["arm"][1].tolist()) == (1, [1, 0])
        for masks in ([MASK, MASK], {"tool": np.array([MASK["tool"]] * 2)}):
            batch = policy.act_batch(np.float32([[-1], [1]]), action_mask=masks)
            assert (batch["tool"].tolist(), batch["count"].tolist(), batch["count"].dtype) == ([1, 2], [1, 3], np.int32)
        with pytest.raises(tfq.UsageError, match=r"entry for action\.count"):
            policy.act(np.float32([1]), action_mask={"count": [1]})
        with pytest.raises(tfq.UsageError, match=r"action\.tool has 2 entries"):
            policy.act(np.float32([1]), action_mask={"tool": [1, 1]})


@pytest.mark.parametrize("name", ["log.parquet", "log.csv", "log.jsonl"])
def test_a_table_has_a_column_for_each_leaf(name):
    recorded = tfq.record(workshop_rule, Workshop, out=name, episodes=4)
    log = read_dataset(str(recorded.path), None, policy_behind(tfq.load("random", env=Workshop)).spec)
    taken = log.spec.actions.to_env(log.choice[log.real], np)
    for row, observation in zip(taken, log.observation["observation"][log.real], strict=True):
        np.testing.assert_equal(for_env(log.spec.actions, row), workshop_rule(observation))
    assert "action.tool 1" in str(tfq.check(Workshop, data=name))


@pytest.mark.slow
def test_bc_learns_from_a_table():
    tfq.record(workshop_rule, Workshop, out="log.parquet", episodes=40)
    run = tfq.train("bc", data="log.parquet", **small("bc", steps=300, eval_freq=100, learning_rate=0.01))
    assert tfq.evaluate(run, Workshop).mean_return > 19


@pytest.mark.slow
def test_a_rule_is_cloned():
    settings = small("a2c", init=workshop_rule, clone_steps=600, eval_freq=64)
    assert tfq.evaluate(tfq.train("a2c", Workshop, **settings)).mean_return > 18


@pytest.mark.parametrize("source", ["model", "rule"])
def test_decisions_are_logged_by_leaf(run, source):
    given = {"source": run.path} if source == "model" else {"source": workshop_rule, "env": Workshop}
    with tfq.load(**given, log="decisions") as policy:
        action = policy.act(np.float32([1]), action_mask=MASK)
        policy.outcome(1.0, terminated=True)
    assert Workshop.action_space.contains(action)
    assert json.loads(next(Path("decisions").glob("*.jsonl")).read_text())["action"]["tool"] == action["tool"] == 2
    log = read_dataset("decisions", None, None)
    assert for_env(log.spec.actions, log.spec.actions.to_env(log.choice, np)[0])["count"] == action["count"]


@pytest.mark.parametrize("change", [{"tool": 3}, {"count": 1.5}, {"count": 5}, {"arm": ([0.0],)}, {"tool": "a"}])
def test_an_illegal_leaf_from_a_rule_is_refused(change):
    with pytest.raises(tfq.UsageError, match="must return a legal action"):
        tfq.evaluate(lambda observation: workshop_rule(observation) | change, Workshop)


def test_those_that_need_a_box_take_only_boxes():
    tfq.record("random", Spaces(None, ALL_BOX), out="log.parquet", episodes=5)
    without_export(tfq.start("iql", Spaces(None, ALL_BOX), data="log.parquet", **small("iql", steps=8, eval_freq=4)))
    assert "a2c, ppo, sac, td3" in str(tfq.check(Spaces(None, ALL_BOX)))
    for algo in ("sac", "td3", "dqn"):
        with pytest.raises(tfq.UsageError, match=r"Dict actions with discrete leaves.* a2c, ppo\."):
            tfq.train(algo, Workshop)


def test_a_leaf_that_no_algorithm_supports_is_refused_by_name():
    with pytest.raises(tfq.UsageError, match=r"action\.note is a Text"):
        tfq.train("ppo", Spaces(None, spaces.Dict(note=spaces.Text(3))))


@pytest.mark.parametrize("format", ["savedmodel", "onnx"])
def test_discrete_leaves_can_explore(format):
    run = tfq.train("a2c", Spaces(None, ALL_DISCRETE), **small("a2c"))
    with tfq.load(tfq.export(run, "base", explore=1.0, format=format)) as policy:
        observation = Spaces().reset(seed=0)[0]
        drawn = [policy.act(observation, stochastic=True) for _ in range(40)]
    assert all(map(ALL_DISCRETE.contains, drawn))
    assert len(set(map(str, drawn))) > 8
