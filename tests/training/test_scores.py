"""A score belongs to the environment that it was played on, and says which that was."""

import json
import shlex
from pathlib import Path

import pytest
from helpers import cli, last_state, set_flags, small
from quirks import Arms

import tfq
from tfq.cli import options
from tfq.training.launch import reopen

QUICK = {"steps": 256, "eval_freq": 64, "eval_episodes": 1, "learning_rate": 0.02}


def told(version):
    return json.loads(Path(version, "assets.extra/tfq.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_run_that_moves_to_another_environment_keeps_no_stale_policy_or_name(algo):
    extra = {"ent_coef": 0.3} if algo == "ppo" else {}
    assert tfq.train(algo, Arms, out="run", **small(algo, **QUICK, **extra)).best_return == 10
    assert "Give more with --steps" in cli("resume", "run", "--env=quirks:other_arms").stderr
    result = cli("resume", "run", "--env=quirks:other_arms", "--steps=1500")
    assert "trained on quirks:Arms up to step 256, and goes on with quirks:other_arms" in result.stderr
    assert "evaluation return 5 on quirks:other_arms" in result.stdout
    assert "env: quirks:other_arms\n" in Path("run/config.yaml").read_text()
    assert json.loads(Path("run/run.json").read_text())["earlier_envs"] == [{"env": "quirks:Arms", "until_step": 256}]
    assert (told("run/export/2")["env"], tfq.evaluate("run").mean_return) == ("quirks:other_arms", 5)
    assert "of quirks:other_arms is 5" in cli("export", "run", "--to=base", "--min-return=5").stderr


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_move_leaves_the_old_held_out_environment_and_tells_modules_apart():
    for module, pays in {"last_year": (10, 0), "this_year": (0, 5)}.items():
        Path(f"{module}.py").write_text(
            f"import gymnasium\ngymnasium.register('Arms-v0', 'quirks:Arms', kwargs={{'pays': {pays}}})"
        )
    tfq.train("dqn", "last_year:Arms-v0", out="run", eval_env="quirks:Arms", **small("dqn", **QUICK))
    result = cli("resume", "run", "--env=this_year:Arms-v0", "--steps=1500")
    assert "eval_env, quirks:Arms, was chosen for last_year:Arms-v0, so it is dropped" in result.stderr
    assert (told("run/export/2")["env"], tfq.evaluate("run").mean_return) == ("this_year:Arms-v0", 5)


def test_a_move_survives_a_kill_before_its_first_checkpoint_and_a_refused_one_changes_nothing():
    tfq.train("dqn", Arms, out="run", **small("dqn", **QUICK))
    before = Path("run/config.yaml").read_text()
    assert "spaces have changed" in cli("resume", "run", "--env=CartPole-v1", "--steps=300").stderr
    assert Path("run/config.yaml").read_text() == before
    reopen("run", 300, "quirks:other_arms")._close("running")
    assert cli("export", "run", "--to=base").exit_code == 0
    assert told("base/1")["env"] == "quirks:Arms"
    assert tfq.resume("run").best_return < 10
    assert set(last_state("run")["loop"]["memory"]["buffer"]["columns"]["reward"][0]) <= {0, 5}


def test_an_environment_that_changes_under_its_name_keeps_no_stale_policy(caplog):
    tfq.train("dqn", lambda: Arms(), out="run", **small("dqn", **QUICK, buffer_size=100))
    run = tfq.resume("run", steps=1500, env=lambda: Arms((0, 5)))
    assert "scored 10 and now scores 0" in caplog.text
    assert (run.best_return, tfq.load("run").act([1.0])) == (5, 1)


def test_every_score_names_its_environment_and_the_hint_plays_the_held_out_one():
    flags = ["--env-kwarg=length=2", "--set=eval_env_kwargs={length: 5}", "--wrapper=toys:Shifted"]
    trained = cli("train", "--algo=dqn", "--env=toys:Counter", "--out=run", *flags, *set_flags(small("dqn", **QUICK)))
    assert "evaluation return 55 on toys:Counter with length=5" in trained.stdout
    (hint,) = (shlex.split(line)[1:] for line in trained.stdout.splitlines() if "tfq evaluate" in line)
    assert "toys:Counter with length=5\nepisodes      100\nmean return   55 " in cli(*hint).stdout
    assert "toys:Counter with length=2\n" in cli("evaluate", "run").stdout
    assert json.loads(cli("evaluate", "run", "--json").stdout)["env_kwargs"] == {"length": 2}
    assert "toys:Counter with length=5 is 55" in cli("export", "run", "--to=base", "--min-return=0").stderr
    assert told("base/1")["scores"]["selection_env"] == "toys:Counter with length=5"
    compared = cli("compare", "run", "--episodes=1", "--wrapper={toys:Shifted: {by: 1}}").stdout
    assert (compared.splitlines()[0], compared.splitlines()[3].split()[2]) == (
        "Played on toys:Counter with length=2",
        "4",
    )


@pytest.mark.parametrize(
    "value",
    ["2024-01", "off", "None", "007", "a b's", "", "温度", 1e-7, float("inf"), None, (1, [True, "no"]), {1: "x: y"}],
)
def test_a_hint_gives_back_the_same_argument(value):
    _, typed = shlex.split(options.env_flags(None, {"key": value}))
    assert repr(options.assignments([typed], "--env-kwarg")) == repr({"key": value})
