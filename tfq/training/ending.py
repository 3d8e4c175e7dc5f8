"""When a run ends, and what it leaves: its export and its curves."""

import logging
import shlex
from contextlib import suppress
from typing import Any

import numpy as np

from tfq.config.families import LogSettings
from tfq.config.settings import Settings
from tfq.core.errors import RunError
from tfq.core.naming import is_users_code
from tfq.serving.description import FILE, Description
from tfq.serving.versions import versions
from tfq.storage.folder import RunFolder
from tfq.storage.monitor import read_monitor
from tfq.training.logbook import WINDOW, Logbook
from tfq.training.release import export_state

log = logging.getLogger(__name__)


def stop_reason(settings: Settings, step: int, logbook: Logbook, evaluation_return: float | None) -> str | None:
    if settings.target_return is not None:
        score = evaluation_return
        if not settings.eval_freq:
            score = logbook.mean_return if len(logbook.recent) == WINDOW else None
        if score is not None and score >= settings.target_return:
            return "target_return"
    if settings.max_episodes and logbook.episodes >= settings.max_episodes:
        return "max_episodes"
    return "steps" if step >= settings.steps else None


def leave_results(settings: Settings, folder: RunFolder, state: dict[str, Any]) -> None:
    if not (_breaks_budget(settings, state["selection"]["best"]) or _is_exported(folder, state["step"])):
        export_state(settings, state, folder.export)
    try:
        from tfq.evaluation.curves import NO_SCORES, Scores, draw_curves, draw_scores

        title, selection = title_of(settings.algo, settings.subject), state["selection"]
        best = selection["best"] if settings.eval_freq else None
        scores = Scores(np.array(selection["history"] or NO_SCORES.points), best and best["step"])
        if not isinstance(settings, LogSettings):
            draw_curves(read_monitor(folder.monitor).rows, title, folder.curves, scores)
        elif len(scores.points):
            label = f"Return on {settings.env}" if settings.env else "Error on held-out steps"
            draw_scores(scores, label, title, folder.curves)
    # Whatever is wrong with a log or a picture, the run keeps its result.
    except Exception as error:
        log.warning(f"{folder.curves} was not drawn: {error}")


def warn_if_below_parent(folder: RunFolder, best_return: float | None) -> None:
    """Only a clone can be: weights that were taken compete as they are."""
    parent = folder.status().get("parent", {})
    if best_return is not None and best_return < parent.get("mean_return", best_return):
        log.warning(
            f"The export's evaluation return, {best_return:.6g}, is below that of {parent['source']}, "
            f"{parent['mean_return']:.6g}. Train for longer, or raise clone_steps or net_arch."
        )


def _breaks_budget(settings: Settings, best: dict[str, Any] | None) -> bool:
    budget = settings._budget
    return bool(budget and settings.eval_freq and best and best["mean_cost"] > budget.limit)


def require_budget_kept(settings: Settings, folder: RunFolder, best: dict[str, Any] | None) -> None:
    if not ((budget := settings._budget) and best):
        return
    cost, keeps = best["mean_cost"], not _breaks_budget(settings, best)
    folder.update_status(best_cost=cost, keeps_cost_limit=keeps)
    if not keeps:
        raise RunError(
            f"No policy of this run kept cost_limit={budget.limit:g}, so none was exported. The cheapest has a mean "
            f"cost of {cost:.6g}. Its checkpoint stays: train for longer with `tfq resume "
            f"{shlex.quote(str(folder.path))} --steps {2 * settings.steps}`, or start a run with a higher limit."
        )
    log.info(f"The exported policy keeps cost_limit={budget.limit:g}, with a mean cost of {cost:.6g}.")


def title_of(algo: str, env: str) -> str:
    name = algo.rpartition(":")[2].strip("<>") if is_users_code(algo) else algo.upper()
    return f"{name} on {env}"


def _is_exported(folder: RunFolder, step: int) -> bool:
    """True if the run was killed between its export and its last status."""
    for newest in list(versions(folder.export).values())[-1:]:
        with suppress(OSError, RunError):
            return Description.parse((newest / FILE).read_bytes(), "").scores.get("run_steps") == step
    return False
