"""Options that several commands share."""

import itertools
import json
import pkgutil
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click

from tfq import algorithms
from tfq.utils.errors import UsageError

if TYPE_CHECKING:
    from tfq.training.request import ParsedOptions

ENV_HELP = "The environment: a Gymnasium id, module:Id-v0 or module:factory."

env_kwarg = click.option(
    "--env-kwarg", "env_kwargs", multiple=True, metavar="KEY=VALUE", help="An argument for the environment."
)
wrapper = click.option(
    "--wrapper", "wrappers", multiple=True, metavar="MODULE:CLASS", help="A wrapper for the environment."
)
data = click.option(
    "--data", metavar="DATA", help="Logged data: a .csv, .parquet or .jsonl file, a folder of them, or a Minari set."
)
columns = click.option("--columns", metavar="FILE", help="A YAML file that says what the table's columns mean.")
outcomes = click.option("--outcomes", metavar="FILE", help="A table of id and reward, for --data with a decision log.")
missing_reward = click.option(
    "--missing-reward", type=float, metavar="R", help="The reward of a logged decision that has no outcome."
)
gamma = click.option(
    "--gamma", type=click.FloatRange(0, 1), help="The discount of an estimate from --data.  [default: 1]"
)
info = click.option(
    "--info",
    multiple=True,
    metavar="KEY",
    help="Report this number from the environment's info. KEY may end in :last, :sum, :mean or :max.",
)
jobs = click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="How many runs train at once.  [default: one for each core]"
)
ray = click.option("--ray", metavar="ADDRESS", help="A running Ray cluster to use: HOST:PORT, or auto.")
choose_from = click.option(
    "--choose-from", metavar="LIST", help="The list that the action indexes. A model knows its own."
)
max_items = click.option("--max-items", type=click.IntRange(1), help="The most items in a list. A model knows its own.")
max_steps = click.option(
    "--max-steps", type=click.IntRange(1), help="Stop an episode here.  [default: 10000 without a time limit]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
episode_seed = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Chooses the episodes."
)


def steps(text: str) -> Any:
    return click.option("--steps", "-n", "--n-timesteps", metavar="N", help=text)


def _algo_help() -> str:
    """Lists the folders' names, since importing the registry would make `--help` wait."""
    names = [each.name for each in pkgutil.iter_modules(algorithms.__path__) if each.ispkg and each.name != "common"]
    return f"The algorithm: auto, {', '.join(names)}, or your own as module:Class."


def settings(command: Callable[..., None]) -> Callable[..., None]:
    decorators = [
        click.option("--algo", metavar="ALGO", help=_algo_help()),
        click.option("--env", metavar="ENV", help=ENV_HELP),
        data,
        columns,
        outcomes,
        missing_reward,
        click.option("--init", metavar="SOURCE", help="Start from a run, an export, or a rule as module:function."),
        steps("Environment steps, summed over environments, or updates from a log. 1e6 and 1_000_000 work too."),
        click.option("--seed", metavar="S", help="The same seed gives the same run.  [default: 0]"),
        click.option("--config", "file", metavar="FILE", help="A YAML settings file: tfq's or RL Baselines3 Zoo's."),
        click.option(
            "--set", "changes", multiple=True, metavar="KEY=VALUE", help="One setting. `tfq config` lists all."
        ),
        env_kwarg,
        wrapper,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def parsed_settings(
    file: str | None, changes: tuple[str, ...], env_kwargs: tuple[str, ...], wrappers: tuple[str, ...], **flags: Any
) -> "ParsedOptions":
    """Returns what the `settings` options say."""
    from tfq.training.request import ParsedOptions

    overrides = assignments(changes, "--set")
    flags = {key: value for key, value in flags.items() if value is not None}
    if wrappers:
        flags["wrappers"] = wrapper_entries(wrappers)
    if twice := sorted(flags.keys() & overrides.keys()):
        flag = "wrapper" if twice[0] == "wrappers" else twice[0].replace("_", "-")
        raise UsageError(f"--{flag} and --set both give {twice[0]}. Keep one.")
    return ParsedOptions(file, overrides | flags, assignments(env_kwargs, "--env-kwarg"))


def seed_list(text: str) -> Iterable[int]:
    """Returns the seeds lazily, since `train` refuses a range that is too long to list."""
    spans = []
    for part in text.strip("[], ").split(","):
        found = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not span:
            raise UsageError(f"--seeds takes whole numbers from 0, such as 0,1,2 or 0-4, not {part.strip()!r}.")
        spans.append(span)
    return itertools.chain(*spans)


def env_flags(env: str | None, kwargs: Mapping[str, Any]) -> str:
    """Returns the options that give this environment and these arguments, for a shell."""
    from tfq.config.yaml import parse_value

    words = ["--env", env] if env else []
    for key, value in kwargs.items():
        is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w./-]*", value)
        is_plain = is_word and parse_value(value, "--set") == value
        words += ["--env-kwarg", f"{key}={value if is_plain else _flow(value)}"]
    return shlex.join(words)


def _flow(value: Any) -> str:
    """Returns a value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "!tuple " * isinstance(value, tuple) + f"[{', '.join(map(_flow, value))}]"
    return str(value).replace("inf", ".inf") if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def assignments(texts: Iterable[str], flag: str) -> dict[str, Any]:
    from tfq.config.yaml import parse_assignment

    return dict(parse_assignment(text, flag) for text in texts)


def wrapper_entries(texts: Iterable[str]) -> list[Any]:
    from tfq.config.types import wrapper_list
    from tfq.config.yaml import parse_value

    try:
        return wrapper_list([parse_value(text, "--wrapper") for text in texts])
    except ValueError as error:
        raise UsageError(f"--wrapper {error}.") from None
