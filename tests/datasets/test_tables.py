import gzip
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import cli
from tables import COLUMNS, HEADER, as_csv, changed, log_of, orders, saved, with_cell

import tfq
from tfq.config.columns import columns_of
from tfq.datasets.read import read_dataset
from tfq.utils.errors import UnfitData

ROWS = orders()
CLEAN = as_csv(ROWS)


def frame():
    return pd.DataFrame(ROWS, columns=HEADER)


def numbers(rows, write):
    for column in ("Balance", "Margin", "Chance"):
        rows = changed(rows, column, write)
    return rows


def dated(form):
    return as_csv(changed(ROWS, "Date", lambda day: day.strftime(form)))


def test_a_table_is_understood():
    log = log_of(saved(CLEAN))
    balance, plan = log.spec.observations.leaves
    assert (balance.served_dtype, plan.categories, plan.served_dtype) == ("float32", ("basic", "plus", "prö"), "string")
    assert log.spec.actions.categories == ("month", "none", "year")
    assert log.starts.tolist() == list(range(0, 61, 5))
    np.testing.assert_allclose(log.observation["Balance"], [row[2] for row in ROWS])
    np.testing.assert_allclose(log.reward, [row[5] for row in ROWS], rtol=1e-6)
    assert [log.spec.actions.categories[choice] for choice in log.choice[:, 0]] == [row[4] for row in ROWS]
    assert log.terminated.tolist() == [row[6] for row in ROWS]
    assert log.real.all()
    assert log.remarks == []


