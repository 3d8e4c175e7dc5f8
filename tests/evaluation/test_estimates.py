import json

import numpy as np
import pandas as pd
import pytest
from estimates import WALK_COLUMNS, Walk, rule_of
from gymnasium import spaces
from helpers import cli, small
from toys import Masked, Recall, Spaces, box, highest_legal

import tfq
from tfq.evaluation.ope.importance_sampling import ImportanceWeights
from tfq.utils.statistics import of_mean, student

WALK, EVEN = Walk(), np.full((5, 3), 1 / 3)
BEST = WALK.rewards.argmax(1)


def estimated(source, data, columns=WALK_COLUMNS, **options):
    return tfq.evaluate(source, data=data, columns=columns, **options)


def holds(figure, truth, width=np.inf):
    low, high = figure["ci95"] if isinstance(figure, dict) else figure
    return low <= truth <= high and high - low < width


def test_weights_and_intervals_have_known_values():
    # The second episode is over after one step, and its weight of 1 stays in the second step's total.
    weights = ImportanceWeights(np.array([2.0, 1.5, 1.0, 0.0, 9.0]), np.array([0, 1, 0, 0, 1]), 0.5)
    rewards = np.array([1.0, 4.0, 7.0, 99.0, 99.0])
    assert weights.importance_sampling(rewards).estimate == pytest.approx((2 + 7) / 3 + 0.5 * 12 / 4)
    assert weights.effective_episodes == pytest.approx(16 / 10)
    robust = weights.doubly_robust(rewards, np.array([3.0, 2, 7, 0, 0]), np.array([6.0, 3, 6, 3, 99]))
    assert robust.estimate == pytest.approx(5 - 4 / 3 + 0.5 * (6 / 3 + 6 / 4))
    assert robust.shares.sum() == pytest.approx(0)
    assert [student(each) for each in (1, 4, 30)] == pytest.approx([12.706, 2.776, 2.042], abs=2e-3)
    assert of_mean(np.array([1.0, 2, 3, 4, 5])) == pytest.approx((1.037, 4.963), abs=2e-3)
    low, high = of_mean(np.array([0.0] * 9 + [10]))
    assert (low, high > 3.9) == (pytest.approx(1 - 2.262, abs=1e-3), True)


@pytest.mark.parametrize(
    ("source", "chances", "gamma"), [(rule_of(BEST, "place"), np.eye(3)[BEST], 1), ("random", EVEN, 0.5)]
)
def test_each_estimator_finds_a_known_value(source, chances, gamma):
    habit = np.eye(3)[BEST] * 0.4 + 0.2
    found, truth = (
        estimated(source, WALK.log(habit, 10_000, 1), gamma=gamma, against="logged"),
        WALK.value(chances, gamma),
    )
    assert (found.trusted, found.warnings, list(found.estimators)) == (True, [], ["fqe", "wis", "dr"])
    assert all(holds(each, truth, 0.25) for each in found.estimators.values()), (truth, found)
    assert found.logged_return == pytest.approx(WALK.value(habit, gamma), abs=0.05)
    assert holds(found.difference_ci95, truth - WALK.value(habit, gamma), 0.25)


def test_trusted_intervals_hold_the_truth():
    truth, rule = WALK.value(np.eye(3)[BEST]), rule_of(BEST, "place")
    found = [estimated(rule, WALK.log(EVEN, 900, seed)) for seed in range(40)]
    trusted = [holds(each.ci95, truth, 2) for each in found if each.trusted]
    assert len(trusted) > 25
    assert np.mean(trusted) >= 0.9


def with_column(table, **columns):
    return table.to_pandas().assign(**columns)


