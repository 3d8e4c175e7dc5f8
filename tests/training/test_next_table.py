"""Next month's table has new categories, gaps and actions."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run, small, without_export
from warehouse import ROW, columns_with, customers

import tfq
from tfq.training.launch import reopen


def next_month(more_columns):
    table = customers(seed=1, more_columns=more_columns, plans=("gold", "plus"), offers=("app", "call", "mail", "none"))
    return table.assign(Tier=table.Tier.replace("a", "A1"), Store=table.Store - 5, Age=table.Age.mask(table.Age > 70))


@pytest.mark.parametrize(("algo", "more_columns"), [("iql", 0), pytest.param("cql", 30, marks=pytest.mark.slow)])
def test_init_starts_as_the_old_policy_and_takes_the_values_of_both_tables(algo, more_columns):
    columns, settings = columns_with(more_columns), small(algo, steps=20, learning_rate=0.01)
    row = ROW | {f"x{index}": 0.5 for index in range(more_columns)}
    rows = [row, row | {"Plan": "basic", "Store": 149, "Balance": None}, row | {"Plan": "gold", "Store": -5}]
    rated = "probabilities" if algo == "iql" else "q_values"

    def ratings(policy):
        found = np.array([policy.inspect(each)[rated][-3:] for each in rows])
        return np.diff(np.log(found) if algo == "iql" else found)

    with tfq.start(algo, data=customers(more_columns=more_columns), columns=columns, out="old", **settings) as training:
        list(training)
        expected = ratings(training.policy)
    columns["observation"] = dict(reversed(columns["observation"].items()))
    arguments = {"data": next_month(more_columns), "columns": columns, "init": "old", **settings}
    with tfq.start(algo, out="whole", **arguments) as training:
        np.testing.assert_allclose(ratings(training.policy), expected, atol=1e-5)
        assert training.policy.act(row | {"Tier": "A1", "Age": None}) in ("app", "call", "mail", "none")
        list(training)
    with tfq.start(algo, out="parts", **arguments) as training:
        next(report for report in training if report.step > 5)
    without_export(reopen("parts", None, None, given={"data": arguments["data"]}))
    assert_same_run("whole", "parts")


def offers(seed, plans):
    """The plan `gold` wants a call, and the others a mail."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"Plan": random.choice(plans, 2000), "Offer": random.choice(["call", "mail"], 2000)})
    margin = ((table.Plan == "gold") == (table.Offer == "call")) + random.normal(0, 0.1, 2000)
    return table.assign(Margin=margin, Balance=random.normal(size=2000))


@pytest.mark.slow
def test_the_gate_judges_the_rows_that_the_old_version_cannot_act_on(caplog):
    columns = columns_with(observation={"Plan": "category", "Balance": "number"}, unknown=[])
    settings = small("iql", steps=100, learning_rate=0.02, columns=columns)
    old = tfq.train("iql", data=offers(0, ["basic", "plus"]), **settings)
    tfq.export(old, "models")
    new = tfq.train("iql", data=offers(1, ["basic", "plus", "gold"]), init=old, **settings)
    today = {"data": offers(2, ["basic", "plus", "gold"]), "columns": columns}
    with pytest.raises(tfq.UsageError, match=r"cannot act on all of .* 'Plan' holds 'gold'"):
        tfq.evaluate(old, **today)
    # A third of the rows are new, and the log earned half of what they can.
    assert tfq.evaluate(new, against=old, **today).difference == pytest.approx(1 / 6, abs=0.02)
    assert tfq.export(new, "models", beat="logged", **today).name == "2"
    assert "what was logged stands in for the version that it replaces" in caplog.text