FORMS = {
    "shuffled": as_csv(random.Random(0).sample(ROWS, len(ROWS))),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "pipes and CR": as_csv(ROWS, delimiter="|", lineterminator="\r"),
    "all quoted, with a mark": "\ufeff" + as_csv(ROWS, quoting=1, lineterminator="\r\n"),
    "UTF-16": as_csv(ROWS, delimiter="\t").encode("utf-16"),
    "decimal commas": as_csv(numbers(ROWS, lambda x: str(x).replace(".", ",")), delimiter=";"),
    "grouped": as_csv(numbers(ROWS, lambda x: f"{x:,.2f}")),
    "with points": as_csv(numbers(ROWS, lambda x: f"{x:_.2f}".replace(".", ",").replace("_", ".")), delimiter=";"),
    "money": as_csv(changed(ROWS, "Margin", lambda x: f"${x}" if x >= 0 else f"(${-x})")),
    "a minus at the end": as_csv(changed(ROWS, "Margin", lambda x: x if x >= 0 else f"{-x}-")),
    "percent": as_csv(changed(ROWS, "Chance", lambda _: "25%")),
    "title and blank lines": 'Orders, "2025\n\n' + CLEAN.replace("\nC3", "\n   \n,,,,,,,\n\nC3") + ",,,,,,,\n \n",
    "sep line": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "spaces": CLEAN.replace(",", " , "),
    "header's case": as_csv(ROWS, [name.upper() for name in HEADER]),
    "closing separators": CLEAN.replace("0.25\n", "0.25,\n"),
    "a note in a code page": as_csv([[*row, "X"] for row in ROWS], [*HEADER, "Note"]).encode().replace(b"X", b"\xe9"),
    "a note of two lines": as_csv([[*row, "one,\ntwo"] for row in ROWS], [*HEADER, "Note"]),
    "yes and no": as_csv(changed(ROWS, "Churned", lambda flag: "Yes" if flag else "no")),
    "1 and nothing": as_csv(changed(ROWS, "Churned", lambda flag: "1.0" if flag else "")),
    **{form: dated(form) for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d-%b-%Y", "%B %d, %Y", "%Y%m%d")},
    **{form: dated(form) for form in ("%Y/%m/%d", "%Y-%m-%dT%H:%M:%S.5Z", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M+01:00")},
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_same_log(form):
    log = log_of(saved(FORMS[form], "other.csv"))
    assert log.fingerprint == log_of(saved(CLEAN)).fingerprint
    assert (log.probability == 0.25).all()


def test_every_format_and_frame_gives_the_same_log():
    Path("months [1]/sub").mkdir(parents=True)
    frame().iloc[:23].to_parquet("months [1]/a.parquet")
    saved(as_csv(ROWS[23:40], delimiter=";"), "months [1]/b.csv")
    lines = "\n".join(json.dumps(dict(zip(HEADER, row, strict=True)), default=str) for row in ROWS[40:])
    saved(gzip.compress(f"{lines}\n\n".encode()), "months [1]/sub/c.jsonl.gz")
    saved("", "months [1]/_SUCCESS")
    typed = frame().astype({"Plan": "category", "Date": "datetime64[ns]", "Churned": "int8"})
    others = ["months [1]", saved(gzip.compress(CLEAN.encode()), "o.csv.gz"), frame(), typed, pl.from_pandas(typed)]
    assert {log_of(each).fingerprint for each in others} == {log_of(saved(CLEAN)).fingerprint}
    saved("x", "months [1]/d.xlsx")
    assert "were not read, such as months [1]/d.xlsx" in log_of("months [1]").remarks[0]
    assert log_of(saved(with_cell(ROWS, 9, Margin=3))).fingerprint != log_of(frame()).fingerprint


FAULTS = [
    (with_cell(ROWS, 7, Balance="12..5"), "row 7, column 'Balance': '12..5' is not a finite number"),
    (with_cell(ROWS, 7, Balance="1e60"), "row 7, column 'Balance': .* does not fit float32"),
    (with_cell(ROWS, 7, Balance="12,5"), "row 7, column 'Balance': '12,5'"),
    ("Title\n\n" + as_csv(with_cell(ROWS, 7, Margin="?")).replace("\nC0", "\n\nC0"), "row 14, column 'Margin'"),
    (with_cell(ROWS, 7, Margin=""), "row 7, column 'Margin': it is empty, though the row has an action"),
    (with_cell(ROWS, 7, Offer=""), "row 7, column 'Offer': it is empty, though the row has a reward"),
    (with_cell(ROWS, 8, Offer="", Margin=""), "row 8, column 'Offer': .* only an episode's last row"),
    (with_cell(ROWS, 8, Plan="Plus"), "row 8, column 'Plan': 'Plus' differs from an earlier 'plus' only in letter"),
    (with_cell(ROWS, 7, Customer=""), "row 7, column 'Customer': it is empty"),
    (with_cell(ROWS, 8, Customer="NULL"), "row 8, column 'Customer': 'NULL' stands for a missing value"),
    *((with_cell(ROWS, 8, Offer=gap), "row 8, column 'Offer': .* missing value") for gap in ("NULL", "NA", "\\N")),
    (with_cell(ROWS, 7, Date="soon"), "row 7, column 'Date': 'soon' is not like the others"),
    (with_cell(ROWS, 7, Churned="maybe"), "row 7, column 'Churned': 'maybe' must be 1 or 0"),
    (with_cell(ROWS, 8, Churned=True)[::-1], "row 55, column 'Churned': the episode ends here, yet it has later rows"),
    (with_cell(ROWS, 7, Chance=25), "row 7, column 'Chance': it must be above 0, and at most 1"),
    (CLEAN.replace("C2,", "C2,x,", 1), "row 12: it has 9 cells, and the header has 8"),
    (CLEAN.replace("C2,", '"C2,', 1), "row 12: a quote opens here"),
    (as_csv([[*row, "n"] for row in ROWS], [*HEADER, "Note"]).replace(",n\n", ',"n\n', 1), "row 2: a quote opens here"),
    (CLEAN.encode("cp1252"), "row 12, column 'Plan': .* is not UTF-8"),
    (CLEAN + "Total,,9,,,9,,\n", "row 62, column '(Plan|Date)': it is empty"),
    (CLEAN.replace("Balance", "Balanse"), "has no column 'Balance'. Did you mean Balanse?"),
    (CLEAN.replace("Chance", "Margin"), "has 2 columns that are named 'Margin'"),
    (as_csv([]), "has no rows"),
    ("", "has no header"),
]  # fmt: skip


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named_by_file_row_and_column(content, message):
    with pytest.raises(UnfitData, match=f"^orders.csv,? {message}"):
        log_of(saved(content))


def test_faults_in_other_formats():
    lines = [json.dumps(dict(zip(HEADER, row, strict=True)), default=str) for row in ROWS]
    for broken, cause in ((lines[4][:-9], "it is not sound JSON"), (lines[4].replace("0.25", '"x"'), ".*Chance")):
        with pytest.raises(UnfitData, match=f"o.jsonl, row 6: {cause}"):
            log_of(saved("\n".join(["", *lines[:4], broken, *lines[5:]]), "o.jsonl"))
    with pytest.raises(UnfitData, match="the frame, row 5, column 'Balance': 'lots'"):
        log_of(pd.DataFrame(with_cell(ROWS, 7, Balance="lots"), columns=HEADER))
    for name, message in (
        ("o.parquet", "Cannot read o.parquet"),
        ("o.csv.gz", "Cannot read"),
        ("o.xlsx", "Save it as"),
    ):
        with pytest.raises(UnfitData, match=message):
            log_of(saved(CLEAN, name))
    with pytest.raises(UnfitData, match="nothing does not exist"):
        log_of("nothing")


def test_what_a_file_leaves_open_is_asked_and_can_be_told():
    thousands = saved(numbers(ROWS, lambda _: "1,250"))
    with pytest.raises(UnfitData, match=r"row 2, .* could part thousands or decimals"):
        log_of(thousands, probability=None)
    assert [log_of(thousands, probability=None, read={"decimal": mark}).reward[0] for mark in ".,"] == [1250, 1.25]

    days = saved(with_cell(with_cell(ROWS[3:5], 2, Date="01/02/2025"), 3, Date="02/01/2025", Churned=False))
    with pytest.raises(UnfitData, match="could be %d/%m/%Y or %m/%d/%Y"):
        log_of(days)
    first = [log_of(days, read={"dates": form}).reward[0] for form in ("%m/%d/%Y", "%d/%m/%Y")]
    np.testing.assert_allclose(first, [ROWS[3][5], ROWS[4][5]], rtol=1e-6)

    clean, cased = log_of(saved(CLEAN)).fingerprint, saved(with_cell(ROWS, 8, Plan="Plus"), "cased.csv")
    assert log_of(cased, read={"letter_case": "ignore"}).fingerprint == clean
    assert "Plus" in log_of(cased, read={"letter_case": "keep"}).spec.observations.leaves[1].categories
    assert log_of(saved(CLEAN.encode("cp1252")), read={"encoding": "cp1252"}).fingerprint == clean
    assert log_of(saved(f"{','.join(HEADER)}\nunits\n{CLEAN}"), read={"skip": 2}).fingerprint == clean


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["10", "9", "9.0"], (9, 10)),
        (["9.99", "19.5", "5"], (5.0, 9.99, 19.5)),
        (["TRUE", "false", "True"], (False, True)),
        (["007", "7", "10"], ("007", "10", "7")),
        (["1.1", "1.10", "2"], ("1.1", "1.10", "2")),
        (["None", "no", "nil"], ("None", "nil", "no")),
        (["0E-9", "10.000000000", "2.000000000"], (0, 2, 10)),
        (["0E-9", "1.0E-8", "19.990000000"], (0.0, 1e-8, 19.99)),
        (["1790000000000000001", "1790000000000000002", "5"], (5, 1790000000000000001, 1790000000000000002)),
        (["1790000000000000001", "0.5", "5"], ("0.5", "1790000000000000001", "5")),
        (["18446744073709551615", "1", "1.0"], ("1", "18446744073709551615")),
        (["0.10000000000000001", "9.990000000000000213e+00", "5"], (0.1, 5.0, 9.99)),
        (["2E5", "3E5", "1"], ("1", "2E5", "3E5")),
    ],
)
def test_categories_keep_their_type_and_meaning(cells, categories):
    rows = [[*row[:4], cells[index % 3], *row[5:]] for index, row in enumerate(ROWS)]
    found = log_of(saved(rows)).spec.actions.categories
    assert (found, type(found[0])) == (categories, type(categories[0]))


def test_how_episodes_end():
    cut_off = log_of(saved(CLEAN), terminated=None)
    assert (cut_off.real.sum(), cut_off.terminated.any()) == (48, False)
    assert cut_off.reward.sum() == pytest.approx(sum(row[5] for row in ROWS), rel=1e-5)
    single = log_of("orders.csv", episode=None, order=None, terminated=None)
    assert (single.episodes, single.terminated.all()) == (60, True)
    with pytest.raises(UnfitData, match="Name the column of episodes"):
        log_of(saved(ROWS[::-1], "back.csv"), episode=None)
    finals = log_of(saved([[*row[:4], "", "", row[6], ""] if row[6] else row for row in ROWS]))
    assert finals.terminated[:5].tolist() == [False, False, False, True, False]
    assert finals.real[:5].tolist() == [True] * 4 + [False]


def test_no_row_is_dropped_unsaid():
    lone = ["C99", "2025-01-01", 1, "plus", "", "", "", ""]
    log = log_of(saved([*ROWS, ROWS[1], with_cell(ROWS, 4, Margin=77)[2], lone]))
    assert len(log.reward) == 61
    assert [remark.split(",")[0] for remark in log.remarks] == [
        "1 duplicate steps share their episode and their place in it with another row",
        "1 duplicate steps repeat another row exactly",
        "1 episodes have no action and are left out",
    ]
    assert [remark.split("row ")[-1][:2] for remark in log.remarks] == ["63", "62", "64"]


def test_a_mask_follows_its_names_or_else_the_sorted_categories():
    rows = [[*row, row[4] == "none", 1, row[4] == "year"] for row in ROWS]
    named = saved(as_csv(rows, [*HEADER, "may none", "may month", "may year"]))
    mask = log_of(named, mask=["may none", "may month", "may year"]).observation["action_mask"]
    assert mask.tolist() == [[1, row[4] == "none", row[4] == "year"] for row in ROWS]
    plain = saved(as_csv(rows, [*HEADER, "a", "b", "c"]))
    assert (log_of(plain, mask=["b", "a", "c"]).observation["action_mask"] == mask).all()
    with pytest.raises(UnfitData, match="column 'Offer': the mask of this row forbids"):
        log_of(plain, mask=["a", "b", "c"])
    with pytest.raises(UnfitData, match="mask names 2 columns"):
        log_of(plain, mask=["a", "b"])


def test_a_number_as_the_action_keeps_its_bounds():
    prices = {"action": {"Balance": [0, 2000]}, "observation": {"Plan": "category"}}
    np.testing.assert_allclose(
        log_of(saved(CLEAN), **prices).choice[:, 0], [row[2] / 1000 - 1 for row in ROWS], atol=1e-6
    )
    with pytest.raises(UnfitData, match="row 5, column 'Balance': 2001 is outside"):
        log_of(saved(with_cell(ROWS, 5, Balance=2001)), **prices)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": "Margin"}, "rewards is no key here. Did you mean reward?"),
        ({"observation": ["Plan"]}, "observation must give each column with its kind"),
        ({"observation": {"Plan": "text"}}, "observation.Plan must be 'number', 'category' or 'date'"),
        ({"unknown": ["Balance"]}, "unknown names Balance, which is no observed category"),
        ({"cost": 3}, "cost must give actions with their costs"),
        ({"probability": 33}, "probability must be at most 1"),
        ({"action": {"Price": "number"}}, "action.Price must be category, or the bounds"),
        ({"action": {"Price": [1, 2]}, "cost": {"year": 1}}, "cost needs .* in one column"),
        ({"action": {"Plan": "category"}}, "cannot be observed before it is chosen"),
        ({"read": {"encoding": "rot13"}}, "read.encoding must be the name of an encoding"),
        ({"read": {"zone": "Berlin"}}, "read.zone must be the name of a time zone"),
        ({"read": {"separator": ";;"}}, "read.separator must be one character"),
        ({"observation": {}}, "observation names no column, so give one"),
        ({"observation": {f"c{index}": "number" for index in range(2001)}}, "observation names over 2,000 columns"),
        ({"mask": "may none"}, "mask must be a list of columns"),
    ],
)
def test_a_wrong_columns_file_is_explained(changes, message):
    with pytest.raises(tfq.UsageError, match=f"^c.yaml: .*{message}"):
        columns_of(saved(json.dumps(COLUMNS | changes), "c.yaml"))


