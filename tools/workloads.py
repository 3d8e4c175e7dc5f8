"""Times workloads with one library, and prints their steady steps per second as JSON lines. `benchmark.py` calls it.

It runs in the peers' virtual environment too, so it imports tfq only when asked to time it.
"""

import argparse
import contextlib
import gc
import importlib
import itertools
import json
import os
import sys
import tempfile
import time
from collections import Counter
from typing import Any

_DQN = {"batch_size": 64, "buffer_size": 100_000, "learning_starts": 500, "learning_rate": 5e-4}
_DQN |= {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1, "target_update_interval": 250}
_SAC = {"batch_size": 256, "buffer_size": 100_000, "learning_starts": 100, "learning_rate": 3e-4}
_SMALL_SAC = _SAC | {"batch_size": 100, "learning_rate": 1e-3}
_PIXELS = {"batch_size": 32, "buffer_size": 10_000, "learning_starts": 100, "train_freq": 4, "gradient_steps": 1}
# Every library steps the id's own vector class in this workload.
BATCHED = "ppo-batched"
PONG = "PongNoFrameskip-v4"
_STEADY = ("dqn", "LunarLander-v3", 1, 64, _DQN | {"train_freq": 4, "gradient_steps": 1})

# Algorithm, environment, number of environments, width of both hidden layers, and the settings that all share.
# A width of 0 is the Nature CNN.
WORKLOADS: dict[str, tuple[str, str, int, int, dict[str, Any]]] = {
    "dqn-steady": _STEADY,
    "dqn-burst": ("dqn", "LunarLander-v3", 1, 64, _DQN | {"train_freq": 64, "gradient_steps": 16}),
    "dqn-wide": ("dqn", "CartPole-v1", 1, 256, _DQN | {"train_freq": 256, "gradient_steps": 128}),
    "a2c": ("a2c", "CartPole-v1", 8, 64, {"n_steps": 5, "learning_rate": 7e-4, "gae_lambda": 1.0}),
    "ppo": ("ppo", "CartPole-v1", 8, 64, {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "learning_rate": 3e-4}),
    BATCHED: ("ppo", "CartPole-v1", 256, 64, {"n_steps": 32, "n_epochs": 4, "batch_size": 2048, "learning_rate": 3e-4}),
    "sac-steady": ("sac", "Pendulum-v1", 1, 256, _SAC | {"train_freq": 1, "gradient_steps": 1}),
    "sac-burst": ("sac", "Pendulum-v1", 1, 256, _SAC | {"train_freq": 16, "gradient_steps": 16}),
    "sac-small": ("sac", "Pendulum-v1", 1, 64, _SMALL_SAC | {"train_freq": 1, "gradient_steps": 1}),
    "sac-small-burst": ("sac", "Pendulum-v1", 1, 64, _SMALL_SAC | {"train_freq": 16, "gradient_steps": 16}),
    "dqn-pixels": ("dqn", PONG, 1, 0, _DQN | _PIXELS),
}
# What replay costs. These run on tfq alone, with the buffer full before the clock starts.
REPLAY_VARIANTS: dict[str, dict[str, Any]] = {
    "uniform-100k": {"buffer_size": 100_000},
    "prioritized-100k": {"buffer_size": 100_000, "per_alpha": 0.6},
    "uniform-1M": {"buffer_size": 1_000_000},
    "prioritized-1M": {"buffer_size": 1_000_000, "per_alpha": 0.6},
}
_WARM_UP_SECONDS = 1.0
_TFQ: dict[str, dict[str, Any]] = {
    "tfq": {},
    "tfq-bfloat16": {"precision": "bfloat16"},
    "tfq-serial": {"overlap": False},
}


