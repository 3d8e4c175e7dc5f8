"""The Atari protocol of Mnih et al. 2015, as far as it changes what the policy sees."""

from typing import Any

import gymnasium as gym

from tfq.errors import UsageError, import_extra

# The preprocessing skips frames itself, so that it can pool the last two.
EMULATOR_KWARGS = {"frameskip": 1}
MAX_GAME_STEPS = 27_000
PREPROCESSING = "Repeat each action for 4 frames, take the maximum of the last two, and resize it to 84x84 grey."


def is_atari(env_id: str) -> bool:
    return env_id.startswith("ALE/") or "NoFrameskip-v" in env_id


def register() -> None:
    ale = import_extra("ale_py", "atari", "An Atari game")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def preprocess(env: gym.Env) -> gym.Env:
    if not hasattr(env.unwrapped, "ale"):
        raise UsageError("The atari setting is on, but the environment is not an ALE game.")
    import_extra("cv2", "atari", "An Atari game")
    env = gym.wrappers.AtariPreprocessing(env, noop_max=30, frame_skip=4, screen_size=84)
    meanings = env.get_wrapper_attr("get_action_meanings")()
    return _FireToServe(env, meanings.index("FIRE")) if "FIRE" in meanings else env


class _FireToServe(gym.Wrapper):
    """Presses FIRE at the start and after a lost life, since games such as Breakout wait for it for ever."""

    def __init__(self, env: gym.Env, fire: int) -> None:
        super().__init__(env)
        self._fire, self._lives = fire, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        observation, _, _, _, info = self.env.step(self._fire)
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        total = float(reward)
        if info["lives"] < self._lives and not (terminated or truncated):
            observation, reward, terminated, truncated, info = self.env.step(self._fire)
            total += float(reward)
        self._lives = info["lives"]
        return observation, total, terminated, truncated, info
