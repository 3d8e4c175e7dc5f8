"""From the arguments of a call or of a command to the settings that they ask for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from tfq.envs.factory import EnvSource
from tfq.envs.instances import CopyFactory, named_env
from tfq.runs.resolve import Request, changed, request_of
from tfq.utils.errors import UsageError
from tfq.utils.references import is_placeholder, named


class ParsedOptions(NamedTuple):
    """What a command's options say of the settings. The command hands it to its function as `config`."""

    file: str | Path | None
    overrides: Mapping[str, Any]
    env_kwargs: Mapping[str, Any]  # these add to the setting, where an override would replace it


Config = str | Path | ParsedOptions | None


def request_for(
    algo: str | type | None, env: EnvSource | None, config: Config, overrides: Mapping[str, Any]
) -> Request:
    """Resolves the settings of a call, in which an object may stand for a name."""
    if not (algo is None or isinstance(algo, str | type)):
        raise UsageError(f"algo must be a name or a class, not {algo!r:.80}.")
    parsed = config if isinstance(config, ParsedOptions) else ParsedOptions(config, {}, {})
    names = {"algo": algo and named(algo), "env": None if env is None else named_env(env)}
    given = {**parsed.overrides, **{key: name for key, name in names.items() if name}, **overrides}
    request = request_of(given, parsed.file, parsed.env_kwargs)
    settings = request.settings
    eval_env = overrides.get("eval_env")
    if isinstance(eval_env, gym.Env) and settings.env_kwargs and not is_placeholder(settings.eval_env):
        # Under its id, it would inherit the arguments of the training environment.
        return request._replace(settings=changed(settings, {"eval_env": CopyFactory(eval_env)}))
    return request