class Stopwatch:
    """Starts a second after the first update, so that compiling is left out."""

    def __init__(self, learning_starts: int, seconds: float) -> None:
        self._learning_starts, self._seconds = learning_starts, seconds
        self._marks: list[tuple[float, int]] = []
        self.speed: float | None = None

    @property
    def is_running(self) -> bool:
        return len(self._marks) == 2

    def note(self, step: int, has_updated: bool) -> None:
        now = time.perf_counter()
        if not has_updated or step <= self._learning_starts:
            return
        if not self._marks:
            # Python scans all that the imports have made once, at some moment, and that takes up to half a second.
            gc.collect()
            self._marks.append((time.perf_counter(), step))
        elif len(self._marks) == 1 and now - self._marks[0][0] > _WARM_UP_SECONDS:
            self._marks.append((now, step))
        elif self.is_running and now - self._marks[1][0] > self._seconds and self.speed is None:
            self.speed = (step - self._marks[1][1]) / (now - self._marks[1][0])


def tfq_settings(name: str, threads: int) -> dict[str, Any]:
    """A workload without the things that tfq would add by default and the peers would not."""
    algo, env, n_envs, width, shared = WORKLOADS.get(name, _STEADY)
    settings = shared | {"algo": algo, "env": env, "n_envs": n_envs, "threads": threads, "steps": 10**9}
    settings |= {"net_arch": [width, width]} if width else {"encoder": "nature", "normalize_pixels": False}
    settings |= {"fit_to_task": False, "eval_freq": 0, "normalize": False, "layer_norm": False, "gamma": 0.99}
    if name == BATCHED:
        settings["vec_env"] = "native"
    if algo == "dqn":
        settings |= {"double": False, "dueling": False, "n_steps": 1, "per_alpha": 0}
    if algo == "sac":
        settings |= {"n_steps": 1, "policy_delay": 1, "tau": 0.005}
    if variant := REPLAY_VARIANTS.get(name):
        settings |= variant | {"learning_starts": variant["buffer_size"], "checkpoint_freq": 0}
    return settings


def time_tfq(name: str, threads: int, seconds: float, variant: dict[str, Any]) -> tuple[float | None, dict[str, float]]:
    """The speed, and the microseconds for each step that each part of the loop took."""
    import tfq

    settings: dict[str, Any] = tfq_settings(name, threads) | {"precision": "float32"} | variant
    if settings["precision"] == "bfloat16" and WORKLOADS[name][3] == 64:
        # No layer of such a network is wide enough to be rounded.
        return None, {}
    watch = Stopwatch(settings.get("learning_starts", 0), seconds)
    parts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder, tfq.start(out=folder, **settings) as training:
        step = 0
        for report in training:
            if watch.is_running:
                spent = {tag[5:-3]: us for tag, us in report.scalars.items() if tag.endswith("_us")}
                parts.update({part: us * (report.step - step) for part, us in (spent | {"steps": 1}).items()})
            watch.note(step := report.step, "train/learning_rate" in report.scalars)
            if watch.speed:
                steps = parts.pop("steps")
                return watch.speed, {part: total / steps for part, total in parts.items()}
    raise AssertionError("The run ended before the measurement did.")


