"""The checkpoints of a run: keeping a few, and finding the newest sound one."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import cast

from tfq.config.settings import Settings
from tfq.runs.archive import read_archive, write_archive
from tfq.runs.folder import RunFolder
from tfq.runs.state import Checkpoint
from tfq.utils.errors import RunError, UsageError
from tfq.utils.files import PARTIAL_SUFFIX, NewerFormatError, writing

log = logging.getLogger(__name__)

KEPT = 2
# What `config.yaml` may change before a resume without contradicting the stored state.
CHANGEABLE = (
    "steps",
    "stages",
    "against",
    "playoff_share",
    "data",
    "outcomes",
    "target_return",
    "max_episodes",
    "eval_freq",
    "eval_share",
    "eval_env",
    "eval_env_kwargs",
    "checkpoint_freq",
    "learning_rate",
    "threads",
    "device",
    "vec_env",
    "xla",
)


def _path(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f"step_{step:012d}.zip"


def _newest_first(folder: RunFolder) -> list[Path]:
    return sorted(folder.checkpoints.glob("step_*.zip"), reverse=True)


def save_checkpoint(folder: RunFolder, step: int, state: Checkpoint) -> None:
    with writing(folder.checkpoints):
        folder.checkpoints.mkdir(exist_ok=True)
        for leftover in folder.checkpoints.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink()
    path = _path(folder, step)
    try:
        write_archive(path, state)
    except RunError as error:
        raise RunError(f"{error} Earlier checkpoints are intact: mend the cause, then use `tfq resume`.") from error
    folder.update_status(checkpoint_step=step)
    with writing(folder.checkpoints):
        for old in _newest_first(folder)[KEPT:]:
            old.unlink()


def set_aside_later_checkpoints(folder: RunFolder, step: int) -> None:
    """After falling back to `step`, the damaged later ones must not take a sound one's place among those kept."""
    with writing(folder.checkpoints):
        for path in _newest_first(folder):
            if path > _path(folder, step):
                path.replace(path.with_suffix(".damaged"))
    folder.update_status(checkpoint_step=step)


def load_checkpoint(folder: RunFolder, settings: Settings, only: Collection[str] | None = None) -> Checkpoint | None:
    """Returns the newest sound state, with the `env` that it was made in, or None if the run never reached one."""
    expected = folder.status().get("checkpoint_step")
    paths = _newest_first(folder)
    problems = []
    if not paths and expected is None:
        return None
    for path in paths:
        try:
            state = cast(
                Checkpoint, read_archive(path, None if only is None else {*only, "format", "settings", "step"})
            )
        except NewerFormatError:
            raise
        except FileNotFoundError:
            if _newest_first(folder) != paths:
                # A running run has just replaced it.
                return load_checkpoint(folder, settings, only)
            problems.append(f"{path.name} is missing")
        # Damaged bytes raise errors of many kinds in zipfile and NumPy.
        except Exception as error:
            problems.append(f"{path.name} is damaged ({str(error) or type(error).__name__})")
        else:
            if not problems and state["step"] < (expected or 0):
                problems.append(f"The checkpoint of step {expected:,} is missing")
            if problems:
                log.warning(f"{'. '.join(problems)}. Using the checkpoint of step {state['step']:,}.")
            state["env"] = _trained_on(folder, state["settings"], settings)
            _require_same_settings(folder, state["settings"], settings.model_copy(update={"env": state["env"]}))
            return state
    found = ". ".join(problems) or f"The one of step {expected:,} is missing"
    raise RunError(
        f"{folder.checkpoints} has no usable checkpoint. {found}. Restore one from a backup, or start a new run."
    )


def _trained_on(folder: RunFolder, stored: dict[str, str], settings: Settings) -> str:
    """A checkpoint may be older than the run's move to another environment."""
    earlier = [each["env"] for each in folder.status().get("earlier_envs", ())]
    return next((env for env in earlier if repr(env) == stored["env"]), settings.env)


def _require_same_settings(folder: RunFolder, stored: dict[str, str], settings: Settings) -> None:
    for key, value in stored.items():
        if key not in CHANGEABLE and repr(getattr(settings, key, None)) != value:
            raise UsageError(
                f"{folder.config} now says {key}: {getattr(settings, key, None)!r}, but the run has {value}. "
                f"Change it back. Only these may change: {', '.join(CHANGEABLE)}."
            )


def settings_fingerprint(settings: Settings) -> dict[str, str]:
    """Returns each value as text, because JSON would turn integer keys in `env_kwargs` into strings."""
    return {key: repr(value) for key, value in settings}
