"""Fitting a new run to a batched environment that has its own number of copies."""

import logging

from tfq.config.groups import ReplaySettings, RolloutSettings
from tfq.config.settings import Settings
from tfq.runs.resolve import changed

log = logging.getLogger(__name__)

# In a shorter rollout, an advantage would rest on the value function alone.
_FEWEST_ROWS = 16


def with_copies(settings: Settings, copies: int) -> Settings:
    """Sets `n_envs`. The sizes that nobody has chosen follow, so that the run learns as often as it would have."""
    chosen, share = settings.model_fields_set, min(1.0, settings.n_envs / copies)
    changes = {"n_envs": copies}
    if isinstance(settings, RolloutSettings) and "n_steps" not in chosen:
        changes["n_steps"] = max(round(settings.n_steps * share), min(settings.n_steps, _FEWEST_ROWS))
    if isinstance(settings, ReplaySettings) and not chosen & {"train_freq", "gradient_steps"}:
        changes["train_freq"] = rows = max(round(settings.train_freq * share), 1)
        if settings.gradient_steps > 0:
            changes["gradient_steps"] = max(
                round(settings.gradient_steps * rows * copies / settings.steps_per_block), 1
            )
    told = ", ".join(f"{key}={value}" for key, value in changes.items() if value != getattr(settings, key))
    log.log(
        logging.WARNING if "n_envs" in chosen else logging.INFO,
        f"{settings.env} makes {copies:,} copies, so the run has {told}. Only a factory with num_envs gets n_envs.",
    )
    return changed(settings, changes)
