import numpy as np
import pandas as pd
import pytest

import tfq
from tfq.algorithms.registry import find
from tfq.config.columns import columns_of
from tfq.datasets.read import read_dataset
from tfq.runs.resolve import resolve

NUMBERS = dict.fromkeys("xyz", "number")
COLUMNS = {"observation": NUMBERS, "action": {"a": "category"}, "reward": "r"}


def customers(rows, seed=0, options="pqr"):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=[*"xyz"])
    return table.assign(a=random.choice([*options], rows), noise=random.normal(size=rows))


def taught(table, columns=COLUMNS, algo="bandit", **more):
    """Returns the actions that the network would be taught for the held-out rows, and their observations."""
    table.to_parquet("log.parquet")
    log = read_dataset("log.parquet", columns_of(columns), None, None)
    settings = resolve(
        {"algo": algo, "data": "log.parquet", **({"deep_model": False} if algo == "bandit" else {}), **more}
    )
    steps = find(algo).memory_with(settings, log.spec, log).held_out
    actions = log.spec.actions
    chosen = actions.to_env(steps.log.choice[steps.rows], np)
    return actions.categories.array[chosen] if actions.categories else chosen, table.iloc[steps.rows]


def test_on_noise_it_keeps_to_one_action_and_seldom_tells_rows_apart():
    tables = (customers(500, seed).assign(r=lambda table: table.noise) for seed in range(20))
    assert sum(len(set(taught(table)[0])) > 1 for table in tables) <= 1


def test_it_finds_who_needs_what_beneath_a_far_larger_common_effect():
    table = customers(2000)
    table["r"] = 20 * table.z + np.where(table.a == "p", table.x * table.y, 0) - (table.a == "r") + 0.3 * table.noise
    chosen, rows = taught(table)
    is_clear = (rows.x * rows.y).abs() > 0.3
    assert (chosen == np.where(rows.x * rows.y > 0, "p", "q"))[is_clear].mean() > 0.9
    assert len(set(taught(table, evidence=1000)[0])) == 1


def test_a_seldom_taken_action_wins_on_its_merit_and_not_by_one_lucky_row():
    table = customers(1500, options="abcdefghijklmnopqrs")
    table.loc[150:, "a"] = "usual"
    table["r"] = (table.a == "usual") + 2.0 * (table.a == "k") + 0.1 * table.noise
    assert set(taught(table)[0]) == {"k"}
    lucky = customers(1000, options="pq").assign(r=lambda table: table.noise + (table.a == "p"))
    lucky.loc[0, ["a", "r"]] = "once", 1.6
    assert set(taught(lucky)[0]) == {"p"}


def test_it_does_not_take_an_action_where_the_log_never_did():
    table = customers(1500)
    table["a"] = np.where(table.x > 0, "p", "q")
    table["r"] = (table.a == "p") + 0.1 * table.noise
    chosen, rows = taught(table)
    assert set(chosen[rows.x < -0.6]) == {"q"}
    assert set(chosen[rows.x > 0]) == {"p"}


def test_a_price_follows_the_customer():
    table = customers(2000).assign(a=np.random.default_rng(1).uniform(0, 10, 2000))
    table["r"] = table.noise - (table.a - 5 - 1.5 * table.x.clip(-2, 2)) ** 2
    chosen, rows = taught(table, COLUMNS | {"action": {"a": [0, 10]}})
    assert np.abs(chosen.ravel() - 5 - 1.5 * rows.x.clip(-2, 2)).mean() < 0.5


def test_each_value_of_a_large_category_gets_its_own_action_within_the_mask():
    table = customers(4000, options="pq").assign(shop=np.arange(4000) % 200, p=1, q=1)
    table.loc[(table.z > 1) & (table.a == "p"), "q"] = 0
    table["r"] = ((table.a == "q") == (table.shop % 2 == 1)) + 0.3 * table.noise
    chosen, rows = taught(table, COLUMNS | {"observation": NUMBERS | {"shop": "category"}, "mask": ["p", "q"]})
    assert set(chosen[rows.q == 0]) == {"p"}
    assert (chosen == np.where(rows.shop % 2, "q", "p"))[rows.q == 1].mean() > 0.95


def test_the_networks_of_the_reward_model_never_see_the_rows_that_they_are_judged_on():
    from tfq.algorithms.bandit.network import fit_networks
    from tfq.nn.runtime.compile import Xla
    from tfq.regression.features import Inputs
    from tfq.regression.rewards import Decisions

    random = np.random.default_rng(0)
    numbers, places = random.normal(size=(600, 20)).astype("f4"), random.integers(2, size=600)
    signal, noise = np.where(places, numbers[:, 0], 0), random.normal(size=600)
    decisions = Decisions(Inputs(numbers, []), range(2), places, signal + 0.5 * noise)
    fitted, crossed = map(decisions.taken, fit_networks(numbers, decisions, Xla.WHOLE, random))
    assert np.corrcoef(crossed, signal)[0, 1] > 0.6
    assert abs(np.corrcoef(crossed - signal, noise)[0, 1]) < 0.1 < np.corrcoef(fitted - signal, noise)[0, 1]


def test_episodes_are_refused_by_bandit_and_planned_through_by_fqi():
    """Waiting costs 1, and lets the next step earn 3."""
    table = customers(1200, options=["grab", "wait"]).assign(e=np.arange(1200) // 2, y=np.arange(1200) % 2)
    table["x"] = (table.a.shift() == "wait") * table.y * 1.0
    table = table.assign(r=3 * table.x - (table.a == "wait") + 0.2 * table.noise, end=table.y == 1)
    columns = COLUMNS | {"episode": "e", "terminated": "end"}
    with pytest.raises(tfq.UsageError, match=r"takes each decision alone.* Use fqi"):
        taught(table, columns)
    chosen, rows = taught(table, columns, "fqi")
    assert chosen.tolist() == np.where(rows.y, "grab", "wait").tolist()
    assert set(taught(table, columns, "fqi", gamma=0.1)[0]) == {"grab"}
