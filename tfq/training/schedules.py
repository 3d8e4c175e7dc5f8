"""A schedule that is the user's function is tried before a run depends on it."""

import inspect
from collections.abc import Callable
from typing import Any

from tfq.config.settings import Settings
from tfq.config.values import scheduled
from tfq.core.errors import UsageError
from tfq.core.naming import Named, is_users_code
from tfq.envs.imports import import_callable


def with_schedules_tried(settings: Settings) -> Settings:
    """Each function is imported once, and one that fails at either end does so before the first step."""
    functions = {}
    for key in settings.schedules():
        if isinstance(text := getattr(settings, key), str) and is_users_code(text):
            functions[key] = Named(text, function := import_callable(text))
            if not _takes_one_argument(function):
                raise UsageError(f"{key} is {text}, which must take one argument: the progress, from 0 to 1.")
            for progress in (0.0, 1.0):
                scheduled(functions[key], progress)
    return settings.model_copy(update=functions)


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(0.0)
    except TypeError:
        return False
    except ValueError:
        # A function that is written in C may not tell.
        pass
    return True