@pytest.mark.parametrize(
    ("data", "changes", "cause"),
    [
        (WALK.log(EVEN, 200, 0), {}, "Too few effective episodes"),
        (WALK.log(np.tile([0.5, 0, 0.5], (5, 1)), 3000, 0), {}, "an action that was never logged"),
        (WALK.log(np.eye(3)[[*BEST[:4], (BEST[4] + 1) % 3]], 3000, 0), {}, "had the probability 1"),
        (with_column(WALK.log(EVEN, 3000, 0), chance=0.5), {}, "should have 1"),
        (WALK.log(EVEN, 3000, 0), {"probability": None}, "no probabilities"),
        (WALK.log(EVEN, 1, 1).slice(0, 2), {}, "Too few effective episodes"),
    ],
)
def test_it_says_when_a_log_cannot_tell(data, changes, cause):
    found = estimated(rule_of(BEST, "place"), data, WALK_COLUMNS | changes)
    assert not found.trusted
    assert cause in " ".join(found.warnings)
    assert "trusted       no" in str(found)
    assert json.dumps(found.to_dict(), allow_nan=False)
    if changes:
        assert (list(found.estimators), found.estimate) == (
            ["fqe"],
            pytest.approx(WALK.value(np.eye(3)[BEST]), abs=0.2),
        )


def test_estimators_that_disagree_are_not_trusted():
    """The old policy knew the mood, which the log lacks. The true probabilities make up for that, and a fit cannot."""
    random = np.random.default_rng(0)
    is_glad = random.random(4000) < 0.5
    offer = random.random(4000) < np.where(is_glad, 0.9, 0.1)
    data = pd.DataFrame({"x": 1, "offer": offer, "r": is_glad * 1.0, "p": np.where(offer == is_glad, 0.9, 0.1)})
    columns = {"observation": {"x": "number"}, "action": {"offer": "category"}, "reward": "r", "probability": "p"}
    found = estimated(lambda _: True, data, columns)
    assert (found.trusted, "disagree" in found.warnings[0], holds(found.ci95, 0.5)) == (False, True, True)
    assert (found.estimators["fqe"]["estimate"], found.estimate) == pytest.approx((0.9, 0.5), abs=0.04)


SHORT = {"observation": {"x": "category"}, "action": {"a": "category"}, "reward": "r", "probability": "p"}


