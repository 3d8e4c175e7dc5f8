"""Why a call of the user's constructor, factory or wrapper has failed, where tfq can tell."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import gymnasium as gym

from tfq.utils.errors import UnfitEnvironment, UsageError, missing_extra

_PORT = "An environment for the old gym API has to be ported to Gymnasium."
_EXTRA_FOR_MODULE = {"Box2D": "box2d", "mujoco": "mujoco", "imageio": "mujoco", "pygame": "video", "cv2": "atari"}


@contextmanager
def explained(name: str, called: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any) -> Iterator[None]:
    """Turns a missing extra, or arguments that do not fit `called`, into one message. Other errors are the user's."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(is out of date|has no __module__ attribute).*")
            yield
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        module = getattr(error.__cause__ or error, "name", None) or ""
        if extra := _EXTRA_FOR_MODULE.get(module.partition(".")[0]):
            raise missing_extra(extra, name) from error
        raise
    except TypeError as error:
        if called and (reason := misfit(called, *args, **kwargs)):
            raise UsageError(f"{name} {reason}") from error
        *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
        # Gymnasium passes a constructor's own error on as the cause. Without one, it has refused what was made.
        if raiser.f_code is gym.make.__code__ and error.__cause__ is None:
            raise UnfitEnvironment(f"{name} is not a gymnasium.Env. {error}") from error
        raise


def misfit(called: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str | None:
    """What keeps these arguments from fitting the function's parameters, if anything does."""
    try:
        parameters = inspect.signature(called).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if all(each.kind != each.VAR_KEYWORD for each in parameters):
        for key in sorted(kwargs.keys() - {each.name for each in named}):
            hint = " Rendering passes it to the constructor." if key == "render_mode" else ""
            return f"does not take the argument {key!r}.{hint}"
    missing = [repr(each.name) for each in named[len(args) :] if each.default is each.empty and each.name not in kwargs]
    how = "a wrapper's arguments as {module:Class: {argument: value}}" if args else "arguments with --env-kwarg"
    return f"needs {' and '.join(missing)}. Give {how}." if missing else None


def parameters_of(called: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A function that is written in C may not tell."""
    try:
        return inspect.signature(called).parameters
    except (TypeError, ValueError):
        return {}


def takes(called: Callable[..., Any], name: str) -> bool:
    try:
        inspect.signature(called).bind_partial(**{name: None})
    except (TypeError, ValueError):
        return False
    return True


def is_batched(env: Any) -> bool:
    return isinstance(env, gym.vector.VectorEnv)


def is_team(env: Any) -> bool:
    """Judges by PettingZoo's interface, so that tfq need not import it."""
    is_theirs = any(base.__module__.startswith("pettingzoo.") for base in type(env).__mro__)
    return not isinstance(env, gym.Env) and (is_theirs or hasattr(env, "possible_agents"))


def require_env(made: Any, name: str) -> gym.Env:
    if is_team(made) and (hasattr(type(made), "agent_iter") or type(made).__name__.startswith("turn_based")):
        made.close()
        raise UnfitEnvironment(
            f"{name} gave a turn-based environment, and tfq trains teams whose agents act at the same time. "
            "If these do, name its parallel_env."
        )
    if isinstance(made, gym.Env) or is_team(made) or is_batched(made):
        return cast(gym.Env, made)
    if made is None:
        raise UnfitEnvironment(f"{name} returned None. It has to return the environment.")
    kind = type(made)
    is_old = any(base.__module__.startswith("gym.") for base in kind.__mro__)
    remedy = _PORT if is_old else "Make it a subclass, which plays one agent in one environment."
    raise UnfitEnvironment(f"{name} gave a {kind.__module__}.{kind.__name__}, not a gymnasium.Env. {remedy}")
