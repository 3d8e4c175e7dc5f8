"""A run in progress: the loop, with evaluation, logs, checkpoints and stopping around it."""

import logging
import shlex
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

import numpy as np

from tfq.algorithms.registry import Agent
from tfq.config.settings import Settings
from tfq.core.errors import Interrupted, RunError, UsageError
from tfq.core.observations import Observation
from tfq.core.spec import EnvSpec
from tfq.data.normalizer import RewardScale
from tfq.envs.transforms import Transform
from tfq.evaluation.curves import draw_curves
from tfq.exporting.publishing import require_exportable
from tfq.nn.features import Features
from tfq.serving.description import FILE, Description
from tfq.serving.versions import versions
from tfq.storage.checkpoints import load_checkpoint, save_checkpoint, set_aside_later_checkpoints, settings_fingerprint
from tfq.storage.folder import RunFolder
from tfq.storage.monitor import read_monitor
from tfq.training.cluster.connection import Cluster
from tfq.training.cluster.ray_source import RemoteExperience
from tfq.training.environments import Environments
from tfq.training.footprint import require_memory
from tfq.training.logbook import WINDOW, Logbook
from tfq.training.loop import Loop
from tfq.training.machine import fitted_machine, keep_freed_memory
from tfq.training.moves import leave_behind
from tfq.training.release import export_state, require_same_layout
from tfq.training.report import Report
from tfq.training.selection import Selection
from tfq.training.signals import HeldSignals, SignalReceived
from tfq.training.source import Experience, LocalExperience
from tfq.training.trained import TrainedRun

log = logging.getLogger(__name__)

_KEPT_OBSERVATIONS = 16
# A slow environment can take hours to reach `checkpoint_freq`.
_SECONDS_BETWEEN_SAVES = 300


