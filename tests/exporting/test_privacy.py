"""An export holds no text of an argument, and no real row."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import cli, last_state, small
from hypothesis import given
from hypothesis import strategies as st
from toys import Counter, Shifted, box

import tfq
from tfq.exporting.anonymising import widened_range
from tfq.policies.export_folder import FORMATS
from tfq.policies.metadata import FILE
from tfq.policies.secrets import withheld_phrase
from tfq.policies.sources import open_model
from tfq.runs.environments import played_on

FIRST_ACCOUNT = 7_391_046_528_113
ARGUMENTS = {"days": 4, "token": "SECRET-a", "login": [{"pin": ("SECRET-b",)}], "limits": {"SECRET-c": 3}}
WRAPPER = f"{__name__}:Audited"


class Bank(Counter):
    """Each observation is another account's number."""

    def __init__(self, days, token, login, limits):
        assert token.startswith("SECRET") and login and limits
        super().__init__(days)
        self.observation_space = box(0, 2**60, (1,), np.int64)

    def observe(self):
        return np.array([FIRST_ACCOUNT + 1_000_003 * self.t**2])


class Audited(Shifted):
    def __init__(self, env, by, key):
        super().__init__(env, by)


gym.register("Bank-v0", Bank)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = small("dqn", steps=32, eval_freq=16, eval_episodes=1, normalize=True)
    return tfq.train(
        "dqn",
        "Bank-v0",
        env_kwargs=ARGUMENTS,
        eval_env_kwargs={"days": 5, "token": "SECRET-d" + "'\"" * 200},
        wrappers=[{WRAPPER: {"by": 1, "key": "SECRET-e"}}],
        out=tmp_path_factory.mktemp("SECRET-f") / "run",
        **settings,
    )


def bytes_of(version):
    return b"".join(path.read_bytes() for path in version.rglob("*") if path.is_file())


@pytest.mark.parametrize("format", FORMATS)
def test_no_file_and_no_client_gets_an_arguments_text_or_the_first_row(run, format):
    version = tfq.export(run, "base", format=format)
    described = open_model(version).run("describe", {"ignored": np.zeros(1)})["description"][0]
    content = bytes_of(version) + described
    assert b"SECRET" not in content
    assert np.int64(FIRST_ACCOUNT).tobytes() not in content
    assert str(FIRST_ACCOUNT).encode() not in content
    told = json.loads(described)
    assert told["env_kwargs"] == {"days": 4} | dict.fromkeys(["token", "login", "limits"], "<withheld>")
    assert told["wrappers"] == [{WRAPPER: {"by": 1, "key": "<withheld>"}}]
    assert told["scores"]["selection_env"] == "Bank-v0 with days=5, token=<withheld> ..."
    with tfq.load(version) as policy:
        values = policy.inspect([FIRST_ACCOUNT + 1_000_003])["q_values"]
    live = run.keras_model()(np.array([[FIRST_ACCOUNT + 1_000_003]]))["q_values"][0]
    np.testing.assert_allclose(values, live, rtol=1e-4)


@pytest.mark.parametrize("place", ["", "export", "export/1"])
def test_evaluation_finds_the_values_in_the_run(run, place):
    with tfq.load(run.path / place) as policy:
        assert tfq.evaluate(policy, episodes=1, wrappers=[]).env_kwargs == ARGUMENTS


def test_away_from_its_run_evaluation_asks_for_them_by_name(run):
    shutil.copytree(run.export_dir, "base")
    with pytest.raises(tfq.UsageError, match=r"needs login, limits, .* --env-kwarg login=VALUE --env-kwarg limits="):
        tfq.evaluate("base", wrappers=[], env_kwargs={"token": "SECRET"})
    texts = {name: value for name, value in ARGUMENTS.items() if name != "days"}
    assert tfq.evaluate("base", wrappers=[], env_kwargs=texts, episodes=1).returns == [4]


def test_a_gate_plays_a_published_rival_with_the_runs_values(run):
    shutil.copytree(run.export_dir, "base")
    result = cli("export", run.path, "--to=base", "--beat=base", "--episodes=10")
    assert "Its difference from base is 0" in result.stderr


@given(st.text(), st.integers(0, 300))
def test_a_phrase_loses_every_text_wherever_it_was_cut_short(text, numbers):
    phrase = played_on("Shop", {"sizes": [*[1] * numbers, text + "SECRET"], "token": text + "SECRET"})
    assert "SECRET" not in withheld_phrase(phrase)


@pytest.mark.parametrize("format", FORMATS)
def test_no_cell_of_a_table_ships(customers, format):
    table, run = customers
    version = tfq.export(run, "base", format=format)
    content = bytes_of(version)
    assert b"SECRET" not in content
    for cell in np.float32(table["Balance"]):
        assert cell.tobytes() not in content
        assert repr(float(cell)).encode() not in content
    (example,) = json.loads((version / "assets.extra/example_request.json").read_text())["instances"]
    seen = json.loads((version / FILE).read_text())["ranges"]["Balance"]
    assert seen["low"][0] < example["Balance"] < seen["high"][0]
    assert example["Balance"] not in last_state(run.path)["observations"]["Balance"]
    with tfq.load(version) as policy:
        assert policy.act(example) in ("none", "year")


@pytest.fixture(scope="module")
def customers(tmp_path_factory):
    random = np.random.default_rng(1)
    columns = {"Balance": random.normal(3000, 500, 40), "Plan": ["basic", "pro"] * 20, "Margin": random.random(40)}
    table = pd.DataFrame(columns | {"Offer": random.choice(["none", "year"], 40)})
    folder = Path(tmp_path_factory.mktemp("SECRET"))
    table.to_csv(folder / "SECRET.csv", index=False)
    roles = {"observation": {"Balance": "number", "Plan": "category"}, "action": {"Offer": "category"}}
    roles["reward"] = "Margin"
    return table, tfq.train("bc", data=folder / "SECRET.csv", columns=roles, out=folder / "run", **small("bc", steps=4))


def test_a_range_ends_on_round_numbers():
    widened = widened_range(np.float32([12.34, -0.04567, 5]), np.float32([1987.65, 0.01234, 5]))
    assert widened == {"low": [10, -0.0457, 5], "high": [1990, 0.0124, 5]}


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, max_size=2).map(sorted))
def test_a_range_holds_what_was_seen_and_little_more(ends):
    (low,), (high,) = widened_range(*np.float32(ends)[:, None]).values()
    slack = 0.0101 * (ends[1] - ends[0])
    assert ends[0] - slack <= low <= ends[0]
    assert ends[1] <= high <= ends[1] + slack
    assert np.isfinite(np.float32([low, high])).all()
