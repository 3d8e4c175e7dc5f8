"""Each command as a function."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import asdict
from pathlib import Path

import pytest
from helpers import CHILD_ENV, TESTS, cli, episodes_of, small, wait_for
from toys import Counter, Faulty

import tfq
from tfq.cli.main import main
from tfq.policies.policy import policy_behind
from tfq.runs.folder import RunFolder

SETTINGS = small("a2c", steps=40)


@pytest.fixture
def group():
    return Path(shutil.copytree(TESTS / "stored/format_1_experiments/group", "group"))


def script(text):
    """With no `__main__` guard."""
    Path("script.py").write_text(f"import tfq, toys\nopen('starts', 'a').write('.')\nsettings = {SETTINGS}\n{text}")
    return subprocess.Popen(
        [sys.executable, "script.py"], env=CHILD_ENV, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_every_command_has_a_function():
    assert main.commands.keys() - set(tfq.__all__) == {"config"}


def test_check_returns_what_the_command_prints(capsys):
    sound = tfq.check(Counter, env_kwargs={"length": 7}, wrappers=["toys:Shifted"])
    faulty = tfq.check(Faulty, env_kwargs={"fault": "nan"})
    assert capsys.readouterr().out == ""
    assert (sound.ok, bool(sound), faulty.ok, bool(faulty)) == (True, True, False, False)
    assert sound.facts["random return"].startswith("77,")
    assert repr(sound).endswith("\nReady to train.")
    assert repr(faulty).splitlines()[-1] == cli("check", "toys:Faulty", "--env-kwarg=fault=nan").stdout.splitlines()[-1]


def test_results_take_runs_and_paths_and_print_nothing(group, capsys):
    run = RunFolder(group / "seed_1").run()
    compared = tfq.compare(group, run, "random", episodes=3)
    assert compared == tfq.compare(["group", "group/seed_1", "random"], episodes=3)
    assert compared.groups[0].scores[1] == compared.groups[1].mean == tfq.evaluate(run, episodes=3).mean_return
    assert [tfq.export(each, "base") for each in (run, "group/seed_0")] == [Path("base/1"), Path("base/2")]
    with pytest.raises(tfq.RunError, match="over 2 fresh episodes"):
        tfq.export(run, Path("base"), min_return=1e9, episodes=2)
    assert tfq.plot(group, run)._repr_png_().startswith(b"\x89PNG")
    assert "<!-- mine -->" in tfq.plot(run, out="a.svg", labels="mine").path.read_text()
    assert capsys.readouterr() == ("", "")

    flags = ["compare", "group", "group/seed_1", "random", "--episodes=3"]
    assert cli(*flags).stdout == f"{compared!r}\n"
    assert json.loads(cli(*flags, "--json").stdout) | {"baseline": None} == json.loads(json.dumps(asdict(compared)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tfq.compare([]), "at least one"),
        (lambda: tfq.compare("group", episodes=0), "episodes must be a whole number from 1"),
        (lambda: tfq.compare(None), "a path or a run"),
        (lambda: tfq.plot("group", x="step"), "steps or time"),
        (lambda: tfq.plot("group", smoothing=2), "from 0 to 1"),
        (lambda: tfq.export("group/seed_0", "new", checkpoint="first"), "best or last"),
        (lambda: tfq.export("group/seed_0", "new", episodes=100), "only serve --min-return"),
        (lambda: tfq.serve("group/seed_0", rest_port=70_000), "to 65,535"),
        (lambda: tfq.tune("a2c", Counter, trials=0, out="new"), "trials must"),
        (lambda: tfq.tune("a2c", Counter, trials=1, out="new", space={"gamma": [0.5]}), "YAML file"),
        (lambda: tfq.train("a2c", Counter, out="new", seeds=5), r"range\(5\)"),
        (lambda: tfq.train("a2c", Counter, out="new", seeds=[]), "empty"),
        (lambda: tfq.train("a2c", Counter, out="new", seeds=[0, -1]), "not -1"),
        (lambda: tfq.train("a2c", Counter, out="new", seeds=range(10**12)), "the limit"),
        (lambda: tfq.train("a2c", Counter, out="new", seeds=[0], seed=1), "Keep one"),
        (lambda: tfq.train("a2c", Counter, out="new", seeds=[0], jobs=0), "jobs must"),
        (lambda: tfq.train("a2c", Counter, out="new", jobs=2), "this is one run"),
        (lambda: tfq.train("a2c", lambda lock=threading.Lock(): Counter(), out="new", seeds=[0]), "cannot be sent"),  # noqa: B008
        (lambda: tfq.resume("group", env=Counter), "takes no --env"),
        (lambda: tfq.resume("group", transforms=[abs]), "started with 0 transforms"),
    ],
)
def test_a_bad_call_is_refused_before_anything_is_made(group, call, words):
    with pytest.raises(tfq.UsageError, match=words):
        call()
    assert not Path("new").exists()


@pytest.mark.slow
def test_a_script_without_a_guard_trains_resumes_and_tunes_on_its_own_functions():
    Path("space.yaml").write_text("gamma: [0.5]")
    process = script("""
