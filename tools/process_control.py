"""The automatic choice on target-gym's plants, beside the returns of PID and MPC that its wheel records.

pip install --no-deps target-gym==0.6.1 gymnax && pip install jax flax chex tqdm seaborn moviepy pygame do-mpc
python tools/process_control.py [--time 2m] cstr four_tank
"""

import argparse
import json
import tempfile
from importlib.resources import files
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from target_gym import registry

import tfq

PLANTS = ["cstr", "four_tank", "ph_neutralization", "distillation", "boiler_drum"]


class Plants(gym.vector.VectorEnv):
    """Steps all copies in one jitted call. Each keeps one key for its episode, as in target-gym's own rollouts."""

    def __init__(self, name: str, num_envs: int = 1) -> None:
        spec = registry.get(name)
        env, params = spec.make_env(), spec.make_test_params()

        def start(key: Any) -> Any:
            observation, state = env.reset_env(key, params)
            # Types that change after the first step would compile everything twice.
            return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), (observation, state, 0.0, False, 0, key))

        def step(carried: Any, action: Any) -> Any:
            _, state, _, has_terminated, age, key = carried
            fresh = start(jax.random.split(key)[1])
            moved = (*env.step_env(key, state, action, params)[:4], age + 1, key)
            is_over = has_terminated | (age == params.max_steps_in_episode)
            return jax.tree.map(lambda a, b: jnp.where(is_over, a, jnp.reshape(b, a.shape)), fresh, moved)

        self._start, self._step = jax.jit(jax.vmap(start)), jax.jit(jax.vmap(step))
        self._length = params.max_steps_in_episode
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        bounds, seen = env.action_space(params), jax.eval_shape(start, jax.random.PRNGKey(0))[0]
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, seen.shape)
        low, high = (np.full(bounds.shape, end, np.float32) for end in (bounds.low, bounds.high))
        self.single_action_space = gym.spaces.Box(low, high)
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._carried = self._start(self.np_random.integers(2**32, size=(self.num_envs, 2), dtype=np.uint32))
        return np.asarray(self._carried[0]), {}

    def step(self, actions: Any) -> Any:
        self._carried = observation, _, reward, terminated, age, _ = self._step(self._carried, actions)
        return *map(np.asarray, (observation, reward, terminated)), np.asarray(age) == self._length, {}


def mean_return(policy: tfq.LoadedPolicy, name: str) -> float:
    """Plays the ten episodes on which the baselines were recorded."""
    from target_gym.runners.runners import rollout

    spec, returns = registry.get(name), []
    for seed in range(10):
        policy.reset()
        returns.append(rollout(spec, spec.make_test_params(), lambda seen: policy.act(seen), seed)[2].sum())
    return float(np.mean(returns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plants", nargs="*", default=PLANTS)
    parser.add_argument("--time", default="2m")
    arguments = parser.parse_args()
    baselines = json.loads((files("target_gym") / "data/baseline_returns.json").read_text())
    for name in arguments.plants:
        with tempfile.TemporaryDirectory() as out:
            run = tfq.train(env="process_control:Plants", env_kwargs={"name": name}, time=arguments.time, out=out)
            print(run.summary)
            with tfq.load(run) as policy:
                ours = mean_return(policy, name)
        pid, mpc = (np.mean(baselines[name][f"{each}_returns"]) for each in ("pid", "mpc"))
        print(f"{name}: tfq {ours:.1f}, PID {pid:.1f}, MPC {mpc:.1f}", flush=True)


if __name__ == "__main__":
    main()
