import json
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from helpers import CHILD_ENV, ROOT, TFQ, cli, command, episodes_of, events_of, last_state, scalars_of, set_flags, small
from matplotlib.image import imread
from tensorboard.plugins.hparams import metadata
from toys import Counter

import tfq

POLE = small("dqn", steps=600, eval_freq=200, eval_episodes=3, per_alpha=0.5)


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    """One run through the real command, in a folder whose name needs quoting."""
    out = tmp_path_factory.mktemp("runs") / "my [1] pole*"
    result = command("train", "--algo", "dqn", "--env", "CartPole-v1", "--out", out, *set_flags(POLE))
    assert result.returncode == 0, result.stderr
    return out, result


def test_the_screen_holds_progress_and_the_next_commands(pole):
    out, result = pole
    first, *progress = result.stderr.splitlines()
    assert first == f"Training dqn on CartPole-v1 in {out}"
    assert all(re.fullmatch(r"\d+/600 .*steps/s .* left", line) for line in progress)
    assert progress[-1].startswith("600/600  return ")
    assert f"tfq evaluate '{out}'" in result.stdout


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    arguments = [*TFQ, "train", "--algo=a2c", "--env=toys:Masked", *set_flags(small("a2c"))]
    with subprocess.Popen(
        arguments, stderr=theirs, stdout=subprocess.DEVNULL, env=CHILD_ENV | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError, match="Input/output"):
            while chunk := os.read(ours, 4096):
                screen += chunk
    assert process.returncode == 0
    assert "━" in screen.decode()
    assert "warning" not in screen.decode().lower()
    assert Path("runs/a2c_Masked_1/export/1/saved_model.pb").exists()


def test_the_run_folder(pole):
    out, _ = pole
    status = json.loads((out / "run.json").read_text())
    assert (status["format"], status["status"], status["steps"]) == (1, "finished", 600)
    assert "tensorflow" in status["versions"]
    header, columns, *rows = (out / "monitor.csv").read_text().splitlines()
    assert (json.loads(header[1:])["env_id"], columns, len(rows)) == ("CartPole-v1", "r,l,t", status["episodes"])
    assert imread(out / "curves.png").std() > 0.02


def test_tensorboard_reads_curves_and_settings(pole):
    out, _ = pole
    scalars = scalars_of(out)
    tags = "rollout/ep_len_mean rollout/exploration_rate eval/mean_ep_length time/fps train/learning_rate train/loss"
    assert {*tags.split(), "replay/beta", "replay/size"} <= scalars.keys()
    assert [step for step, _ in scalars["eval/mean_reward"]] == [200, 400, 600]
    assert scalars["replay/beta"][-1] == (600, 1)
    assert scalars["rollout/ep_rew_mean"][-1][1] == pytest.approx(np.mean([float(r) for r, _ in episodes_of(out)]))
    (content,) = events_of(out).PluginTagToContent("hparams").values()
    assert metadata.parse_session_start_info_plugin_data(content).hparams["per_alpha"].number_value == 0.5


def test_the_best_policy_is_the_one_exported(pole):
    out, _ = pole
    step, best = max(scalars_of(out)["eval/mean_reward"], key=lambda point: point[::-1])
    scores = json.loads((out / "export/1/assets.extra/tfq.json").read_text())["scores"]
    assert (scores["policy_steps"], scores["selection_mean_return"]) == (step, pytest.approx(best))


def test_the_same_seed_gives_the_same_run_in_another_process_with_evaluation_off(pole):
    out, _ = pole
    again = tfq.train(config=out / "config.yaml", eval_freq=0)
    np.testing.assert_equal(last_state(again.path)["loop"], last_state(out)["loop"])
    np.testing.assert_equal(last_state(again.path)["last"], last_state(out)["last"])
    other = tfq.train(config=out / "config.yaml", seed=1)
    assert other.path == Path("runs/dqn_CartPole-v1_2")
    assert episodes_of(other.path) != episodes_of(out)


def test_every_local_source_gives_the_same_json(pole):
    out, _ = pole
    results = [
        json.loads(cli("evaluate", source, "--episodes=4", "--json").stdout)
        for source in (out, out / "export", out / "export/1")
    ]
    assert results[0] == results[1] == results[2]
    assert " ".join(results[0]) == (
        "mean_return std_return ci95 mean_length terminated capped returns env env_kwargs info"
    )
    assert results[0]["ci95"][0] <= results[0]["mean_return"] <= results[0]["ci95"][1]


