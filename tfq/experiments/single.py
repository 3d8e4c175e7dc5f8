"""Training one run to its end in this process."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq.config.settings import Settings
from tfq.envs.factory import EnvSource
from tfq.experiments.execution import Execution
from tfq.runs.folder import RunFolder
from tfq.runs.objects import restored
from tfq.training.allowance import Allowance
from tfq.training.launch import begin, reopen
from tfq.training.progress import ProgressDisplay
from tfq.training.results import TrainedRun
from tfq.utils.errors import UsageError

if TYPE_CHECKING:
    from tfq.training.trainer import Trainer

log = logging.getLogger(__name__)


def train_single(settings: Settings, out: str | Path | None, execution: Execution, allowance: Allowance) -> TrainedRun:
    _require_no_jobs(execution)
    return _train_to_end(begin(settings, out, execution.transforms, execution.ray, allowance), execution.shows_progress)


def resume_single(
    path: Path,
    steps: int | None,
    env: EnvSource | None,
    given: Mapping[str, Any],
    at_hand: Mapping[str, Any],
    execution: Execution,
) -> TrainedRun:
    """Continues a run. `given` and `at_hand` hold objects, as `restored` takes them."""
    _require_no_jobs(execution)
    if trainer := reopen(path, steps, env, execution.transforms, execution.ray, given, at_hand):
        return _train_to_end(trainer, execution.shows_progress)
    folder = RunFolder(path)
    return TrainedRun.of(folder, restored(folder.config, "tfq.resume", given, at_hand))


def _require_no_jobs(execution: Execution) -> None:
    if execution.jobs is not None:
        raise UsageError("--jobs says how many seeds run at once, and this is one run. A group is made with --seeds.")


def _train_to_end(trainer: "Trainer", shows_progress: bool) -> TrainedRun:
    with trainer:
        settings = trainer.settings
        since = f", from step {trainer.loop.step:,}" if trainer.loop.step else ""
        log.info(f"Training {settings.algo} on {settings.subject} in {trainer.folder.path}{since}")
        with ProgressDisplay() if shows_progress else nullcontext() as display:
            for report in trainer:
                if display:
                    display.show(report)
        return trainer.finish()
