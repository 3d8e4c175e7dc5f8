"""What was stored is read in the present formats, whatever keys and defaults a later release has."""

import json
from pathlib import Path

import pytest
from helpers import TESTS

from tfq import RunError, UsageError
from tfq.algorithms.registry import built_in
from tfq.experiments.tuning.record import continued, require_same_search
from tfq.runs.archive import read_archive
from tfq.runs.migrations import checkpoints
from tfq.runs.migrations.settings import FORMAT, migrate
from tfq.runs.resolve import changed, read_stored, resolve, to_yaml

STORED = TESTS / "stored"
IQL = STORED / "690fe1b/finished/config.yaml"
OF_IQL_ALONE = {"expectile", "temperature"}


def keys_in(path):
    return {line.partition(":")[0] for line in path.read_text().splitlines() if line[0].isalpha()} - {"format"}


def first_keys(algo):
    """The keys of the first release that had the algorithm. `bc` and `cql` came with `iql`."""
    if algo == "bc":
        return keys_in(IQL) - OF_IQL_ALONE - {"tau", "n_steps", "return_weighting"}
    if algo == "cql":
        return keys_in(IQL) - OF_IQL_ALONE | {"conservatism", "n_critics"}
    return keys_in(IQL if algo == "iql" else STORED / "format_1" / algo / "config.yaml")


@pytest.mark.parametrize("algo", ["dqn", "a2c", "ppo", "sac", "td3", "bc", "iql", "cql"])
def test_every_key_has_a_value_for_the_oldest_runs(algo):
    kind = built_in()[algo].Settings
    migrated = migrate(dict.fromkeys(first_keys(algo)), 1, kind)
    assert migrated.keys() == kind.model_fields.keys(), "Say in tfq/runs/migrations/settings.py what older runs had"


@pytest.mark.parametrize("path", sorted(STORED.glob("**/config.yaml")), ids=lambda path: str(path.relative_to(STORED)))
def test_no_default_reaches_a_stored_run_and_the_present_format_keeps_it(path):
    settings = read_stored(path)
    assert settings.model_fields_set == type(settings).model_fields.keys()
    Path("config.yaml").write_text(text := to_yaml(settings))
    assert text.startswith(f"format: {FORMAT}\n")
    assert read_stored(Path("config.yaml")) == settings


@pytest.mark.parametrize("path", sorted(STORED.glob("**/step_*.zip")), ids=lambda path: str(path.relative_to(STORED)))
def test_a_checkpoint_is_read_in_the_present_format_also_in_part(path):
    state = read_archive(path)
    assert state["format"] == checkpoints.FORMAT
    assert state["loop"].keys() >= {"ranges", "learned_from", "learned_rows"}
    for holder in (state["last"], *state["loop"].get("orders", ())):
        assert all(moments.keys() >= {"origin", "epsilon"} for moments in holder["normalizer"].values())
    part = read_archive(path, ["selection/history"])
    assert part["selection"] == {"history": state["selection"]["history"]}


def test_keys_that_an_algorithm_took_for_its_own_stay_its_own():
    settings = read_stored(STORED / "690fe1b/stopped/redeclared/config.yaml")
    assert settings.left_to_algo == ["cost_limit", "overlap"]
    assert settings.cost_limit == 1
    assert not settings.enforced_budget
    assert not settings.is_overlapping


def test_a_file_written_by_hand_gets_the_present_defaults():
    Path("own.yaml").write_text("format: 1\nalgo: sac\nenv: Other-v0\n")
    assert resolve({}, "own.yaml") == resolve({"algo": "sac", "env": "Other-v0"})


def study_of(**values):
    Path("study").mkdir()
    require_same_search(Path("study"), resolve({"algo": "dqn", "env": "Other-v0", **values}), {})
    return Path("study")


def test_a_study_keeps_the_values_that_were_defaults_when_it_began(caplog):
    began = {"gamma": 0.9, "v_max": 100.0, "net_arch": [7], "loss": "mse", "distributional": "categorical"}
    folder = study_of(**began)
    settings = continued(folder, resolve({"algo": "dqn", "env": "Other-v0"}), {"algo", "env"})
    assert {key: getattr(settings, key) for key in began} == began
    assert "gamma=0.9" in caplog.messages[-1]
    require_same_search(folder, settings, {})
    assert changed(settings, {"noisy": True}).exploration_final_eps == 0


@pytest.mark.parametrize(("key", "value", "given"), [("gamma", 0.5, {"gamma"}), ("env_kwargs", {"size": 2}, set())])
def test_a_study_refuses_another_value_from_the_user(key, value, given):
    folder = study_of(env_kwargs={"size": float("inf")})
    settings = resolve({"algo": "dqn", "env": "Other-v0", "env_kwargs": {"size": float("inf")}})
    assert continued(folder, settings, given) == settings
    with pytest.raises(UsageError, match=f"with another {key}"):
        continued(folder, changed(settings, {key: value}), given)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 99}, "Upgrade tfq"), ({"settings_format": 99}, "Upgrade tfq"), ({"settings": 3}, "is damaged")],
)
def test_a_study_that_cannot_be_read_says_why(change, message):
    record = study_of() / "study.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(RunError, match=message):
        continued(record.parent, resolve({"algo": "dqn", "env": "Other-v0"}), ())