def test_training_says_what_the_columns_lack_in_one_sentence():
    with pytest.raises(tfq.UsageError) as refusal:
        tfq.train("iql", data=saved(CLEAN), columns={key: COLUMNS[key] for key in ("observation", "action")})
    assert (
        str(refusal.value) == "columns: reward is missing, so add a line such as `reward: Margin`. Only bc needs none."
    )


def test_check_shows_what_was_understood():
    result = cli("check", "--data", saved(orders(90)), "--columns", saved(json.dumps(COLUMNS), "c.yaml"))
    mean = np.sum([row[5] for row in orders(90)]) / 90
    for fact in (
        "90 terminated, 0 cut off",
        f"logged return  {mean:g}",
        "Plan: 3 categories",
        "'month' 1",
        "bc, iql, cql, fqi",
    ):
        assert fact in result.stdout
    assert (result.exit_code, "Warning" in result.stdout) == (0, False)
    broken = cli("check", "--data", saved(with_cell(ROWS, 7, Balance="x")), "--columns", "c.yaml")
    assert (broken.exit_code, "Problem: orders.csv, row 7" in broken.stdout) == (1, True)
    assert "--columns FILE" in cli("check", "--data", "orders.csv").stdout


MANY = orders(90)
SPOILED = {
    "only one action": changed(MANY, "Offer", lambda _: "none"),
    "too few to judge: 'nine' \\(1\\)": with_cell(MANY, 5, Offer="nine"),
    "'Balance' gives the reward away": [[*row[:2], 3 - row[5] / 7, *row[3:]] for row in MANY],
    "'Plan' gives the reward away": [[*row[:3], f"p{row[5] > 5}", row[4], 10 * (row[5] > 5), *row[6:]] for row in MANY],
    "Every reward is 0": changed(MANY, "Margin", lambda _: 0),
    "probability 1": changed(MANY, "Chance", lambda _: 1),
    "'Balance' never changes": changed(MANY, "Balance", lambda _: 5),
    "float32 rounds it": changed(MANY, "Balance", lambda balance: 1.7e9 + balance),
    "If it is a name, leave it out": [[*row[:3], row[0], *row[4:]] for row in MANY],
    "rewards are not learned from": changed([row for row in MANY if row[1].month == 11], "Churned", lambda _: False),
    "duplicate steps": [*MANY, MANY[0]],
}


