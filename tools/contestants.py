"""One library's try at a good policy, as a process of its own. `race.py` starts it and holds the clock.

It runs in the peers' virtual environment too. It prints a JSON line after each evaluation.
"""

import argparse
import importlib
import json
import statistics
import tempfile
import time
from typing import Any, NamedTuple

EPISODES = 10
EPISODES_WITHOUT_A_GOAL = 100


class Race(NamedTuple):
    algo: str
    env: str
    goal: float | None
    steps: int
    eval_freq: int
    n_envs: int = 1
    peer_settings: tuple[tuple[str, Any], ...] = ()


def _zoo(**settings: Any) -> tuple[tuple[str, Any], ...]:
    return tuple(settings.items())


_WIDE = {"net_arch": [256, 256]}
# The peers' settings are RL Baselines3 Zoo's.
RACES = {
    "lunar-dqn": Race("dqn", "LunarLander-v3", 200, 100_000, 10_000, 1, _zoo(
        learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0, target_update_interval=250,
        train_freq=4, gradient_steps=-1, exploration_fraction=0.12, exploration_final_eps=0.1, policy_kwargs=_WIDE,
    )),
    "lunar-ppo": Race("ppo", "LunarLander-v3", 200, 1_000_000, 49_152, 16, _zoo(
        n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01,
    )),
    "mountain-car": Race("dqn", "MountainCar-v0", -110, 120_000, 8_000, 1, _zoo(
        learning_rate=4e-3, batch_size=128, buffer_size=10_000, learning_starts=1000, gamma=0.98,
        target_update_interval=600, train_freq=16, gradient_steps=8, exploration_fraction=0.2,
        exploration_final_eps=0.07, policy_kwargs=_WIDE,
    )),
    "pendulum": Race("sac", "Pendulum-v1", -170, 20_000, 1_000, 1, _zoo(learning_rate=1e-3)),
}  # fmt: skip
# Without a goal, each library plays out its own defaults.
DEFAULTS = {
    "ppo Acrobot-v1": Race("ppo", "Acrobot-v1", None, 50_000, 0),
    "dqn FrozenLake-v1": Race("dqn", "FrozenLake-v1", None, 50_000, 0),
    "ppo InvertedPendulum-v5": Race("ppo", "InvertedPendulum-v5", None, 50_000, 0),
}


def tell(**result: float | None) -> None:
    print(json.dumps(result), flush=True)


def run_tfq(race: Race, seed: int) -> None:
    """It plays the episodes that follow from `seed`, which `race.py` hands to the peers."""
    import tfq

    settings: dict[str, Any] = {"steps": race.steps}
    if race.goal is not None:
        settings = {"target_return": race.goal, "eval_freq": race.eval_freq, "eval_episodes": EPISODES}
    with tempfile.TemporaryDirectory() as folder:
        run = tfq.train(race.algo, race.env, out=folder, seed=seed, **settings)
        score = run.best_return if race.goal else tfq.evaluate(run.path, episodes=EPISODES_WITHOUT_A_GOAL).mean_return
        tell(step=run.steps, score=score, evaluating=0.0)


def run_peer(library: str, race: Race, seed: int, episode_seeds: list[int]) -> None:
    import gymnasium as gym
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    algorithm = getattr(importlib.import_module(library), race.algo.upper())
    envs = make_vec_env(race.env, race.n_envs, seed)
    model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **dict(race.peer_settings))

    def play(episode_seed: int) -> float:
        with gym.make(race.env) as env:
            observation, total, is_over = env.reset(seed=episode_seed)[0], 0.0, False
            while not is_over:
                observation, reward, *endings, _ = env.step(model.predict(observation, deterministic=True)[0])
                total, is_over = total + float(reward), any(endings)
        return total

    def evaluate() -> float:
        started = time.monotonic()
        score = statistics.mean(map(play, episode_seeds))
        tell(step=model.num_timesteps, score=score, evaluating=time.monotonic() - started)
        return score

    class UntilGood(BaseCallback):
        looks, is_good = 0, False

        def _on_rollout_start(self) -> None:
            """Here it has learned from every step so far."""
            if race.goal is not None and model.num_timesteps // race.eval_freq > self.looks:
                self.looks, self.is_good = model.num_timesteps // race.eval_freq, evaluate() >= race.goal

        def _on_step(self) -> bool:
            return not self.is_good

    model.learn(race.steps, callback=(watch := UntilGood()))
    if not watch.is_good:
        evaluate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["tfq", "stable_baselines3", "sbx"])
    parser.add_argument("race", choices=[*RACES, *DEFAULTS])
    parser.add_argument("seed", type=int)
    parser.add_argument("episodes", type=int, nargs="*", help="the seeds of a peer's evaluation episodes")
    arguments = parser.parse_args()
    race = (RACES | DEFAULTS)[arguments.race]
    if arguments.library == "tfq":
        run_tfq(race, arguments.seed)
    else:
        run_peer(arguments.library, race, arguments.seed, arguments.episodes)


if __name__ == "__main__":
    main()
