import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from click.testing import CliRunner

from tfq.cli.main import main
from tfq.envs.factory import EnvRecipe
from tfq.envs.vector.sync import vectorise
from tfq.runs.archive import read_archive
from tfq.runs.resolve import resolve
from tfq.spaces.rollout import Rollout

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
CHILD_ENV = os.environ | {"PYTHONPATH": os.pathsep.join([str(SUPPORT), str(SUPPORT / "children")])}
TFQ = [sys.executable, "-m", "tfq"]

ALGOS = ["dqn", "a2c", "ppo", "sac", "td3"]
CONTINUOUS = ("sac", "td3")
_REPLAY = {"learning_starts": 16, "batch_size": 16, "train_freq": 8, "gradient_steps": 2, "buffer_size": 5000}
_SMALL = {"a2c": {"n_envs": 2}, "ppo": {"n_envs": 2, "n_steps": 16, "batch_size": 16, "n_epochs": 2}}
_SMALL["es"] = {"n_envs": 2, "pairs": 2}


def small(algo, **changes):
    """Settings for a run that takes a moment. Compiling takes longer than such a run, so a test has to ask for XLA."""
    return {
        "net_arch": [16],
        "steps": 64,
        "eval_freq": 0,
        "xla": False,
        **_SMALL.get(algo, _REPLAY if algo in ALGOS else {}),
        **changes,
    }


def on_defaults(algo, **changes):
    """A small run made as users make a long one: with XLA, overlap and evaluation, which comes three times."""
    settings = small(algo, **changes)
    return settings | {"xla": True, "eval_freq": settings["steps"] // 3, "eval_episodes": 2} | changes


def without_export(training):
    """Takes what `tfq.start` returns to its last checkpoint, which saves half of a small run's time."""
    with training:
        for _ in training:
            pass


def make_loop(algo, env, **changes):
    from tfq.training.loop import Loop
    from tfq.training.sources import LocalSource

    settings = resolve({"algo": algo, "env": "unnamed", **small(algo, **changes)})
    # Most tests of a loop look at a block's results in the round that began it.
    settings = settings if "overlap" in changes else settings.model_copy(update={"overlap": False})
    recipe = EnvRecipe(env, settings.env_kwargs, frame_stack=settings.frame_stack, lists=settings.list_options)
    envs = vectorise(recipe, settings.n_envs, settings.vec_env)
    return Loop(settings, envs.spec, lambda loop: LocalSource(settings, loop.acting, envs))


def run_loop(loop, steps):
    rounds = []
    for each in loop:
        rounds.append(each)
        if loop.step >= steps and each.rollout:
            return rounds
    raise AssertionError


def rollout(observation, reward, real=None, terminated=None):
    """From lists: one environment's if they are flat, and time-major otherwise."""
    reward = np.array(reward, np.float32).reshape(len(reward), -1)
    observation = np.array(observation)
    observation = observation[:, None] if observation.ndim == 1 else observation
    real = np.ones(reward.shape, bool) if real is None else np.array(real, bool).reshape(reward.shape)
    never = np.zeros_like(real)
    terminated = never if terminated is None else np.array(terminated, bool).reshape(reward.shape)
    return Rollout({"observation": observation}, np.zeros(reward.shape, int), reward, terminated, never, real)


def cli(*arguments):
    """In this process, which saves the wait for TensorFlow."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def command(*arguments, **options):
    return subprocess.run([*TFQ, *map(str, arguments)], capture_output=True, text=True, env=CHILD_ENV, **options)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def set_flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def last_state(run):
    return read_archive(max((Path(run) / "checkpoints").glob("*.zip")))


def last_weights(run):
    return np.concatenate(list(last_state(run)["last"]["weights"].values()), axis=None)


def episodes_of(run):
    return [line.split(",")[:2] for line in (Path(run) / "monitor.csv").read_text().splitlines()[2:]]


def events_of(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(Path(run) / "tensorboard"), {"scalars": 0}, purge_orphaned_data=False).Reload()


def scalars_of(run):
    events = events_of(run)
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def assert_ends_as(run, ending):
    """`ending` is what an earlier release made of the same run, with the weights as one vector."""
    np.testing.assert_allclose(np.array(episodes_of(run), float), np.array(ending["episodes"], float), rtol=1e-4)
    np.testing.assert_allclose(last_weights(run), ending["weights"], atol=1e-4)


def assert_same_run(one, other):
    states = [last_state(run) for run in (one, other)]
    for part in ("loop", "last", "selection"):
        np.testing.assert_equal(states[0][part], states[1][part], err_msg=part)
    assert episodes_of(one) == episodes_of(other)
    for tag, points in scalars_of(one).items():
        steps = [step for step, _ in points]
        assert steps == sorted(set(steps)), tag