def pays():
    return toys.Pays(7.0)

def noted(rollout):
    open("noted", "w").close()
    return rollout

first = tfq.train("a2c", pays, seeds=range(3, 5), jobs=1, out="seeds", transforms=[noted], progress=False, **settings)
longer = tfq.resume(first, steps=80, env=pays, transforms=[noted], jobs=1, progress=False)
assert [first.runs[4].steps < 80, longer.runs[4].steps >= 80] == [True, True]
assert tfq.resume("seeds", transforms=[noted]) == longer

settings |= {"eval_freq": 20, "eval_episodes": 1}
found = tfq.tune("a2c", pays, trials=1, finalists=1, final_seeds=1, jobs=1, space="space.yaml", out="study", **settings)
assert (found.finalists[0].changes, found.finalists[0].scores) == ({"gamma": 0.5}, [21])
assert "gamma: 0.5" in found.config.read_text() and "gamma=0.5" in repr(found)
""")
    printed, errors = process.communicate(timeout=400)
    assert (process.returncode, printed, "steps/s" in errors) == (0, "", False), errors
    assert (Path("starts").read_text(), Path("noted").exists()) == (".", True)
    assert {float(reward) for seed in (3, 4) for reward, _ in episodes_of(f"seeds/seed_{seed}")} == {21}


@pytest.mark.slow
def test_sigterm_saves_a_group_and_raises():
    process = script("""
try:
    tfq.train("a2c", "toys:Counter", seeds=[0], out="seeds", **settings | {"steps": 10**9})
except tfq.Interrupted as stop:
    print(stop.exit_code, stop)
""")
    monitor = Path("seeds/seed_0/monitor.csv")
    try:
        wait_for(lambda: monitor.exists() and monitor.read_text().count("\n") > 20)
    finally:
        process.terminate()
    assert process.communicate(timeout=60)[0] == "143 Stopped. Continue with: tfq resume seeds\n"
    assert RunFolder(Path("seeds/seed_0")).status()["status"] == "stopped"


@pytest.mark.slow
def test_serve_blocks_until_a_signal_and_refuses_a_running_event_loop(group):
    with script("""
try:
    tfq.serve("group/seed_0", rest_port=0, grpc_port=0, on_ready=lambda text: print(text.split()[1], flush=True))
except tfq.Interrupted:
    print("back", __file__[-9:])
""") as process:
        try:
            assert (
                policy_behind(tfq.load(process.stdout.readline().strip())).description
                == policy_behind(tfq.load("group/seed_0")).description
            )
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.communicate(timeout=60)[0], Path("starts").read_text()) == ("back script.py\n", ".")

    async def cell():
        tfq.serve("group/seed_0", rest_port=0, grpc_port=0)

    with pytest.raises(tfq.UsageError, match="from a notebook"):
        asyncio.run(cell())
