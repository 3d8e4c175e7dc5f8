"""The manual's commands and examples. `make docs` checks its links, and that its generated pages are current."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from helpers import ROOT, cli
from served import serving

from tfq.algorithms.registry import built_in
from tfq.cli.main import main

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def commands_of(page):
    """Returns the arguments of each line that begins with `tfq` in a block of code."""
    code = "".join(text for language, text in blocks_of(page) if not language)
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^tfq ([^>\n]*)", code)]


def blocks_of(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / page).read_text())


def python_of(page):
    return [text for language, text in blocks_of(page) if language == "python"]


def output_of(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_command_in_the_manual_parses_and_names_real_settings():
    keys = {key for each in built_in().values() for key in each.Settings.model_fields} | {"q_lambda"}
    # That page gives the forms of commands, and no examples.
    lines = [line for page in PAGES if page.name != "commands.md" for line in commands_of(page)]
    assert len(lines) > 50
    for name, *arguments in lines:
        given = main.commands[name].make_context(name, list(arguments)).params
        assert {each.partition("=")[0] for each in given.get("changes", ())} <= keys, arguments


def test_the_pages_link_to_files_that_exist():
    for page in PAGES:
        links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page.name


def test_the_code_names_pages_that_exist():
    files = [
        *ROOT.glob("tfq/**/*.py"),
        *ROOT.glob("tools/*.py"),
        *ROOT.glob("export/*.*"),
        *ROOT.glob("export/*/*.cpp"),
    ]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.slow
def test_the_tutorial_runs():
    page = "docs/tutorial.md"
    check, train, evaluate, export, serve = commands_of(page)
    assert "ppo" in output_of(*check)
    output_of(*train)
    assert json.loads(output_of(*evaluate, "--json"))["mean_return"] >= 475
    scope = {}
    exec(python_of(page)[0], scope)
    assert scope["total"] == 500
    assert output_of(*export) == "models/pole/1\n"
    body, reply = re.search(r"-d '(.*)'\n(.*)", (ROOT / page).read_text()).groups()
    with serving(Path(serve[1]).absolute()) as server:
        assert requests.post(f"{server.rest}:predict", data=body).text == reply


@pytest.mark.slow
def test_the_guide_to_constrained_rl_runs(monkeypatch, tmp_path):
    page = "docs/guides/constrained-rl.md"
    Path("adverts.py").write_text(python_of(page)[0])
    monkeypatch.syspath_prepend(tmp_path)
    train, evaluate = commands_of(page)
    output_of(*train)
    score = json.loads(output_of(*evaluate, "--json"))
    assert score["mean_cost"] < 5.5
    # Five adverts to visitors at random would earn 2.5.
    assert score["mean_return"] > 3.3


@pytest.mark.slow
def test_the_guide_to_off_policy_evaluation_runs():
    record, train, estimate, report, export = commands_of("docs/guides/off-policy-evaluation.md")
    output_of(*record)
    output_of(*train)
    found = json.loads(output_of(*estimate, "--json"))
    assert found["trusted"], found
    assert found["difference_ci95"][0] > 0
    output_of(*report)
    assert "Where the gain comes from" in Path("report.html").read_text()
    assert output_of(*export) == "models/offers/1\n"


@pytest.mark.slow
def test_the_guide_to_batched_environments_runs(monkeypatch, tmp_path):
    page = "docs/guides/batched-environments.md"
    Path("shops.py").write_text(python_of(page)[0])
    Path("shop.py").write_text(python_of("docs/guides/custom-environment.md")[0])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "shop", raising=False)
    check, train, in_a_batch, alone, _ = commands_of(page)
    assert "in a batch of 128 copies" in output_of(*check)
    output_of(*train)
    batched, single = (json.loads(output_of(*command, "--json")) for command in (in_a_batch, alone))
    del sys.modules["shop"]
    assert batched["mean_return"] > 1.7 * batched["against"]["mean_return"]
    assert single["mean_return"] == pytest.approx(batched["mean_return"], rel=0.01)


@pytest.mark.slow
def test_the_guide_from_a_simulator_to_c_runs():
    page = "docs/guides/sim-to-real.md"
    files = [text for language, text in blocks_of(page) if language]
    for name, text in zip(["reactor.yaml", "scenarios.yaml", "limits.yaml", "main.c"], files, strict=True):
        Path(name).write_text(text)
    train, check, export, on_the_plant = commands_of(page)
    assert "Against reactor:pi" in output_of(*train)
    assert len(json.loads(output_of(*check, "--json"))["scenarios"]) == 4
    assert output_of(*export) == "models/reactor/1\n"
    result = json.loads(output_of(*on_the_plant, "--json"))
    # A policy from the ideal simulator alone trips in every episode. `tools/plant.py` measures the gain over PI.
    assert result["terminated"] <= 0.05
    subprocess.run(["cc", "-std=c99", "-Imodels/reactor/1", "main.c", "models/reactor/1/policy.c", "-lm"], check=True)
    assert subprocess.check_output("./a.out", text=True) == "coolant 290, fell back 1\n"
