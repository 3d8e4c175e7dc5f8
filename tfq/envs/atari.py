"""The Atari protocol of Mnih et al. 2015, as far as it changes what the policy sees."""

from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.envs.imports import without_module
from tfq.utils.errors import UsageError, import_extra

FRAME_SKIP, SIDE, MOST_NOOPS = 4, 84, 30
MAX_GAME_STEPS = 27_000
FRAMES = gym.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)
PREPROCESSING = (
    f"Repeat each action for {FRAME_SKIP} frames, take the maximum of the last two in ALE's grey, and shrink it to "
    f"{SIDE}x{SIDE} by area. Where the game has FIRE, press it after a reset and in place of the first action after a "
    "lost life."
)


def is_atari(env_id: str) -> bool:
    return without_module(env_id).startswith("ALE/") or "NoFrameskip-v" in env_id


def has_game(name: str) -> bool:
    """Whether ALE is installed, and has a game of this name."""
    with suppress(UsageError):
        register()
    return f"{name}NoFrameskip-v4" in gym.registry


def register() -> None:
    ale = import_extra("ale_py", "atari", "An Atari game")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def emulator_kwargs(env_id: str) -> dict[str, Any]:
    """The protocol skips frames and reads the screen itself, so it asks for single frames and the cheapest output."""
    return {"frameskip": 1, "obs_type": "ram"} if is_atari(env_id) else {}


class AtariProtocol(gym.Wrapper):
    """No-op starts, frame skip with max-pooling, small grey frames, and FIRE to serve.

    Seeding ALE means loading its ROM again, which takes as long as 300 steps. So each episode starts from a saved
    state, and this wrapper draws the sticky actions, which are ALE's only use of chance.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        if not hasattr(game, "ale"):
            raise UsageError("The atari setting is on, but the environment is not an ALE game.")
        skips_frames = game._frameskip != 1  # noqa: SLF001 (ALE has no public name for it)
        if skips_frames or not isinstance(env.action_space, gym.spaces.Discrete):
            raise UsageError("The atari setting needs a game with frameskip=1 and discrete actions.")
        self._cv2 = import_extra("cv2", "atari", "An Atari game")
        self._cv2.setNumThreads(1)
        self.observation_space = FRAMES
        self.metadata = env.metadata | {"render_fps": 60 // FRAME_SKIP}
        self._ale, meanings = game.ale, game.get_action_meanings()
        self.fire = meanings.index("FIRE") if "FIRE" in meanings else None
        self._stickiness = self._ale.getFloat("repeat_action_probability")
        if self._stickiness:
            self._ale.setFloat("repeat_action_probability", 0.0)
            game.load_game()
        self._power_on = self._ale.cloneState()
        self._screens = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self._random = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._ale.restoreState(self._power_on)
        self.env.reset(options=options)
        self._held = 0
        for action in [self.fire or 0] + [0] * self._random.integers(MOST_NOOPS):
            info = self.env.step(action)[-1]
        self._lives, self._must_serve = info["lives"], False
        self._ale.getScreenGrayscale(self._screens[0])
        return self._shrunk(self._screens[0]), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        # Games such as Breakout wait for FIRE for ever.
        action, total = self.fire if self._must_serve else action, 0.0
        for frame, draw in enumerate(self._random.random(FRAME_SKIP).tolist()):
            self._held = self._held if draw < self._stickiness else action
            _, reward, terminated, truncated, info = self.env.step(self._held)
            total += float(reward)
            if terminated or truncated:
                self._screens[:] = self._ale.getScreenGrayscale()
                break
            if frame >= FRAME_SKIP - 2:
                self._ale.getScreenGrayscale(self._screens[frame % 2])
        self._lives, self._must_serve = info["lives"], self.fire is not None and info["lives"] < self._lives
        return self._shrunk(np.maximum(*self._screens)), total, terminated, truncated, info

    def _shrunk(self, screen: np.ndarray) -> np.ndarray:
        return self._cv2.resize(screen, (SIDE, SIDE), interpolation=self._cv2.INTER_AREA)