@pytest.mark.parametrize("kind", ["category", "number"])
def test_a_time_limit_may_terminate_without_being_observed(kind):
    random, rows = np.random.default_rng(0), np.arange(1800)
    data = pd.DataFrame({"x": random.random(1800).round(3 * (kind == "number")), "a": random.integers(2, size=1800)})
    data = data.assign(r=data.a, p=0.5, e=rows // 3, end=rows % 3 == 2)
    found = estimated(lambda _: 1, data, SHORT | {"observation": {"x": kind}, "episode": "e", "terminated": "end"})
    assert (found.trusted, found.estimators["fqe"]["estimate"]) == (True, pytest.approx(3, abs=0.05))


def test_a_rare_loss_may_have_missed_the_few_episodes_that_weigh_most():
    """Action 1 was tried 33 times where the policy takes it, and never met the loss that 3% of departures meet."""
    rows = np.arange(10_000)
    data = pd.DataFrame({"x": rows % 10, "a": np.select([rows // 10 % 30 == 1, rows // 10 % 30 == 2], [1, 2])})
    data["p"] = np.where(data.a == 0, 28 / 30, 1 / 30)
    data["r"] = 2.0 * (data.a == 1) - 100 * ((data.a == 2) & (rows < 300))
    found = estimated(lambda row: int(row["x"] == 0), data, SHORT, against=lambda _: 0)
    assert holds(found.difference_ci95, 0.1 * (2 - 3))


def test_a_price_just_beyond_a_threshold_is_not_judged_by_those_before_it():
    price = np.append(np.random.default_rng(0).uniform(0, 10, 2000), 5)
    data = pd.DataFrame({"x": 1, "a": price, "p": 0.1, "r": price * (price < 5)})
    found = estimated(lambda _: 5.05, data, SHORT | {"action": {"a": [0, 10]}})
    assert (found.trusted, "The reward is steep" in str(found)) == (False, True)


def test_a_density_of_one_is_not_taken_for_certainty():
    played = tfq.record(
        "random", lambda: Spaces(box(), spaces.Box(0, 1, (1,)), lambda _: 1.0), out="log.parquet", episodes=5
    )
    assert "had the probability 1" not in str(tfq.evaluate(lambda _: [0.5], data=played))


def test_masks_and_nested_observations_and_the_command():
    tfq.record("random", Masked("info"), out="log.parquet", episodes=1500)
    flags = "--data", "log.parquet", "--against", "random", "--json"
    found = json.loads(cli("evaluate", "toys:highest_legal", *flags).stdout)
    # Two of four are legal, so the higher is 7/3 on average, and either is 3/2.
    assert all(holds(each, 5 * (7 / 3 + 0.5), 3.5) for each in found["estimators"].values()), found
    assert (found["trusted"], holds(found["difference_ci95"], 5 * (7 / 3 - 1.5), 2.5)) == (True, True)
    assert found["against"]["estimate"] == pytest.approx(found["logged_return"], abs=0.1)
    with pytest.raises(tfq.UsageError, match=r"must return a legal action .* under the mask"):
        tfq.evaluate(lambda _: 3, data="log.parquet")
    for option in ({"episodes": 3}, {"info": "cost"}):
        with pytest.raises(tfq.UsageError, match=f"cannot be combined with {next(iter(option))}"):
            tfq.evaluate(highest_legal, data="log.parquet", **option)
    assert "--gamma only serves --data" in cli("evaluate", "random", "--env=CartPole-v1", "--gamma=1").stderr


def test_a_price_is_judged_by_the_logged_ones_near_it():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"wealth": random.uniform(0, 1, 6000), "price": random.uniform(10, 50, 6000), "p": 1 / 40})
    data["r"] = 5 - ((data.price - 20 - 20 * data.wealth) / 10) ** 2 + random.normal(0, 0.3, 6000)
    columns = {"observation": {"wealth": "number"}, "action": {"price": [10, 50]}, "reward": "r", "probability": "p"}
    found = estimated(lambda row: 20 + 20 * row["wealth"], data, columns)
    assert found.trusted
    assert [each["estimate"] for each in found.estimators.values()] == pytest.approx([5] * 3, abs=0.1)
    assert "never logged" in estimated(lambda _: 49, data[data.price < 40], columns).warnings[0]


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Recall, {"recurrent": "gru", "frame_stack": 2}), (lambda: Spaces(box(), spaces.MultiBinary(2), sum), {})],
)
def test_a_policy_on_its_own_log_has_weights_of_one(env, settings):
    with tfq.start("ppo", env, **small("ppo", **settings)) as training:
        list(training)
        played = tfq.record(training.policy, env, out="log.jsonl", episodes=60, stochastic=True)
        found = tfq.evaluate(training.policy, data=played, stochastic=True)
    assert found.effective_episodes == pytest.approx(60, abs=1e-3)
    assert found.estimators["wis"]["estimate"] == pytest.approx(np.mean(played.returns), abs=1e-4)