@pytest.mark.parametrize("warning", SPOILED)
def test_check_warns_of_what_spoils_learning(warning):
    findings = tfq.check(data=pd.DataFrame(SPOILED[warning], columns=HEADER), columns=COLUMNS)
    # That column also depends on the action, so it was only known after the decision.
    assert findings.ok == (warning != "'Plan' gives the reward away")
    assert pd.Series(findings.warnings).str.contains(warning).any(), findings


def test_limits(monkeypatch):
    monkeypatch.setattr("tfq.datasets.tables.table.MOST_ROWS", 59)
    with pytest.raises(UnfitData, match="over 59 rows"):
        log_of(saved(CLEAN))
    monkeypatch.setattr("tfq.datasets.tables.table.MOST_ROWS", 60)
    monkeypatch.setattr("tfq.datasets.tables.labels.MOST_CATEGORIES", 2)
    with pytest.raises(UnfitData, match="'Offer' has 3 different values"):
        log_of("orders.csv")
    monkeypatch.setattr("tfq.utils.machine.available_bytes", lambda: 100)
    with pytest.raises(tfq.UsageError, match="Reading on after row 60"):
        log_of("orders.csv")


def test_batches_do_not_show(monkeypatch):
    rows = random.Random(0).sample(orders(400), 2000)
    whole = log_of(saved(rows)).fingerprint
    monkeypatch.setattr("tfq.datasets.tables.csv.BATCH_BYTES", 4096)
    assert log_of("orders.csv").fingerprint == whole
    with pytest.raises(UnfitData, match="row 1,900, column 'Balance'"):
        log_of(saved(with_cell(rows, 1900, Balance="x")))


