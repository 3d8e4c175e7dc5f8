"""A run in progress: the loop and its listeners, and the handle that `tfq.start` returns."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

import numpy as np

from tfq.config.groups import LogSettings
from tfq.config.settings import Settings
from tfq.envs.transforms import Transform
from tfq.policies.backends.live import LiveModel
from tfq.policies.export_folder import versions
from tfq.policies.loaded_policy import LoadedPolicy
from tfq.policies.metadata import FILE, Description
from tfq.policies.policy import InferencePolicy
from tfq.runs.folder import RunFolder
from tfq.runs.monitor import read_monitor
from tfq.runs.resolve import changed
from tfq.training.build import assemble
from tfq.training.callbacks.best_policy import Chooser
from tfq.training.callbacks.checkpoint import Examples, Saver
from tfq.training.callbacks.evaluation import Selection
from tfq.training.callbacks.logger import WINDOW, Logbook
from tfq.training.callbacks.timing import Stopwatch
from tfq.training.callbacks.validation import HeldOutSelection
from tfq.training.export_checkpoint import export_state
from tfq.training.inputs import Inputs
from tfq.training.launch import with_schedules_tried
from tfq.training.loop import Loop
from tfq.training.ray.cluster import Cluster
from tfq.training.results import Report, TrainedRun
from tfq.training.signals import HeldSignals, SignalReceived
from tfq.training.sources import LocalSource
from tfq.utils.errors import Interrupted, RunError, UsageError
from tfq.utils.references import is_users_code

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
    budget = settings.enforced_budget
    return bool(budget and settings.eval_freq and best and best["mean_cost"] > budget.limit)


def require_budget_kept(settings: Settings, folder: RunFolder, best: dict[str, Any] | None) -> None:
    if not ((budget := settings.enforced_budget) and best):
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


class Training:
    """Iterate over it for reports, and call `finish` for the export. Leaving the `with` block early saves the run."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        inputs: Inputs,
        transforms: Sequence[Transform],
        cluster: Cluster | None,
    ) -> None:
        self._settings, self._folder, self._environments = settings, folder, inputs.environments
        self._signals = HeldSignals()
        with ExitStack() as resources:
            # Signals are held from the end of the start, but until everything else is closed.
            held = resources.enter_context(ExitStack())
            loop, state, machine = assemble(settings, folder, inputs, transforms, cluster, resources)
            stopwatch = Stopwatch(
                settings, isinstance(loop.source, LocalSource) and folder.status()["vec_env"] == "sync"
            )
            logbook = resources.enter_context(closing(Logbook(folder, settings, loop, stopwatch, state.get("logbook"))))
            selection = self._chooser(loop, logbook, state.get("selection"))
            listeners = [selection, Examples(loop.source, logbook, state.get("observations")), logbook]
            self._saver = Saver(settings, folder, loop, listeners)
            folder.update_status(status="running", threads=machine.threads, device=machine.device)
            held.enter_context(self._signals)
            resources.callback(folder.unlock)
            self._resources = resources.pop_all()
        self._loop, self._logbook, self._selection = loop, logbook, selection
        self._listeners = [*listeners, self._saver]
        live = LiveModel(loop.policy, Description.of(settings, loop.policy, {}), loop.memory.reward_scale, loop.settle)
        self.policy = LoadedPolicy(
            InferencePolicy(live, run_folder=folder.path.absolute(), read_learned_rows=loop.lineage.to_bytes)
        )
        """Plays the live weights, as `tfq.load` plays an export."""
        self._is_open = True
        self._reports = self._train()

    def _chooser(self, loop: Loop, logbook: Logbook, state: dict[str, Any] | None) -> Chooser:
        if self._environments:
            return Selection(self._settings, self._environments, loop, logbook, self._signals, self._save, state)
        assert isinstance(self._settings, LogSettings)
        return HeldOutSelection(self._settings, loop, logbook, state)

    def _train(self) -> Iterator[Report]:
        rounds = self._loop.rounds(self._signals.in_environment)
        while True:
            if self._loop.source.is_between_segments:
                yield from filter(None, (listener.between_segments() for listener in self._listeners))
                if self._stop_reason():
                    yield from self._wrap_up()
                    return
            self._signals.heed()
            yield from filter(None, (listener.before_round() for listener in self._listeners))
            round_ = next(rounds)
            for listener in self._listeners:
                listener.after_round(round_)

    def _wrap_up(self) -> Iterator[Report]:
        yield from filter(None, (listener.at_end() for listener in self._listeners))

    def __enter__(self) -> Self:
        return self

    def __iter__(self) -> Iterator[Report]:
        return self

    def __next__(self) -> Report:
        self._require_open()
        try:
            return next(self._reports)
        except StopIteration:
            raise
        except SignalReceived:
            raise self._stop_on_signal() from None
        except BaseException as error:
            # The state may be half updated or hold NaN, so the last checkpoint stays the last.
            self._close("stopped" if isinstance(error, KeyboardInterrupt) else "failed")
            if isinstance(error, UsageError) and self._folder.status()["checkpoint_step"] is None:
                # A refusal that only the first steps could bring up leaves the folder free, as any other does.
                self._folder.discard()
            raise

    def log(self, tag: str, value: float) -> None:
        """Writes a scalar of your own to TensorBoard, at the current step."""
        self._require_open()
        self._logbook.summaries.add(self._loop.step, {tag: float(value)})

    def set(self, **changes: Any) -> None:
        """Changes `learning_rate` from the next update on. `config.yaml` follows, so a resumed run keeps it."""
        self._require_open()
        if others := changes.keys() - {"learning_rate"}:
            raise UsageError(f"Only learning_rate can be set while a run goes on, not {', '.join(sorted(others))}.")
        settings = with_schedules_tried(changed(self._settings, changes))
        self._folder.write_settings(settings)
        self._settings, self._loop.updater.schedules["learning_rate"] = settings, settings.learning_rate

    def finish(self) -> TrainedRun:
        """Ends the run where it stands: evaluates, saves, draws the curves and exports.

        If no policy has kept `cost_limit`, it exports none and raises `RunError`.
        """
        self._require_open()
        self._reports = self._wrap_up()
        for _ in self:
            pass
        folder, settings = self._folder, self._settings
        status = "failed"
        try:
            leave_results(settings, folder, self._save())
            best = self._selection.best if settings.eval_freq else None
            best_return = best.get("mean_return") if best else None
            # Keeping a limit may well cost return.
            warn_if_below_parent(folder, None if settings.enforced_budget else best_return)
            require_budget_kept(settings, folder, best)
            if not self._loop.updater.updates and self._loop.step < settings.steps:
                log.warning(f"The run ended at step {self._loop.step:,}, before its first update.")
            folder.update_status(
                steps=self._loop.step,
                episodes=self._logbook.episodes,
                best_return=best_return,
                stopped_by=self._stop_reason() or "caller",
            )
            status = "finished"
        finally:
            self._close(status)
        return TrainedRun.of(folder, settings)

    def __exit__(self, *_: object) -> None:
        if self._is_open:
            try:
                self._save()
            finally:
                self._close("stopped")

    def _save(self) -> dict[str, Any]:
        return self._saver.save()

    def _stop_reason(self) -> str | None:
        return stop_reason(self._settings, self._loop.step, self._logbook, self._selection.latest)

    def _stop_on_signal(self) -> Interrupted:
        self.__exit__()
        command = f"tfq resume {shlex.quote(str(self._folder.path))}{' --ray ADDRESS' * bool(self._settings.actors)}"
        return Interrupted(f"Saved at step {self._loop.step:,}. Continue with: {command}", self._signals.received or 0)

    def _require_open(self) -> None:
        if not self._is_open:
            raise UsageError("This training has ended. Continue its run with tfq.resume.")

    def _close(self, status: str) -> None:
        self._is_open = False
        # On a full disk, the error that matters has been raised already.
        with self._resources, suppress(RunError):
            self._folder.update_status(status=status)
