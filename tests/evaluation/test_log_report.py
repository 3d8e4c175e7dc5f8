import re

import numpy as np
import pandas as pd
import pytest
from helpers import cli
from pages import Page
from toys import Masked, highest_legal

import tfq
from tfq.evaluation.ope.importance_sampling import ImportanceWeights

COLUMNS = {
    "observation": {"Balance": "number", "<b>Plan": "category"},
    "action": {"Offer": "category"},
    "reward": "Margin",
    "probability": 0.5,
}


def customers(rows=1600):
    """A coupon adds 2 on the plans gold and pro, and costs 1 on the others."""
    random = np.random.default_rng(0)
    plan, offer = random.choice(["basic", "gold", "lite", "pro"], rows), random.choice(["<i>coupon", "none"], rows)
    margin = (offer != "none") * np.where(np.isin(plan, ["gold", "pro"]), 2, -1) + random.normal(0, 0.5, rows)
    return pd.DataFrame({"Balance": random.uniform(0, 100, rows), "<b>Plan": plan, "Offer": offer, "Margin": margin})


def best(row):
    return "<i>coupon" if row["<b>Plan"] in ("gold", "pro") else "none"


def gains_of(text, segment):
    figures = re.search(rf"{segment} +\d+ +([-+].*?\)) +([-+].*?\))", text).groups()
    return [list(map(float, re.findall(r"[-+][\d.]+", each))) for each in figures]


def test_the_report_from_a_log_tells_who_gets_what_and_what_it_gains():
    result = tfq.evaluate(best, data=customers(), columns=COLUMNS, report="report.html")
    page = Page("report.html")
    assert "Better than the logged decisions" in page.text
    assert "Better than the best single action, <i>coupon" in page.text
    assert "episode" not in page.text.lower()
    assert not {tag for tag, _ in page.tags} & {"b", "script", "link", "a"}
    assert "<i>coupon" not in page.source
    shares = [attributes["title"] for _, attributes in page.tags if "title" in attributes]
    assert shares[:4] == ["none: 100%", "<i>coupon: 100%", "none: 100%", "<i>coupon: 100%"]
    for segment, truths in {"basic": [0.5, 1], "gold": [1, 0], "lite": [0.5, 1], "pro": [1, 0]}.items():
        for (_, low, high), truth in zip(gains_of(page.text, segment), truths, strict=True):
            assert truth - 0.3 < low < truth < high < truth + 0.3
    assert re.search(r"if <b>Plan is (gold or pro|basic or lite):", page.text)
    assert "agrees with the policy in 100% of 480 decisions" in page.text
    assert f"It earns {result.estimate:.4g} for each decision, with" in page.text


def test_a_segment_in_which_the_log_never_agrees_gets_no_figure():
    table = customers(800)
    table.loc[:39, ["<b>Plan", "Offer"]] = "new", "<i>coupon"
    tfq.evaluate(best, data=table, columns=COLUMNS, report="report.html")
    assert re.search(r"new +40 +too few to tell", Page("report.html").text)


def test_without_probabilities_the_report_shows_the_actions_and_claims_no_gain():
    columns = {key: value for key, value in COLUMNS.items() if key != "probability"}
    tfq.evaluate(best, data=customers(200), columns=columns, against=lambda _: "none", report="report.html")
    text = Page("report.html").text
    assert text.count("This log cannot tell it from") == 3
    assert "cannot tell the gain by segment" in text
    assert "cannot tell what it earns" in text
    assert "agrees with the policy in 100%" in text


def test_the_report_speaks_of_dates_missing_values_and_several_action_columns():
    random = np.random.default_rng(1)
    table = customers(600).assign(Channel=random.choice(["app", "post"], 600))
    table["Signup"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(20, size=600), "D")
    table.loc[::3, "Balance"] = table.loc[::4, "<b>Plan"] = None
    columns = COLUMNS | {"action": {"Offer": "category", "Channel": "category"}, "probability": "uniform"}
    columns["observation"] = COLUMNS["observation"] | {"Signup": "date"}

    def rule(row):
        channel = "app" if str(row["Signup"]) < "2025-01-08" else "post"
        return {"Offer": "none" if pd.isna(row["Balance"]) else "<i>coupon", "Channel": channel}

    tfq.evaluate(rule, data=table, columns=columns, report="report.html")
    text = Page("report.html").text
    for words in ("if Signup < 2025-01-08:", "if Balance is known:", "Channel = app", "missing 200", "missing 150"):
        assert words in text
    assert re.search(r"before 2025-01-0\d .* 2025-01-1\d or later", text)


def test_a_recorded_log_takes_names():
    tfq.record("random", Masked("info"), out="log.parquet", episodes=40)
    names = ["--data=log.parquet", "--report=report.html", "--input-names=Kind,Stock,Backlog"]
    assert cli("evaluate", "toys:highest_legal", *names).exit_code == 0
    assert re.search(r"decisions in 40 episodes.*Stock +Decisions", Page("report.html").text)
    with pytest.raises(tfq.UsageError, match="--input-names needs 3 different names"):
        tfq.evaluate(highest_legal, data="log.parquet", report="report.html", input_names="a,b")


def test_a_figure_within_some_episodes_is_their_own_weighted_mean():
    weights = ImportanceWeights(np.array([2.0, 0, 2, 0, 2, 0, 2, 0]), np.zeros(8, int), 1)
    figure = weights.importance_sampling(np.array([1.0, 9, 3, 9, 10, 9, 20, 9]))
    first, second = (figure.within(np.arange(8) // 4 == half) for half in (0, 1))
    assert (first.estimate, second.estimate, first.worth) == (2, 15, 2)