def test_yes_and_no_are_numbers_only_in_a_column_of_flags():
    with pytest.raises(UnfitData, match="row 7, column 'Margin': 'N' is not a finite number"):
        log_of(saved(with_cell(ROWS, 7, Margin="N")))
    flags = with_cell(changed(ROWS, "Balance", lambda _: "no"), 2, Balance=1)
    assert log_of(saved(flags)).observation["Balance"][:2].tolist() == [1, 0]
    with pytest.raises(UnfitData, match="row 7, column 'Churned': '2' must be 1 or 0"):
        log_of(saved(with_cell(ROWS, 7, Churned=2)))


NUMBERED = changed(ROWS, "Offer", len)
DOUBTFUL = [
    (with_cell(ROWS, 8, Plan="plus."), "row 8, column 'Plan': 'plus.' looks like an earlier 'plus'"),
    (with_cell(ROWS, 8, Plan="\uff50lus"), "row 8, column 'Plan': '\uff50lus' looks like an earlier 'plus'"),
    (with_cell(with_cell(ROWS, 2, Customer="A b"), 3, Customer="A\xa0b"), "row 3, column 'Customer': 'A\\xa0b' looks"),
]


@pytest.mark.parametrize(("rows", "remark"), DOUBTFUL, ids=range(len(DOUBTFUL)))
def test_a_label_that_may_be_a_slip_is_pointed_out(rows, remark):
    (found,) = log_of(saved(rows)).remarks
    assert remark in found


