"""From the arguments of a call or of a command to the settings that they ask for."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from tfq.algorithms.registry import built_in
from tfq.config.fields import Values
from tfq.config.settings import STAGES, Settings
from tfq.envs.factory import EnvSource
from tfq.envs.instances import CopyFactory, named_env
from tfq.envs.profile import TaskProfile
from tfq.runs.resolve import NoAlgorithm, Request, changed, request_of
from tfq.training.fit_to_task import fitted_values, profile_of
from tfq.utils.errors import UsageError
from tfq.utils.references import is_placeholder, named


class ParsedOptions(NamedTuple):
    """What a command's options say of the settings. The command hands it to its function as `config`."""

    file: str | Path | None
    overrides: Mapping[str, Any]
    env_kwargs: Mapping[str, Any]  # these add to the setting, where an override would replace it


Config = str | Path | ParsedOptions | None


# A timed run has no last step until the clock gives it one.
_UNLIMITED_STEPS = 10**12
_TIMED_CHECKPOINT_FREQ = 100_000
# The rest of a run's time goes to starting, evaluating and exporting.
_SHARE_FOR_STEPS = 0.8


class OpenRequest(NamedTuple):
    """What a call has set, if that leaves the algorithm to tfq. It applies to every candidate."""

    values: Values
    env_kwargs: Values

    def sets_any(self, keys: Iterable[str]) -> bool:
        return any(key in self.values for key in keys)

    def plain_settings(self, algos: Sequence[str]) -> Settings:
        """Returns what the call says of the task, under the first of these algorithms that takes all of it."""
        if self.values.get("env") is None and self.values.get("data") is None:
            raise UsageError("Nothing to learn from is set. Give --env or --data, or a settings file with such a key.")
        failures = []
        for algo in dict.fromkeys([*algos, *built_in()]):
            try:
                return request_of({**self.values, "algo": algo}, None, self.env_kwargs).settings
            except UsageError as error:
                failures.append(error)
        raise failures[0]

    def settings(self, algo: str, changes: Values, seconds: float, task: TaskProfile | None = None) -> Settings:
        """Returns those of a candidate that will train for about `seconds`. The user's values win over `changes`."""
        given = {**changes, **self.values, "algo": algo}
        return _timed_request(given, None, self.env_kwargs, seconds, task).settings


def request_for(
    algo: str | type | None,
    env: EnvSource | None,
    config: Config,
    overrides: Mapping[str, Any],
    seconds: float | None = None,
) -> Request:
    """Resolves the settings of a call, in which an object may stand for a name. `seconds` is its time limit."""
    if not (algo is None or isinstance(algo, str | type)):
        raise UsageError(f"algo must be a name or a class, not {algo!r:.80}.")
    parsed = config if isinstance(config, ParsedOptions) else ParsedOptions(config, {}, {})
    names = {"algo": algo and named(algo), "env": None if env is None else named_env(env)}
    given = {**parsed.overrides, **{key: name for key, name in names.items() if name}, **overrides}
    request = _timed_request(given, parsed.file, parsed.env_kwargs, seconds)
    settings = request.settings
    eval_env = overrides.get("eval_env")
    if isinstance(eval_env, gym.Env) and settings.env_kwargs and not is_placeholder(settings.eval_env):
        # Under its id, it would inherit the arguments of the training environment.
        return request._replace(settings=changed(settings, {"eval_env": CopyFactory(eval_env)}))
    return request


def open_request(missing: NoAlgorithm, config: Config) -> OpenRequest:
    return OpenRequest(missing.values, config.env_kwargs if isinstance(config, ParsedOptions) else {})


def _timed_request(
    given: Values, file: str | Path | None, env_kwargs: Values, seconds: float | None, task: TaskProfile | None = None
) -> Request:
    def fit(plain: Settings, keys: Collection[str]) -> Values:
        def profile(steps: int) -> TaskProfile:
            return task or profile_of(plain, steps, seconds)

        return fitted_values(plain, keys, seconds and _SHARE_FOR_STEPS * seconds, profile)

    request = request_of(given, file, env_kwargs, fit)
    settings = request.settings
    if not seconds:
        if settings.stages is not None and len(settings.stages) < STAGES:
            raise UsageError("These are the settings of a timed run that has not ended. Give --time or --steps.")
        return request
    if settings.actors:
        raise UsageError("--time cannot be combined with actors, since they follow the schedules by their own counts.")
    chosen = request.overridden | request.in_file
    # The steps in the file of a timed run are its result, and no limit.
    has_limit = "steps" in request.overridden or ("steps" in chosen and settings.stages is None)
    timed: dict[str, Any] = {"stages": [], "steps": settings.steps if has_limit else _UNLIMITED_STEPS}
    if "checkpoint_freq" not in chosen:
        timed["checkpoint_freq"] = max(settings.checkpoint_freq, _TIMED_CHECKPOINT_FREQ)
    return request._replace(settings=settings.model_copy(update=timed))
