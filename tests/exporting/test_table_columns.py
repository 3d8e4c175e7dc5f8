"""Missing values, dates, open and large categories and several action columns, from training to a server's log."""

import datetime
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from helpers import small
from served import embedded_only, serving
from warehouse import MONDAY, ROW, columns_with, customers

import tfq
from tfq.datasets.read import read_dataset
from tfq.policies.sources import open_model

ACTION = {"Price": [5, 50], "Offer": "category", "Gift": "category"}
ODD = ROW | {"Balance": None, "Plan": "gold", "Region": 30, "New": None, "Store": 10**12, "Signup": None}
WIDE = 30


@pytest.fixture(scope="module", params=[0, pytest.param(WIDE, marks=pytest.mark.slow)])
def more_columns(request):
    return request.param


@pytest.fixture(scope="module")
def run(tmp_path_factory, more_columns):
    data, columns = customers(more_columns=more_columns), columns_with(more_columns, action=ACTION)
    return tfq.train("bc", data=data, columns=columns, out=tmp_path_factory.mktemp("table") / "run", **small("bc"))


@pytest.fixture
def rest(more_columns):
    return {f"x{index}": 0.5 for index in range(more_columns)}


@pytest.mark.parametrize("format", ["onnx", "litert", "c"])
def test_every_format_acts_and_refuses_alike(run, rest, more_columns, format):
    saved, portable = tfq.load(run), tfq.load(tfq.export(run, "base", format=format))
    rows = customers(seed=1, more_columns=more_columns, plans=("plus", "gold", None, "NULL"))
    wanted, given = saved.act_batch(rows), portable.act_batch(rows)
    np.testing.assert_allclose(given.pop("Price"), wanted.pop("Price"), rtol=1e-5)
    np.testing.assert_equal(given, wanted)
    assert set(wanted["Offer"]) <= {"call", "mail", "none"}
    for policy in (saved, portable):
        assert policy.act(ODD | rest) == pytest.approx(saved.act(ODD | rest))
        assert list(map(type, policy.act(ODD | rest).values())) == [float, str, int]
        for change, fault in (
            ({"Age": None}, "Age holds NaN or infinity, in row 1"),
            ({"Balance": np.inf}, "Balance holds NaN or infinity, in row 1"),
            ({"Signup": 20240101}, "Signup must be a date, as days since 1970-01-01, in row 1"),
            ({"Signup": "soon"}, "in row 1, 'Signup' cannot be read as a date"),
            ({"Tier": "c"}, "in row 1, 'Tier' holds 'c'"),
            ({"Store": None}, "in row 1, 'Store' holds a missing value"),
            ({"Store": "7"}, "in row 1, 'Store' holds '7'"),
        ):
            with pytest.raises(tfq.UsageError, match=fault):
                policy.act_batch([ROW | rest, ROW | rest | change])


def test_a_value_has_many_spellings(run, rest):
    policy = tfq.load(run)
    evening = datetime.datetime(2023, 12, 31, 19, tzinfo=datetime.timezone(datetime.timedelta(hours=-5)))
    for name, spellings in {
        "Signup": [
            MONDAY,
            "2024-01-01",
            "2024-01-01 00:00:00 UTC",
            pd.Timestamp(MONDAY),
            np.datetime64(MONDAY),
            evening,
        ],
        "Balance": [None, np.nan, pd.NA, "NULL"],
        "Plan": [None, np.nan, pd.NA, "", "NA"],
    }.items():
        prices = {policy.act(ROW | rest | {name: each})["Price"] for each in spellings}
        assert len(prices) == 1
        assert prices != {policy.act(ROW | rest | {name: {"Plan": "basic"}.get(name, 19_800)})["Price"]}


def test_the_graph_itself_takes_new_and_missing_values(run, rest):
    plain = ROW | rest | {"Signup": 19_723}
    odd = plain | {"Plan": "gold", "Region": 30, "New": np.nan, "Store": 10**12, "Balance": np.nan, "Signup": np.nan}
    with closing(open_model(run.export_dir / "1")) as model:
        prices = model.run("serving_default", {name: [plain[name], odd[name]] for name in plain})["action.Price"]
        assert prices == pytest.approx([tfq.load(run).act(each | rest)["Price"] for each in (ROW, ODD)])
        with pytest.raises(tfq.UsageError, match=r"^Tier holds a missing value, which is none of .*, in row 2$"):
            model.run("serving_default", {name: [each] * 3 for name, each in plain.items()} | {"Tier": ["a", "b", ""]})


def test_a_client_logs_what_it_was_given(run, rest):
    with tfq.load(run, log="log") as policy:
        for row in (ROW, ODD):
            policy.act(row | rest, epsilon=0.5)
            policy.outcome(1, True)
    assert_logged(read_dataset("log", None, None))


def assert_logged(log):
    leaves = {leaf.name: leaf for leaf in log.spec.observations.leaves}
    for name in ("Plan", "Region", "New", "Store"):
        assert [leaves[name].categories[code] for code in log.observation[name]] == [ROW[name], ODD[name]]
    np.testing.assert_equal([log.observation["Balance"], log.observation["Signup"]], [[50, np.nan], [19_723, np.nan]])


@pytest.mark.slow
@embedded_only
@pytest.mark.parametrize("more_columns", [0], indirect=True)
def test_a_server_takes_null_and_dates_and_names_a_bad_row(run, rest):
    rows = [ROW | rest | {"Signup": "2024-01-01"}, ODD | rest]
    with serving(run.export_dir, "--decision-log=log") as server:

        def post(instances):
            body = json.dumps({"instances": instances})
            return requests.post(f"{server.rest}:predict", body, headers={"x-request-id": "a"}).json()

        for change, fault in (
            ({"Age": None}, "Age holds NaN or infinity, in row 2"),
            ({"Age": "old"}, "Age holds a value that is not of the expected type, float32, in row 2."),
            (
                {"Signup": "soon"},
                "Signup holds a value that is not of the expected type, a date such as 2025-01-31, in",
            ),
            ({"Tier": "c"}, "Tier holds c, which is none of its categories, in row 2"),
            ({"Store": 2**70}, "Store holds a number outside the range of int64, in row 2."),
        ):
            assert post([*rows, rows[0] | change])["error"].startswith(fault)
        assert post([*rows, {"Age": 3}])["error"].endswith(", in row 2.")
        for row, reply in zip(rows, post(rows)["predictions"], strict=True):
            assert {name.removeprefix("action."): each for name, each in reply.items()} == pytest.approx(
                tfq.load(run).act(row)
            )
        Path("outcomes.csv").write_text("id,reward\na/0,1\na/1,0\n")
        assert_logged(read_dataset("log", None, None, "outcomes.csv"))
        for address in (server.rest, server.grpc):
            with tfq.load(address) as remote:
                assert remote.act(ODD | rest) == pytest.approx(tfq.load(run).act(ODD | rest))


def test_a_rule_and_a_policy_are_judged_on_such_a_table(run, more_columns):
    seen = []

    def rule(row):
        seen.append(row)
        return {"Price": 20, "Offer": "mail", "Gift": 5}

    data, columns = customers(seed=1, more_columns=more_columns), columns_with(more_columns, action=ACTION)
    estimate = tfq.evaluate(run, data=data, columns=columns, against=rule)
    assert abs(estimate.estimate) < 1
    for name in ("Balance", "Plan", "Region", "New", "Signup"):
        assert [row[name] for row in seen] == [None if pd.isna(each) else each for each in data[name]]