@pytest.mark.parametrize("name", ["-clip.mp4", "clip.gif"])
def test_video(pole, name, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert cli("evaluate", pole[0], "--episodes=1", "--max-steps=5", f"--video={name}").exit_code == 0
    frames = imageio_ffmpeg.read_frames(str(Path(name).resolve()))
    assert next(frames)["size"] == (600, 400)
    assert len(set(frames)) > 2


def test_render_opens_the_environment_in_human_mode(pole):
    modes = []
    tfq.evaluate(
        pole[0], lambda render_mode: modes.append(render_mode) or gym.make("CartPole-v1"), episodes=1, render=True
    )
    assert modes == ["human"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --algo dqn --env CartPol-v1", "Did you mean CartPole-v1"),
        ("train --algo dqn --env nowhere:Env-v0", "no module 'nowhere'"),
        ("train --algo dqn --env toys:Countr", "Did you mean Counter"),
        ("train --algo dqn --env toys:Faulty", "needs 'fault'"),
        ("train --algo dqn --env CartPole-v1 --env-kwarg colour=red", "does not take the argument 'colour'"),
        ("train --algo ddpg --env CartPole-v1", "Choose from dqn"),
        ("train --algo dqn", "Give --env"),
        ("train --algo dqn --env CartPole-v1 --set gamma", "KEY=VALUE"),
        ("train --algo dqn --env CartPole-v1 --set buffer_size=1e13", r"needs [\d,.]+ GB.*buffer_size=\d+ would fit"),
        ("train --algo dqn --env CartPole-v1 --set encoder=nature", "holds none"),
        ("train --algo dqn --env CartPole-v1 --set eval_env=Acrobot-v1", "The policy observes"),
        ("train --algo dqn --env Acrobot-v1 --set vec_env=native", "no native vector"),
        ("train --algo dqn --env CartPole-v1 --out RUN", "already holds a run"),
        ("train --algo dqn --env CartPole-v1 --set lr=0.1", "Did you mean learning_rate"),
        ("evaluate nowhere", "does not exist"),
        ("evaluate localhost:8501/v1/models/policy", "begins with http://"),
        ("evaluate RUN --stochastic", "no distribution"),
        ("evaluate RUN --env Acrobot-v1", "The policy observes"),
        ("resume .", "not a run folder"),
        ("resume RUN --steps 100", "already made 600"),
        ("export RUN --to base --episodes 3", "only serve --min-return"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(pole, arguments, message):
    result = cli(*[pole[0] if word == "RUN" else word for word in arguments.split()])
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert re.search(message, result.stderr)
    assert not list(Path().glob("runs/*"))


def test_a_missing_extra_names_the_command():
    program = "import sys; sys.modules['Box2D'] = None; from tfq.cli.main import main; main()"
    arguments = [sys.executable, "-c", program, "train", "--algo=dqn", "--env=LunarLander-v3"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        2,
        'Error: LunarLander-v3 needs the box2d extra. Install it with: pip install "tfq[box2d]"\n',
    )


def test_stopping_early():
    by_episodes = tfq.train("dqn", Counter, **small("dqn", steps=999, max_episodes=8))
    assert (by_episodes.stopped_by, by_episodes.episodes) == ("max_episodes", 8)
    by_training_mean = tfq.train("dqn", Counter, **small("dqn", steps=999, target_return=3, learning_starts=999))
    assert (by_training_mean.stopped_by, by_training_mean.steps) == ("target_return", 304)
    by_evaluation = tfq.train(
        "dqn", Counter, **small("dqn", steps=999, target_return=5, eval_freq=16, eval_env_kwargs={"length": 5})
    )
    assert (by_evaluation.stopped_by, by_evaluation.steps, by_evaluation.best_return) == ("target_return", 16, 5)
    with pytest.raises(tfq.UsageError, match="ended on its target_return"):
        tfq.resume(by_evaluation.path, steps=2000)


def test_reports_and_transforms_write_their_own_summaries():
    def doubled(rollout):
        return replace(rollout, reward=2 * rollout.reward, summaries={"mine/rows": len(rollout.real)})

    with tfq.start("a2c", Counter, transforms=[doubled], **small("a2c", steps=10_000)) as training:
        for report in training:
            training.log("mine/episodes", report.episodes)
            if report.step > 200:
                break
        run = training.finish()
    scalars = scalars_of(run.path)
    assert (run.stopped_by, scalars["mine/episodes"][-1]) == ("caller", (report.step, report.episodes))
    assert (scalars["mine/rows"][0][1], scalars["rollout/ep_rew_mean"][0][1]) == (8, 3)
    with pytest.raises(tfq.UsageError, match="1 transforms"):
        tfq.resume(run.path)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("Taxi-v4", 0, r"(?s)info\[.action_mask.\].*dqn, a2c, ppo.*steps/s.*random return +-\d"),
        ("Pendulum-v1", 0, "a2c, ppo, sac, td3"),
        ("toys:Counter --env-kwarg truncated=off", 0, "No time limit"),
        ("toys:Unseeded", 0, r"steps\nWarning: reset\(\) ignores its seed.*\nReady to train"),
        ("toys:Faulty --env-kwarg fault=old", 1, "old gym API"),
        ("toys:Faulty --env-kwarg fault=nan", 1, "step 2 of episode 2: 'observation' holds NaN"),
        ("mine:Outside", 0, r"Warning: .* element \[0\] was 2, outside 0 to 1"),
        ("mine:Rounded", 0, r"steps\nReady to train"),
        ("mine:ShortMask", 1, r"'action_mask' has shape \(1,\)"),
        ("mine:PlainMask", 0, "action_masks"),
        ("mine:Old", 1, "old gym API"),
        ("mine:Wordy", 1, "Text space"),
    ],
)
def test_check(arguments, code, message):
    Path("mine.py").write_text(
        "import gymnasium, toys\n"
        "def Outside():\n    env = toys.Counter()\n    env.observation_space = toys.box(0, 1)\n    return env\n"
        "def Rounded(): return gymnasium.wrappers.TransformObservation("
        "toys.Counter(), lambda seen: 0 * seen - 1.000001, toys.box(-1, 1))\n"
        "class ShortMask(toys.Counter):\n    def action_masks(self): return [1]\n"
        "class PlainMask(toys.Counter):\n    action_masks = [1, 0]\n"
        "class Old(toys.Counter):\n    def reset(self): return [0]\n"
        "def Wordy(): return toys.Spaces(gymnasium.spaces.Text(3))\n"
    )
    result = cli("check", *arguments.split())
    assert result.exit_code == code
    assert re.search(message, result.stdout)


@pytest.mark.slow
def test_the_guide_to_your_own_environment_runs():
    page = (ROOT / "docs/guides/custom-environment.md").read_text()
    environment, use = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]
    Path("shop.py").write_text(environment)
    results = [cli(*line.split()[1:]) for line in re.findall(r"(?m)^tfq (?:check|train|evaluate) .*", page)]
    assert [result.exit_code for result in results] == [0, 0, 0]
    random, trained = (float(re.search(r"return +(-?[\d.]+)", results[index].stdout)[1]) for index in (0, 2))
    assert trained > random + 5000
    played = subprocess.run([sys.executable, "-c", use], capture_output=True, text=True)
    assert played.stdout.startswith("order "), played.stderr


def test_training_and_evaluation_never_share_an_environment():
    env = Counter()
    with pytest.raises(tfq.UsageError, match="new environment on each call"):
        tfq.train("dqn", lambda: env, **small("dqn", eval_freq=32))
    assert tfq.train("dqn", lambda: env, **small("dqn")).steps == 64


def test_life_loss_without_lives_is_not_ignored():
    with pytest.raises(tfq.RunError, match="needs info"):
        tfq.train("dqn", Counter, **small("dqn", terminal_on_life_loss=True))


@pytest.mark.slow
def test_the_examples_of_mixed_actions_lists_and_teams_run(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    pages = "".join((ROOT / "docs/guides" / name).read_text() for name in ("complex-spaces.md", "multi-agent.md"))
    for line in re.findall(r"(?m)^tfq (.*)", pages):
        shorter = set_flags(small("ppo")) if line.startswith("train") else []
        result = cli(*re.sub(r"--steps \S+", "", line).split(), *shorter)
        assert result.exit_code == 0, result.output
