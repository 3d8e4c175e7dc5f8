"""A run in progress: the loop and the callbacks around it."""

import logging
import math
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from tfq.config.groups import LogSettings
from tfq.config.settings import STAGES, Settings
from tfq.envs.transforms import Transform
from tfq.evaluation import findings
from tfq.evaluation.ope.verdict import LogVerdict
from tfq.evaluation.verdict import Verdict
from tfq.policies.backends.live import LiveModel
from tfq.policies.loaded_policy import LoadedPolicy
from tfq.policies.metadata import Description
from tfq.policies.policy import InferencePolicy
from tfq.runs.folder import RunFolder
from tfq.runs.record import Finding, Status, StopReason
from tfq.runs.resolve import changed
from tfq.runs.state import Checkpoint, SelectionState
from tfq.training.allowance import Allowance
from tfq.training.build import build_loop
from tfq.training.callbacks.base import Callback
from tfq.training.callbacks.best_policy import BestPolicyCallback
from tfq.training.callbacks.checkpoint import CheckpointCallback, ExampleObservations
from tfq.training.callbacks.evaluation import EvaluationCallback
from tfq.training.callbacks.logger import WINDOW, MetricsLogger
from tfq.training.callbacks.time_limit import TimeLimit
from tfq.training.callbacks.timing import Profiler
from tfq.training.callbacks.validation import ValidationCallback
from tfq.training.ending import (
    NO_EPISODES,
    draw_run,
    episodes_of,
    export_once,
    findings_text,
    require_limit_kept,
    summary_of,
    warn_if_below_parent,
)
from tfq.training.environments import Environments
from tfq.training.inputs import Inputs
from tfq.training.launch import with_schedules_tried
from tfq.training.ray.cluster import Cluster
from tfq.training.results import Report, TrainedRun
from tfq.training.signals import HeldSignals, SignalReceived
from tfq.training.sources import LocalSource
from tfq.utils.errors import Interrupted, RunError, UsageError

log = logging.getLogger(__name__)