class Training:
    """Iterate over it for reports, and call `finish` for the export. Leaving the `with` block early saves the run."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        environments: Environments,
        transforms: Sequence[Transform],
        cluster: Cluster | None,
    ) -> None:
        """With a cluster, its actors collect, and the environments here only show the spaces and evaluate."""
        envs = environments.envs

        def make_experience(agent: Agent, reward_scale: RewardScale) -> Experience:
            if cluster:
                return RemoteExperience(settings, agent, reward_scale, environments.recipe, envs, cluster)
            return LocalExperience(settings, agent, envs)

        self._settings, self._folder, self._environments = settings, folder, environments
        with ExitStack() as resources:
            features = Features(envs.spec.observations, settings)
            features.warn_of_idle(settings)
            require_memory(settings, envs.spec, features)
            state = load_checkpoint(folder, settings) or {}
            spec = EnvSpec.from_json(state["spec"]) if state else envs.spec
            if not spec.has_spaces_of(envs.spec):
                raise UsageError("The environment's spaces have changed since this run was saved, so it cannot go on.")
            before = folder.status().get("threads")
            threads = resources.enter_context(fitted_machine(settings, features.has_images, before))
            # Signals are held from the end of the start, but until everything else is closed.
            held = resources.enter_context(ExitStack())
            resources.callback(environments.close)
            self._loop = loop = Loop(settings, spec, make_experience, transforms)
            resources.callback(loop.experience.close)
            self._observations: deque[Observation] = deque(maxlen=_KEPT_OBSERVATIONS)
            self._note_observation()
            features.warn_of_size(self._observations[0])
            if state:
                self._restore(state)
                set_aside_later_checkpoints(folder, loop.step)
            else:
                require_exportable(settings, loop.policy, self._observations[0])
            self._selection = Selection(settings, environments, loop, state.get("selection"))
            self._logbook = resources.enter_context(closing(Logbook(folder, settings, loop, state.get("logbook"))))
            if features.has_images:
                # Only now, since restoring relies on each chunk of the buffer going back to the system.
                keep_freed_memory()
            folder.update_status(status="running", threads=threads)
            self._signals = held.enter_context(HeldSignals())
            resources.callback(folder.unlock)
            self._resources = resources.pop_all()
        self._saved_at, self._save_by = loop.step, time.monotonic() + _SECONDS_BETWEEN_SAVES
        self._is_open = True
        self._reports = self._train()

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

    def finish(self) -> TrainedRun:
        """Ends the run where it stands: evaluates, saves, draws the curves and exports."""
        self._require_open()
        self._reports = self._wrap_up()
        for _ in self:
            pass
        folder, settings = self._folder, self._settings
        status = "failed"
        try:
            state = self._save()
            if not self._is_exported():
                export_state(settings, state, folder.export)
            self._draw_curves()
            best = self._selection.best if settings.eval_freq else None
            folder.update_status(
                steps=self._loop.step,
                episodes=self._logbook.episodes,
                best_return=best and best["mean_return"],
                stopped_by=self._stop_reason() or "caller",
            )
            status = "finished"
        finally:
            self._close(status)
        return TrainedRun.of(folder, settings)

    def _draw_curves(self) -> None:
        title = f"{self._settings.algo.upper()} on {self._settings.env}"
        try:
            draw_curves(read_monitor(self._folder.monitor).rows, title, self._folder.curves)
        # Whatever is wrong with a log or a picture, the run has its export.
        except Exception as error:
            log.warning(f"{self._folder.curves} was not drawn: {error}")

    def __exit__(self, *_: object) -> None:
        if self._is_open:
            try:
                self._save()
            finally:
                self._close("stopped")

    def _train(self) -> Iterator[Report]:
        loop, logbook = self._loop, self._logbook
        rounds = loop.rounds(self._signals.in_environment)
        while True:
            # A round can also end on a timer. What changes the result is decided only where a segment ends.
            if loop.experience.is_between_segments:
                if self._selection.is_due(at_end=False):
                    yield self._evaluate()
                if self._stop_reason():
                    yield from self._wrap_up()
                    return
            self._signals.heed()
            if logbook.is_due:
                self._note_observation()
                yield logbook.report({})
            if self._is_save_due():
                self._save()
            logbook.record(next(rounds))

    def _wrap_up(self) -> Iterator[Report]:
        if self._selection.is_due(at_end=True):
            yield self._evaluate()
        elif self._logbook.has_news:
            yield self._logbook.report({})

    def _evaluate(self) -> Report:
        try:
            started = time.monotonic()
            with self._signals.in_environment():
                scores = self._selection.evaluate(self._signals.heed)
                if self._environments.is_disturbed_by_judge and isinstance(self._loop.experience, LocalExperience):
                    self._loop.experience.replay()
            self._logbook.evaluation_seconds += time.monotonic() - started
            return self._logbook.report(scores)
        except SignalReceived:
            raise
        except Exception:
            # Evaluation changes nothing in the training state, so its failure need not cost any.
            self._save()
            raise

    def _is_save_due(self) -> bool:
        every, step = self._settings.checkpoint_freq, self._loop.step
        if not every or step == self._saved_at:
            return False
        return step // every > self._saved_at // every or time.monotonic() > self._save_by

    def _stop_reason(self) -> str | None:
        settings, logbook = self._settings, self._logbook
        if settings.target_return is not None:
            score = self._selection.latest
            if not settings.eval_freq:
                score = logbook.mean_return if len(logbook.recent) == WINDOW else None
            if score is not None and score >= settings.target_return:
                return "target_return"
        if settings.max_episodes and logbook.episodes >= settings.max_episodes:
            return "max_episodes"
        return "steps" if self._loop.step >= settings.steps else None

    def _stop_on_signal(self) -> Interrupted:
        self.__exit__()
        command = f"tfq resume {shlex.quote(str(self._folder.path))}{' --ray ADDRESS' * bool(self._settings.actors)}"
        return Interrupted(f"Saved at step {self._loop.step:,}. Continue with: {command}", self._signals.received or 0)

    def _note_observation(self) -> None:
        if observation := self._loop.experience.playing_observation():
            self._observations.append(observation)

    def _save(self) -> dict[str, Any]:
        loop, observations, started = self._loop, self._observations, time.monotonic()
        state = {
            "step": loop.step,
            "settings": settings_fingerprint(self._settings),
            "spec": loop.policy.spec.to_json(),
            "observations": {name: np.array([each[name] for each in observations]) for name in observations[0]},
            "last": loop.snapshot(),
            "selection": self._selection.state(),
            "logbook": self._logbook.state(),
            "loop": loop.state(),
        }
        save_checkpoint(self._folder, loop.step, state)
        # The clock never asks for saves that would take over a fiftieth of the time.
        self._saved_at, self._save_by = (
            loop.step,
            started + max(_SECONDS_BETWEEN_SAVES, 50 * (time.monotonic() - started)),
        )
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        if state["last"]["weights"].shape != self._loop.policy.weights.shape:
            raise UsageError("The encoder's layers have changed since this run was saved, so it cannot go on.")
        require_same_layout(state, self._loop.policy)
        leave_behind(state, state["env"], self._settings.env)
        self._loop.restore(state["loop"], state["last"])
        saved = state["observations"]
        self._observations.extend(dict(zip(saved, row, strict=True)) for row in zip(*saved.values(), strict=True))

    def _is_exported(self) -> bool:
        """True if the run was killed between its export and its last status."""
        for newest in list(versions(self._folder.export).values())[-1:]:
            with suppress(OSError, RunError):
                return Description.parse((newest / FILE).read_bytes(), "").scores.get("run_steps") == self._loop.step
        return False

    def _require_open(self) -> None:
        if not self._is_open:
            raise UsageError("This training has ended. Continue its run with tfq.resume.")

    def _close(self, status: str) -> None:
        self._is_open = False
        # On a full disk, the error that matters has been raised already.
        with self._resources, suppress(RunError):
            self._folder.update_status(status=status)