def as_vec_env(env: str, n_envs: int) -> Any:
    """Returns an id's vector class behind Stable-Baselines3's interface, with as little work as that allows.

    That interface has no next-step autoreset. So a peer learns from each resetting step, and is credited with it.
    """
    import gymnasium as gym
    from stable_baselines3.common.vec_env import VecEnv

    batch = gym.make_vec(env, n_envs, "vector_entry_point")
    no_infos: list[dict[str, Any]] = [{} for _ in range(n_envs)]

    class Adapter(VecEnv):
        def reset(self) -> Any:
            return batch.reset(seed=0)[0]

        def step_async(self, actions: Any) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            observations, rewards, terminated, truncated, _ = batch.step(self.actions)
            return observations, rewards, terminated | truncated, no_infos

        def close(self) -> None:
            batch.close()

        def get_attr(self, name: str, indices: Any = None) -> list[Any]:
            return [getattr(batch, name)] * n_envs

        def set_attr(self, name: str, value: Any, indices: Any = None) -> None:
            setattr(batch, name, value)

        def env_method(self, name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
            return [getattr(batch, name)(*args, **kwargs)] * n_envs

        def env_is_wrapped(self, wrapper: type, indices: Any = None) -> list[bool]:
            return [False] * n_envs

    return Adapter(n_envs, batch.single_observation_space, batch.single_action_space)


def time_peer(library: str, name: str, threads: int, seconds: float) -> float | None:
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    algo, env, n_envs, width, shared = WORKLOADS[name]
    algorithm = getattr(
        importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[library]), algo.upper(), None
    )
    if algorithm is None:
        return None
    torch.set_num_threads(threads)
    watch = Stopwatch(shared.get("learning_starts", 0), seconds)

    class Timing(BaseCallback):
        def _on_rollout_start(self) -> None:
            watch.note(self.model.num_timesteps, self.model._n_updates > 0)  # noqa: SLF001 (it has no public count)

        def _on_step(self) -> bool:
            return watch.speed is None

    if width:
        network, envs = (
            {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [width, width]}},
            as_vec_env(env, n_envs) if name == BATCHED else make_vec_env(env, n_envs, 0),
        )
    else:
        importlib.import_module("ale_py")
        network, envs = {"policy": "CnnPolicy"}, VecFrameStack(make_atari_env(env, n_envs, 0), 4)
    model = algorithm(env=envs, seed=0, device="cpu", **network, **shared)
    model.learn(10**9, callback=Timing())
    return watch.speed


def time_rltools(name: str, threads: int, seconds: float) -> float | None:
    """It has no blocks, so a burst workload meets its run with an update for each step. It takes only Box actions."""
    algo, env, _, width, shared = WORKLOADS[name]
    if algo != "sac":
        return None
    os.environ["MKL_NUM_THREADS"] = str(threads)
    import gymnasium as gym
    import numpy as np
    import rltools

    def make_env() -> gym.Env:
        made = gym.wrappers.RescaleAction(gym.make(env), np.float32(-1), np.float32(1))
        made.reset(seed=0)
        return made

    sizes = {f"{part}_BATCH_SIZE": shared["batch_size"] for part in ("ACTOR", "CRITIC")}
    sizes |= {f"{part}_HIDDEN_DIM": width for part in ("ACTOR", "CRITIC")}
    # It tells of its compiling on the stream that carries the results.
    with contextlib.redirect_stdout(sys.stderr):
        state = rltools.SAC(
            make_env,
            interface_name=f"width_{width}",
            enable_evaluation=False,
            STEP_LIMIT=shared["buffer_size"],
            OPTIMIZER_ALPHA=shared["learning_rate"],
            **sizes,
        ).State(0)
    watch = Stopwatch(shared["batch_size"], seconds)
    for step in itertools.count(1):
        state.step()
        watch.note(step, True)
        if watch.speed:
            break
    return watch.speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=[*_TFQ, "sb3", "sbx", "rltools"])
    parser.add_argument("names", nargs="+", choices=[*WORKLOADS, *REPLAY_VARIANTS])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3.0)
    arguments = parser.parse_args()
    library, threads, seconds = arguments.library, arguments.threads, arguments.seconds
    if library == "sbx":
        # JAX has no thread setting. It sizes its pool by the cores that it may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    for name in arguments.names:
        if library.startswith("tfq"):
            speed, parts = time_tfq(name, threads, seconds, _TFQ[library])
            print(json.dumps({"name": name, "speed": speed, "parts": parts}), flush=True)
        elif library == "rltools":
            print(json.dumps({"name": name, "speed": time_rltools(name, threads, seconds)}), flush=True)
        else:
            print(json.dumps({"name": name, "speed": time_peer(library, name, threads, seconds)}), flush=True)


if __name__ == "__main__":
    main()
