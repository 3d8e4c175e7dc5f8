"""What a finished run leaves behind: its export, its curves, and the words that sum it up."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from tfq.config.groups import LogSettings
from tfq.config.settings import Settings
from tfq.evaluation.score import Score
from tfq.policies.export_folder import versions
from tfq.policies.metadata import FILE, Description
from tfq.runs.archive import read_archive
from tfq.runs.folder import RunFolder
from tfq.runs.monitor import read_monitor
from tfq.runs.record import Finding
from tfq.runs.state import Checkpoint, SelectionState
from tfq.training.export_checkpoint import export_state
from tfq.utils.errors import RunError, TfqError
from tfq.utils.references import is_users_code

log = logging.getLogger(__name__)

NO_EPISODES = np.zeros((0, 2))


def export_once(settings: Settings, folder: RunFolder, state: Checkpoint) -> None:
    """Exports, unless the run was killed between its export and its last status."""
    if exported := versions(folder.export):
        with suppress(OSError, RunError):
            newest = Description.parse((exported[max(exported)] / FILE).read_bytes(), "")
            if newest.scores.get("run_steps") == state["step"]:
                return
    export_state(settings, state, folder.export)


def draw_run(settings: Settings, folder: RunFolder, selection: SelectionState) -> None:
    """Draws `curves.png`."""
    try:
        from tfq.evaluation.curves import NO_SCORES, Scores, draw_curves, draw_scores

        title, budget = title_of(settings.algo, settings.subject), settings.enforced_budget
        best = selection["best"] if settings.eval_freq else None
        scores = Scores(
            np.array(selection["history"] or NO_SCORES.points),
            best["step"] if best else None,
            folder.status().get("rivals", {}),
            selection.get("costs", ()),
            budget.limit if budget else None,
        )
        if not isinstance(settings, LogSettings):
            draw_curves(read_monitor(folder.monitor).rows, title, folder.curves, scores)
        elif len(scores.points):
            estimated = "Held-out error of imitation" if selection.get("imitates") else "Estimated gain over the logger"
            label = f"Return on {settings.env}" if settings.env else estimated
            draw_scores(scores, label, title, folder.curves)
    # Whatever is wrong with a log or a picture, the run keeps its result.
    except Exception as error:
        log.warning(f"{folder.curves} was not drawn: {error}")


def episodes_of(folder: RunFolder) -> np.ndarray:
    """Returns the return and the length of each training episode. A lost log costs only the findings that need it."""
    with suppress(TfqError, OSError):
        return read_monitor(folder.monitor).rows[:, :2]
    return NO_EPISODES


def selection_of(folder: RunFolder) -> SelectionState:
    """Reads the evaluations of a run that has just finished."""
    return cast(SelectionState, read_archive(max(folder.checkpoints.glob("step_*.zip")), ["selection"])["selection"])


def findings_text(findings: Sequence[Finding]) -> str:
    return "\n".join(f"Finding: {each['message']}" for each in findings)


def title_of(algo: str, env: str) -> str:
    name = algo.rpartition(":")[2].strip("<>") if is_users_code(algo) else algo.upper()
    return f"{name} on {env}"


def warn_if_below_parent(folder: RunFolder, best_return: float) -> None:
    """Only a clone can be below its parent, since weights that were taken compete as they are."""
    parent = folder.status().get("parent")
    if parent and best_return < parent.get("mean_return", best_return):
        log.warning(
            f"The export's evaluation return, {best_return:.6g}, is below that of {parent['source']}, "
            f"{parent['mean_return']:.6g}. Train for longer, or raise clone_steps or net_arch."
        )


def require_limit_kept(folder: RunFolder, best: Score, steps: int) -> None:
    """Records the best policy's cost, and fails a run of `steps` in which even that policy breaks `cost_limit`."""
    folder.update_status(best_cost=best.cost, keeps_cost_limit=best.keeps_limit)
    if not best.keeps_limit:
        raise RunError(
            f"No policy of this run kept cost_limit={best.cost_limit:g}, so none was exported. The cheapest has a mean "
            f"cost of {best.cost:.6g}. Its checkpoint stays: train for longer with `tfq resume "
            f"{shlex.quote(str(folder.path))} --steps {2 * steps}`, or start a run with a higher limit."
        )
    log.info(f"The exported policy keeps cost_limit={best.cost_limit:g}, with a mean cost of {best.cost:.6g}.")


def summary_of(folder: RunFolder, exported: str, counts_updates: bool, remarks: list[str]) -> str:
    """Returns the last message of a finished run. `exported` says which policy that is."""
    run = folder.run()
    reason = "" if run.stopped_by == "steps" else f", stopped by {run.stopped_by}"
    made = "updates" if counts_updates else f"steps and {run.episodes:,} episodes"
    curves = f" The curves are in {folder.curves}." if folder.curves.is_file() else ""
    lines = [f"Trained for {run.steps:,} {made}{reason}.", f"Exported {exported} to {run.export_dir}.{curves}"]
    return "\n".join(lines + remarks)