@pytest.mark.slow
def test_what_a_policy_has_learned_by_heart_does_not_pass_the_gate():
    def noise(seed, offers="abc"):
        random = np.random.default_rng(seed)
        data = pd.DataFrame(random.normal(size=(600, 7)), columns=[*"uvwxyz", "r"])
        return data.assign(offer=random.choice(list(offers), 600), plan=random.choice(["p", "q"], 600), p=1 / 3)

    observation = dict.fromkeys("uvwxyz", "number") | {"plan": "category"}
    columns = {"observation": observation, "action": {"offer": "category"}, "reward": "r", "probability": "p"}
    settings = {"steps": 400, "eval_freq": 0, "held_out": 0.2, "learning_rate": 0.01, "xla": False}
    run = tfq.train("cql", data=noise(0), columns=columns, **settings)
    with tfq.load(run) as policy:
        found = estimated(policy, noise(0), columns)
        assert (found.episodes, holds(found.ci95, 0), "held-out episodes alone" in str(found)) == (120, True, True)
        grown = estimated(policy, pd.concat([noise(0), noise(1)[:100]]), columns)
        assert (grown.episodes, holds(grown.estimators["dr"], 0)) == (220, True)
        changed = estimated(policy, pd.concat([noise(1)[:100], noise(0)]), columns)
        assert (changed.episodes, holds(changed.estimators["dr"], 0)) == (220, True)
        assert estimated(policy, noise(1), columns).trusted
        # Another log numbers its categories otherwise.
        later = noise(2, "bcd").assign(plan="q")
        later["r"] = (later.offer == policy.act_batch(later)) * 1.0
        found = estimated(policy, later, columns)
        assert (found.estimators["wis"]["estimate"], "never logged" in found.warnings[0]) == (pytest.approx(1), True)
        with pytest.raises(tfq.UsageError, match="'plan' holds 'r', which is none"):
            estimated(policy, later.assign(plan="r"), columns)
    for data, cause in ((noise(0), "does not lie above 0"), (later, "is not trusted")):
        with pytest.raises(tfq.RunError, match=cause):
            tfq.export(run, "models", beat="logged", data=data, columns=columns)
    assert tfq.export(run, "models", min_return=-1, data=noise(1), columns=columns).name == "1"


@pytest.mark.slow
def test_sharp_edges_in_the_reward_do_not_set_the_fit_against_the_weights():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(8000, 4)), columns=[*"wxyz"]).assign(
        a=random.integers(4, size=8000), p=0.25
    )
    data["r"] = 4.0 * (data.a == data[[*"wxyz"]].to_numpy().argmax(1)) + random.normal(size=8000)
    columns = {"observation": dict.fromkeys("wxyz", "number"), "action": {"a": "category"}, "reward": "r"}
    found = estimated(lambda row: int(np.argmax(list(row.values()))), data, columns | {"probability": "p"})
    assert (found.trusted, found.estimators["fqe"]["estimate"]) == (True, pytest.approx(4, abs=0.1))


def test_a_rare_click_has_no_negative_rate():
    for random in map(np.random.default_rng, range(10)):
        data = pd.DataFrame({"x": random.normal(size=1500), "a": random.integers(3, size=1500), "p": 1 / 3})
        data["r"] = 1.0 * (random.random(1500) < 0.005 * (data.a > 0))
        found = estimated(lambda _: 0, data, SHORT | {"observation": {"x": "number"}}, against="logged")
        figures = [found.to_dict(), found.against, found.constant, *found.estimators.values()]
        assert all(0 <= each["ci95"][0] <= each["estimate"] <= each["ci95"][1] <= 1 for each in figures)


def test_a_guess_gets_no_narrow_interval():
    found = estimated("random", WALK.log(EVEN, 3000, 0), WALK_COLUMNS | {"probability": None}, against="logged")
    assert "estimate      cannot tell" in str(found)
    assert "95% interval" not in str(found)
    assert "adds up those errors" in found.warnings[0]
    for low, high in (found.ci95, found.difference_ci95, found.estimators["fqe"]["ci95"]):
        assert low < -5 and high > 5


@pytest.mark.parametrize("edge", [19.99, 2**24 + 1, 2**62 + 1])
def test_a_rule_is_judged_on_the_values_of_the_table(edge):
    rows = np.arange(600)
    data = pd.DataFrame({"x": np.array([edge - 1, edge, edge + 1])[rows % 3], "a": rows // 3 % 2, "p": 0.5})
    data["r"] = 1.0 * (data.a == (data.x >= edge))
    found = estimated(lambda row: int(row["x"] >= edge), data, SHORT | {"observation": {"x": "number"}})
    assert found.estimators["wis"]["estimate"] == 1
