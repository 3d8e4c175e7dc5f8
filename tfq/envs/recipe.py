"""From a name or a function to a Gymnasium environment."""

import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from tfq.envs import atari
from tfq.envs.imports import import_callable, import_module, without_module
from tfq.errors import UnfitEnvironment, UsageError, missing_extra, suggestion

EnvSource = str | Callable[..., gym.Env]
WrapperEntry = str | Mapping[str, Mapping[str, Any]]

_PORT = "An environment for the old gym API has to be ported to Gymnasium."
_EXTRA_FOR_WORD = {"box2d": "box2d", "mujoco": "mujoco", "imageio": "mujoco", "pygame": "video", "opencv": "atari"}


@dataclass(frozen=True)
class EnvRecipe:
    """All that is needed to build the same environment again, in any process."""

    env: EnvSource
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[WrapperEntry] = ()
    frame_stack: int = 1
    atari: bool = False

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", repr(self.env))

    def make(self) -> gym.Env:
        source = self.resolve()
        kwargs = {**atari.emulator_kwargs(str(source)), **self.kwargs} if self.atari else self.kwargs
        with explained(self.name, kwargs):
            # tfq checks every step itself, so Gymnasium's checker would only add time.
            env = (
                gym.make(source, **{"disable_env_checker": True, **kwargs})
                if isinstance(source, str)
                else source(**kwargs)
            )
        if not isinstance(env, gym.Env):
            raise UnfitEnvironment(
                f"{self.name} gave a {type(env).__module__}.{type(env).__name__}, not a gymnasium.Env. {_PORT}"
            )
        if self.atari:
            env = atari.AtariProtocol(env)
        for entry in self.wrappers:
            reference, arguments = (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
            with explained(reference, arguments):
                env = import_callable(reference)(env, **arguments)
        return env

    def resolve(self) -> EnvSource:
        """Imports what the name asks for, and returns a registered id or a factory."""
        if not isinstance(self.env, str):
            if not callable(self.env):
                raise UsageError(f"env must be an id or a function that makes an environment, not {self.env!r}.")
            return self.env
        module, _, name = self.env.rpartition(":")
        if module:
            import_module(module)
            if name not in gym.registry and without_module(self.env) != name:
                return import_callable(self.env)
        if atari.is_atari(name):
            atari.register()
        if name not in gym.registry:
            raise UsageError(
                f"Unknown environment {name!r}.{suggestion(name, gym.registry)} "
                "Name an environment of your own as module:Id-v0 or module:factory."
            )
        return name


@contextmanager
def explained(name: str, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Turns a missing extra or a wrong argument into one message. Other errors are the user's, and pass."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(is out of date|has no __module__ attribute).*")
            yield
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for word, extra in _EXTRA_FOR_WORD.items():
            if word in str(error).lower():
                raise missing_extra(extra, name) from error
        raise
    except TypeError as error:
        if "must inherit from the gymnasium.Env" in str(error) or "Gym is incompatible" in str(error):
            raise UnfitEnvironment(f"{name} is not a gymnasium.Env. {_PORT}") from error
        required = re.search(r"missing \d+ required .*?arguments?: (.*?)(?: was raised|$)", str(error))
        # A frame beyond ours and Gymnasium's would put the faulty call inside the user's code.
        frames = traceback.walk_tb((error.__context__ or error).__traceback__)
        if required and all(frame.f_globals["__name__"].startswith(("tfq.", "gymnasium.")) for frame, _ in frames):
            raise UsageError(
                f"{name} needs {required[1]}. Give an environment's arguments with --env-kwarg."
            ) from error
        unexpected = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if unexpected and unexpected[1] in kwargs:
            hint = " Rendering passes it to the constructor." if unexpected[1] == "render_mode" else ""
            raise UsageError(f"{name} does not take the argument {unexpected[1]!r}.{hint}") from error
        raise


def has_time_limit(env: gym.Env) -> bool:
    return isinstance(env, gym.wrappers.TimeLimit) or (isinstance(env, gym.Wrapper) and has_time_limit(env.env))