class Trainer:
    """Iterating over it trains, and yields reports. Leaving its `with` block before `finish` saves the run."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        inputs: Inputs,
        transforms: Sequence[Transform],
        cluster: Cluster | None,
        allowance: Allowance,
    ) -> None:
        self.settings = settings
        self.folder = folder
        # A candidate of the automatic choice is judged with the others, and not by itself.
        self.is_judged = True
        self._verdict: Verdict | None = None
        self._log_verdict = LogVerdict([], {})
        self._deadline = allowance.began + (allowance.seconds or math.inf)
        self._signals = HeldSignals()
        with ExitStack() as resources:
            # Signals are held from the end of the start, but until everything else is closed.
            held = resources.enter_context(ExitStack())
            loop, state, machine = build_loop(settings, folder, inputs, transforms, cluster, resources)
            self.loop = loop
            steps_in_turn = isinstance(loop.source, LocalSource) and folder.status()["vec_env"] == "sync"
            self._profiler = Profiler(settings, steps_in_turn and not inputs.spec.is_batched)
            self._logger = MetricsLogger(folder, settings, loop, self._profiler, state["logbook"] if state else None)
            resources.callback(self._logger.close)
            self._selection = self._best_policy_callback(inputs.environments, state["selection"] if state else None)
            examples = ExampleObservations(loop.source, self._logger, state["observations"] if state else None)
            self._checkpoints = CheckpointCallback(settings, folder, loop, self._selection, examples, self._logger)
            self._callbacks: list[Callback] = [self._selection, examples, self._logger, self._checkpoints]
            self._limit: TimeLimit | None = None
            if allowance.seconds and settings.stages is not None:
                self._limit = TimeLimit(
                    loop, settings.stages, settings.steps, allowance, self._seconds_to_end, self._note_stages
                )
                self._callbacks.insert(0, self._limit)
            folder.update_status(status="running", **machine._asdict())
            held.enter_context(self._signals)
            resources.callback(folder.unlock)
            self._resources = resources.pop_all()
        live = LiveModel(loop.policy, Description.of(settings, loop.policy, {}), loop.memory.reward_scale, loop.settle)
        self._live = InferencePolicy(live, run_folder=folder.path.absolute(), read_learned_rows=loop.lineage.to_bytes)
        self.policy = LoadedPolicy(self._live)
        self._is_open = True
        self._reports = self._train()

    def _best_policy_callback(
        self, environments: Environments | None, state: SelectionState | None
    ) -> BestPolicyCallback:
        settings = self.settings
        if environments:
            return EvaluationCallback(settings, environments, self.loop, self._logger, self._signals, self._save, state)
        assert isinstance(settings, LogSettings)
        return ValidationCallback(settings, self.loop, self._logger, state)

    def _train(self) -> Iterator[Report]:
        rounds = self.loop.rounds(self._signals.in_environment)
        while True:
            if self.loop.source.is_between_segments:
                yield from filter(None, (callback.between_segments() for callback in self._callbacks))
                if self._stop_reason():
                    yield from self._wrap_up()
                    return
            self._signals.heed()
            yield from filter(None, (callback.before_round() for callback in self._callbacks))
            round_ = next(rounds)
            for callback in self._callbacks:
                callback.after_round(round_)

    def _wrap_up(self) -> Iterator[Report]:
        yield from filter(None, (callback.at_end() for callback in self._callbacks))

    def _conclude(self) -> Iterator[Report]:
        yield from self._wrap_up()
        if (stages := self.settings.stages) is not None and len(stages) < STAGES:
            stages += [self.loop.step] * (STAGES - len(stages))
            self._note_stages()
        if isinstance(self._selection, EvaluationCallback) and self.settings.eval_freq:
            self._selection.hold_playoff()
            self._verdict = self._selection.judge_best(self._deadline) if self.is_judged else None

    def _note_stages(self) -> None:
        if (stages := self.settings.stages) and len(stages) == STAGES:
            self.settings = self.settings.model_copy(update={"steps": stages[-1]})
        self.folder.write_settings(self.settings)

    def _seconds_to_end(self) -> float:
        selection = self._selection
        return selection.seconds_to_end(self.is_judged) if isinstance(selection, EvaluationCallback) else 0.0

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
            if isinstance(error, UsageError) and self.folder.status()["checkpoint_step"] is None:
                # A refusal that only the first steps could bring up leaves the folder free, as any other does.
                self.folder.discard()
            raise

    def log(self, tag: str, value: float) -> None:
        """Writes a scalar of your own to TensorBoard, at the current step."""
        self._require_open()
        self._logger.tensorboard.add(self.loop.step, {tag: float(value)})

    def set(self, **changes: Any) -> None:
        """Changes `learning_rate` from the next update on. `config.yaml` follows, so a resumed run keeps it."""
        self._require_open()
        if others := changes.keys() - {"learning_rate"}:
            raise UsageError(f"Only learning_rate can be set while a run goes on, not {', '.join(sorted(others))}.")
        settings = with_schedules_tried(changed(self.settings, changes))
        self.folder.write_settings(settings)
        self.settings = settings
        self.loop.updater.schedules["learning_rate"] = settings.learning_rate

    def finish(self) -> TrainedRun:
        """Ends the run where it stands: evaluates, saves, draws the curves and exports."""
        self._require_open()
        self._reports = self._conclude()
        for _ in self:
            pass
        status: Status = "failed"
        try:
            self._leave_results()
            status = "finished"
        finally:
            self._close(status)
        return TrainedRun.of(self.folder, self.settings, self._summary())

    def _leave_results(self) -> None:
        settings, folder = self.settings, self.folder
        state = self._save()
        best = self._selection.best if settings.eval_freq else None
        score = self._selection.score_of(best) if best else None
        if score is None or score.keeps_limit:
            export_once(settings, folder, state)
        if self.is_judged:
            self._log_verdict = self._selection.verdict(best or state["last"], self._live)
        self._record_findings()
        if self.is_judged:
            draw_run(settings, folder, state["selection"])
        best_return = best.get("mean_return") if best else None
        # Keeping a limit may well cost return, so such a run is not held to its parent's.
        if score and score.cost is not None:
            require_limit_kept(folder, score, settings.steps)
        elif best_return is not None:
            warn_if_below_parent(folder, best_return)
        if not self.loop.updater.updates and self.loop.step < settings.steps:
            log.warning(f"The run ended at step {self.loop.step:,}, before its first update.")
        folder.update_status(
            steps=self.loop.step,
            episodes=self._logger.episodes,
            best_return=best_return,
            stopped_by=self._stop_reason() or "caller",
        )

    def _record_findings(self) -> None:
        episodes = episodes_of(self.folder) if self.loop.updater.updates else NO_EPISODES
        found = list(findings.of_values(self._logger.mean_value, episodes, self.settings.gamma))
        found += [Finding(code=code, message=message) for code, message in self._log_verdict.findings.items()]
        if self.settings.env and self._limit and self._limit.has_run_out and self._stop_reason() == "steps":
            found += findings.of_time(self.loop.updater.updates)
        if self._verdict:
            found = [*self._verdict.findings(episodes, [row[1] for row in self._selection.history]), *found]
            self.folder.update_status(**self._verdict.record())
        self.folder.update_status(findings=found)

    def _summary(self) -> str:
        best = self._selection.best if self.settings.eval_freq else None
        exported = self._selection.describe(best) if best else "the last policy"
        remarks = [str(self._verdict)] if self._verdict else list(self._log_verdict.lines)
        if found := findings_text(self.folder.status()["findings"]):
            remarks.append(found)
        if renamed := self.loop.policy.spec.observations.renamed:
            remarks.append(f"In requests to a server, {renamed}. tfq.load takes your own keys.")
        if advice := self._profiler.advice():
            remarks.append(advice)
        return summary_of(self.folder, exported, isinstance(self.settings, LogSettings), remarks)

    def stop(self) -> None:
        """Saves and closes a run that is still open."""
        if self._is_open:
            try:
                self._save()
            finally:
                self._close("stopped")

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _save(self) -> Checkpoint:
        return self._checkpoints.save()

    def _stop_reason(self) -> StopReason | None:
        settings, logger = self.settings, self._logger
        if settings.target_return is not None:
            latest = self._selection.latest
            if not settings.eval_freq:
                latest = logger.mean_return if len(logger.recent) == WINDOW else None
            if latest is not None and latest >= settings.target_return:
                return "target_return"
        if settings.max_episodes and logger.episodes >= settings.max_episodes:
            return "max_episodes"
        if self._selection.has_stalled:
            return "patience"
        return "steps" if self.loop.step >= settings.steps else None

    def _stop_on_signal(self) -> Interrupted:
        self.stop()
        command = f"tfq resume {shlex.quote(str(self.folder.path))}{' --ray ADDRESS' * bool(self.settings.actors)}"
        return Interrupted(f"Saved at step {self.loop.step:,}. Continue with: {command}", self._signals.received or 0)

    def _require_open(self) -> None:
        if not self._is_open:
            raise UsageError("This training has ended. Continue its run with tfq.resume.")

    def _close(self, status: Status) -> None:
        self._is_open = False
        # On a full disk, the error that matters has been raised already.
        with self._resources, suppress(RunError):
            self.folder.update_status(status=status)