def test_a_label_that_is_meant_is_not_pointed_out():
    for rows in (with_cell(ROWS, 8, Plan="NA"), with_cell(ROWS, 8, Plan="Inc."), with_cell(NUMBERED, 8, Offer="none")):
        assert log_of(saved(rows)).remarks == []


def test_a_row_that_was_cut_off_does_not_terminate():
    log = log_of(saved(CLEAN), episode=None, order=None, terminated=None, truncated="Churned")
    assert (log.episodes, log.real.sum(), log.terminated.any()) == (12, 48, False)
    singles = saved([[index, *row[1:]] for index, row in enumerate(ROWS)])
    assert log_of(singles, terminated=None, truncated="Churned").terminated.tolist() == [not row[6] for row in ROWS]


def test_periods_and_intervals_of_a_frame_are_read_as_they_print():
    table = frame().assign(Date=pd.PeriodIndex(frame().Date, freq="D"), Plan=pd.cut(frame().Balance, [0, 1000, 2000]))
    log = log_of(table[::-1])
    assert log.spec.observations.leaves[1].categories == ("(0, 1000]", "(1000, 2000]")
    np.testing.assert_array_equal(log.reward, log_of(frame()).reward)


def test_json_lines_keep_a_nested_date_and_name_an_empty_file():
    lines = [dict(zip(HEADER, row, strict=True)) | {"c": {"since": "2025-01-01", "n": 3}} for row in ROWS]
    data = saved("\n".join(json.dumps(line, default=str) for line in lines), "o.jsonl")
    since, _ = log_of(data, observation={"c.since": "category", "c.n": "number"}).spec.observations.leaves
    assert since.categories == ("2025-01-01",)
    with pytest.raises(UnfitData, match=r"o\.jsonl has no rows"):
        log_of(saved("\n", "o.jsonl"))


def test_short_dates_are_read_in_their_order_or_the_reading_is_told():
    def rewards(*dates):
        log = log_of(saved([["C", day, 1, "basic", "none", index, False, 1] for index, day in enumerate(dates)]))
        return log.reward.tolist(), "".join(log.remarks)

    assert rewards("31122024", "1012025", "30122024") == ([2, 0, 1], "")
    assert rewards("20241231", "20250101", "20241230") == ([2, 0, 1], "")
    assert "read as %d/%m/%y, not with the year first" in rewards("24/12/30", "24/12/31", "25/01/01")[1]


def test_a_mask_column_that_is_named_after_another_action_than_its_place_says_is_refused():
    rows = saved(as_csv([[*row, 1, 1, 1] for row in ROWS], [*HEADER, "may year", "may month", "default"]))
    with pytest.raises(UnfitData, match="'may year' is named after 'year', but does not stand in its place"):
        log_of(rows, mask=["may year", "may month", "default"])
    assert log_of(rows, mask=["may month", "default", "may year"]).observation["action_mask"].all()


@pytest.mark.parametrize(
    ("offers", "names"),
    [
        (["down", "up"], ["canUp", "canDown"]),
        ([0, 1], ["m1", "m0"]),
        ([-1, 1], ["m 1", "m -1"]),
        (["email", "email_coupon"], ["can_email_coupon", "can_email"]),
        (["email", "email coupon"], ["canEmailCoupon", "canEmail"]),
    ],
)
def test_mask_columns_are_matched_by_the_words_in_their_names(offers, names):
    frame = pd.DataFrame({"x": [1, 2], "a": offers, "r": 0, names[0]: [0, 1], names[1]: [1, 1]})
    columns = {"observation": {"x": "number"}, "action": {"a": "category"}, "reward": "r", "mask": names}
    assert read_dataset(frame, columns, None).observation["action_mask"].tolist() == [[1, 0], [1, 1]]
    with pytest.raises(tfq.UsageError, match="reset_index"):
        read_dataset(frame.set_index("x"), columns, None)
