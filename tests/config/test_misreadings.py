import shlex
from pathlib import Path

import pytest
from helpers import cli

from tfq.cli.options import wrapper_entries
from tfq.config import yaml as yaml_text
from tfq.experiments.tuning.search_space import read_space
from tfq.runs.resolve import read_stored, resolve, to_yaml

BASE = {"algo": "dqn", "env": "CartPole-v1"}
CHANGED = {"01234": 1234, "1.10": 1.1, "NO": False, "On": True, "0x1F": 31, "0o17": 15, "1_000": 1000, "1e3": 1000.0}
CHANGED |= {"+49": 49, "NULL": None, "12e999": float("inf"), "0.12345678901234567891": 0.12345678901234568}
ORDINARY = "3 -3 0 0.5 .5 2.0 true False off no 1e-4 2.5e-05 0.00001 null None .inf v1.10 2024-01-02 '01234'"


def config(*flags):
    return cli("config", "--algo=dqn", "--env=CartPole-v1", *flags)


def from_file(text):
    Path("s.yaml").write_text(text)
    return resolve(BASE, "s.yaml")


@pytest.mark.parametrize(("text", "value"), CHANGED.items())
def test_the_reading_stays_and_the_offered_quotes_keep_the_text(text, value, caplog):
    assert yaml_text.parse_assignment(f"note={text}", "--env-kwarg") == ("note", value)
    (warning,) = caplog.messages
    assert warning.startswith(f"--env-kwarg note: {text} is read as ")
    flag, remedy = shlex.split(warning.partition("quote it: ")[2])
    assert yaml_text.parse_assignment(remedy, flag) == ("note", text)
    assert caplog.messages == [warning]


@pytest.mark.parametrize("text", [*ORDINARY.split(), "!!float 1e3"])
def test_ordinary_values_pass_in_silence(text, caplog):
    yaml_text.parse_assignment(f"note={text}", "--env-kwarg")
    from_file(f"steps: 1e3\ndouble: NO\nenv_kwargs:\n  note: {text}\n  unset:\n  long: two\n    lines\n")
    assert not caplog.messages


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--env-kwarg=zips=[3, 01234]", """--env-kwarg 'zips=[3, "01234"]'"""),
        ("--env-kwarg=by_zip={01234: 3}", """--env-kwarg 'by_zip={"01234": 3}'"""),
        ("--set=env_kwargs={a: &zip 01234, b: *zip}", """--set 'env_kwargs={a: &zip "01234", b: *zip}'"""),
        ("--set=eval_env_kwargs={a: 01234}", """--set 'eval_env_kwargs={a: "01234"}'"""),
        ("--set=wrappers=[{m:W: {a: 01234}}]", """--set 'wrappers=[{m:W: {a: "01234"}}]'"""),
    ],
)
def test_every_flag_warns_once(flag, remedy):
    result = config(flag, "--set=steps=1e3")
    (line,) = result.stderr.splitlines()
    assert line.endswith(f"01234 is read as the number 1234. To keep the text, quote it: {remedy}")
    assert result.exit_code == 0


def test_a_wrappers_arguments_warn(caplog):
    assert wrapper_entries(["{m:W: {land: NO}}"]) == [{"m:W": {"land": False}}]
    assert caplog.messages[0].endswith("""switch false. To keep the text, quote it: --wrapper '{m:W: {land: "NO"}}'""")


def test_files_name_the_line_and_a_stored_one_never_warns(caplog):
    settings = from_file("algo: dqn\nenv: CartPole-v1\nenv_kwargs:\n  version: 1.10\n  city: New\xa0York\n")
    assert caplog.messages == [
        's.yaml, line 4: 1.10 is read as the number 1.1. To keep the text, quote it: "1.10"',
        "s.yaml, line 5: 'New\\xa0York' is read as 'New York'. To keep the text, quote it: \"New\xa0York\"",
    ]
    caplog.clear()
    assert read_stored(Path("s.yaml")).env_kwargs == settings.env_kwargs
    assert not caplog.messages
    Path("space.yaml").write_text("batch_size: [1e3]\nenv_kwargs: [{land: NO}]")
    read_space(Path("space.yaml"), settings, ())
    assert caplog.messages[0].startswith("space.yaml, line 2: NO is read as the switch false")


def test_a_long_list_does_not_flood(caplog):
    from_file(f"env_kwargs: {{zips: [{'007, ' * 100}]}}")
    assert len(caplog.messages) == 6
    assert caplog.messages[-1].endswith("the same goes for 95 more.")


def test_what_tfq_writes_never_warns(caplog):
    numbers = [digits * 10.0**power for digits in (1, -1.5, 1 / 3) for power in range(-320, 308, 7)]
    values = {"a": [*numbers, 0.0, -0.0, 1e3, 1e16, float("-inf"), 10**30, -7, False, None, *CHANGED]}
    assert from_file(to_yaml(resolve(BASE | {"env_kwargs": values}))).env_kwargs == values
    assert not caplog.messages
