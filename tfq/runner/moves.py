"""A run that goes on in another environment than it began in."""

import logging
from typing import Any

from tfq.config.resolve import changed
from tfq.config.settings import Settings
from tfq.envs.recipe import EnvSource
from tfq.runner.recipes import UNNAMED, is_same, stored_name

log = logging.getLogger(__name__)


def renamed(settings: Settings, env: EnvSource | None) -> Settings:
    """The settings with the name of `env`, unless that is only another spelling of theirs."""
    if env is None or (settings.env != UNNAMED and is_same(env, settings.env)):
        return settings
    return changed(settings, {"env": stored_name(env)})


def leave_behind(state: dict[str, Any], old: str, new: str) -> None:
    """Drops from a checkpoint's state what is only true of the environment that it was made in."""
    if old == UNNAMED or is_same(new, old):
        return
    log.warning(
        f"This run was trained on {old} up to step {state['step']:,}, and goes on with {new}. It keeps its weights, "
        "but neither the scores nor the replayed steps of the old environment."
    )
    state["selection"] |= {"latest": None, "best": None}
    state["logbook"]["recent"] = []
    state["loop"]["memory"].pop("buffer", None)
