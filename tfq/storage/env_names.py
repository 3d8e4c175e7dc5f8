"""What stored runs and messages call an environment."""

from collections.abc import Mapping
from typing import Any

from tfq.envs.instances import named_env
from tfq.envs.recipe import EnvSource


def stored_name(env: EnvSource) -> str:
    """What `config.yaml` says of an environment."""
    return str(named_env(env))


def played_on(env: EnvSource, kwargs: Mapping[str, Any]) -> str:
    """What a score is a score of."""
    arguments = ", ".join(f"{key}={value!r:.200}" for key, value in kwargs.items())
    return stored_name(env) + (f" with {arguments}" if arguments else "")
