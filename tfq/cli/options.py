"""Options that several commands share."""

from collections.abc import Iterable
from typing import Any

import click

from tfq.errors import UsageError

ENV_HELP = "A Gymnasium id, module:Id-v0 or module:factory."

env_kwarg = click.option(
    "--env-kwarg", "env_kwargs", multiple=True, metavar="KEY=VALUE", help="An argument for the environment."
)
wrapper = click.option(
    "--wrapper", "wrappers", multiple=True, metavar="MODULE:CLASS", help="A wrapper for the environment."
)


def steps(text: str) -> Any:
    return click.option("--steps", "-n", "--n-timesteps", metavar="N", help=text)


def assignments(texts: Iterable[str], flag: str) -> dict[str, Any]:
    from tfq.config.yaml_text import parse_assignment

    return dict(parse_assignment(text, flag) for text in texts)


def wrapper_entries(texts: Iterable[str]) -> list[Any]:
    from tfq.config.values import wrapper_list
    from tfq.config.yaml_text import parse_value

    try:
        return wrapper_list([parse_value(text, "--wrapper") for text in texts])
    except ValueError as error:
        raise UsageError(f"--wrapper {error}.") from None
