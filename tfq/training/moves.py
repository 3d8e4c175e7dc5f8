"""A run that goes on in another environment than it began in."""

import logging
from typing import Any

from tfq.algorithms.resolve import changed
from tfq.config.settings import Settings
from tfq.core.naming import is_placeholder
from tfq.envs.imports import without_module

log = logging.getLogger(__name__)


def renamed(settings: Settings, name: str | None) -> Settings:
    """The settings for going on in `name`. An `eval_env` stands for the old one, and would choose that one's policy."""
    if name is None or not _differ(name, settings.env):
        return settings
    if is_placeholder(settings.env) or not settings.eval_env:
        return changed(settings, {"env": name})
    log.warning(
        f"eval_env, {settings.eval_env}, was chosen for {settings.env}, so it is dropped with its arguments, and the "
        f"run is evaluated on {name}. config.yaml may name another."
    )
    return changed(settings, {"env": name, "eval_env": None, "eval_env_kwargs": {}})


def _differ(one: str, other: str) -> bool:
    """An id may be given with its module or without, but two modules may register different things under it."""
    return one != other and one != without_module(other) and without_module(one) != other


def leave_behind(state: dict[str, Any], old: str, new: str) -> None:
    """Drops from a checkpoint's state what is only true of the environment that it was made in."""
    if is_placeholder(old) or not _differ(new, old):
        return
    log.warning(
        f"This run was trained on {old} up to step {state['step']:,}, and goes on with {new}. It keeps its weights, "
        "but neither the scores nor the replayed steps of the old environment."
    )
    state["selection"] |= {"latest": None, "best": None}
    state["logbook"]["recent"] = []
    state["loop"]["memory"].pop("buffer", None)
