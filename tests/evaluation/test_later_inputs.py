import numpy as np
import pandas as pd
import pytest
from helpers import small

import tfq

COLUMNS = {
    "observation": {"Balance": "number", "Plan": "category", "Opened": "number"},
    "action": {"Offer": "category"},
    "reward": "Margin",
    "probability": "Chance",
}
LOGGERS = {
    "uniform": lambda balance: np.full((len(balance), 3), 1 / 3),
    "targeted": lambda balance: 0.04 + 0.88 * np.eye(3)[(3 * balance).astype(int)],
    "with an action ruled out": lambda balance: np.where(balance[:, None] > 0.6, [0.5, 0.5, 0], [0.2, 0.2, 0.6]),
    "certain": lambda balance: np.eye(3)[(3 * balance).astype(int)],
}


def mailing(logger, seed=0, effect=0.0, rows=4000):
    """With an `effect`, the offer raises the chance of `Opened`."""
    random = np.random.default_rng(seed)
    chances = LOGGERS[logger](balance := random.random(rows))
    offer = (chances.cumsum(1) < random.random((rows, 1))).sum(1)
    table = {"Balance": balance, "Plan": np.where(balance > 0.8, "pro", "basic"), "Margin": random.random(rows)}
    table["Opened"] = 1.0 * (random.random(rows) < 0.1 + effect * (offer == 1))
    return pd.DataFrame(table | {"Offer": offer, "Chance": chances[np.arange(rows), offer]})


@pytest.mark.parametrize("logger", list(LOGGERS)[:3])
def test_check_names_the_input_that_the_action_has_caused(logger):
    (problem,) = tfq.check(data=mailing(logger, effect=0.5), columns=COLUMNS).problems
    assert problem.startswith("The action predicts 'Opened', beyond")


@pytest.mark.parametrize("logger", LOGGERS)
def test_an_input_that_has_caused_the_action_is_not_accused(logger):
    for seed in range(10):
        assert not tfq.check(data=mailing(logger, seed), columns=COLUMNS).problems


def test_a_log_that_only_claims_to_be_random_is_found_out():
    (problem,) = tfq.check(data=mailing("targeted").assign(Chance=1 / 3), columns=COLUMNS).problems
    assert "'Balance'" in problem
    assert "probabilities are wrong" in problem
    assert not tfq.check(data=mailing("uniform").assign(Chance=0.2), columns=COLUMNS).problems


def test_training_warns_of_it_too(caplog):
    with tfq.start("bc", data=mailing("uniform", effect=0.5), columns=COLUMNS, **small("bc")):
        assert "The action predicts 'Opened'" in caplog.text


def test_an_amount_shows_in_a_later_input_too():
    table = mailing("uniform").assign(Offer=np.random.default_rng(1).uniform(5, 50, 4000), Chance=1 / 45)
    columns = COLUMNS | {"action": {"Offer": [5, 50]}}
    assert not tfq.check(data=table, columns=columns).problems
    assert "'Opened'" in tfq.check(data=table.assign(Opened=table.Offer * table.Margin), columns=columns).problems[0]


@pytest.mark.parametrize("width", [0.5, 2, 45])
def test_a_rule_for_amounts_that_explores_is_not_accused(width):
    table, random = mailing("uniform", rows=20_000), np.random.default_rng(1)
    explores = random.random(len(table)) < 0.2
    offer = width * np.where(explores, random.random(len(table)), 0.1 + 0.8 * table.Balance)
    table = table.assign(Offer=offer, Chance=np.where(explores, 0.2 / width, 0.8))
    assert not tfq.check(data=table, columns=COLUMNS | {"action": {"Offer": [0, width]}}).problems
