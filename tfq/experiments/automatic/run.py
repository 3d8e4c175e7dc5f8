"""Training the candidates within the time, and making the best of them the run."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfq.algorithms.registry import start_backend
from tfq.config.groups import LogSettings
from tfq.config.settings import STAGES
from tfq.evaluation.score import Score
from tfq.experiments.automatic.env_candidates import env_candidates
from tfq.experiments.automatic.env_jury import EnvJury
from tfq.experiments.automatic.folder import AutomaticFolder
from tfq.experiments.automatic.leaderboard import summary_of
from tfq.experiments.automatic.log_candidates import log_candidates
from tfq.experiments.automatic.log_jury import LogJury
from tfq.experiments.automatic.portfolio import Candidate, Jury
from tfq.experiments.execution import Execution
from tfq.experiments.pools.factory import checked_pool
from tfq.experiments.pools.jobs import Ended, Job, Messages, Pool
from tfq.experiments.pools.progress import watch_jobs
from tfq.experiments.single import train_single
from tfq.runs.checkpoints import load_checkpoint
from tfq.runs.record import Standing
from tfq.runs.resolve import stored_values
from tfq.training.allowance import Allowance
from tfq.training.ending import draw_run, selection_of
from tfq.training.export_checkpoint import NEEDED, export_state
from tfq.training.request import OpenRequest
from tfq.training.results import TrainedRun
from tfq.utils.errors import RunError, TfqError, UsageError
from tfq.utils.machine import jobs_with_room, usable_cores
from tfq.utils.text import shell_path

log = logging.getLogger(__name__)

_DEFAULT_SECONDS = 120.0
_MOST_LANES = 8


def train_automatic(
    request: OpenRequest, allowance: Allowance, out: str | Path | None, execution: Execution
) -> TrainedRun:
    seconds = allowance.seconds or _DEFAULT_SECONDS
    cores = execution.jobs or (_MOST_LANES if execution.ray else min(usable_cores(), jobs_with_room(), _MOST_LANES))
    if request.values.get("env"):
        candidates = env_candidates(request, seconds, max(cores, 1))
    elif len(candidates := log_candidates(request, seconds, max(cores, 1))) == 1:
        alone = execution._replace(jobs=None, ray=None)
        return train_single(candidates[0].settings, out, alone, replace(allowance, seconds=seconds))
    pool = _pool_for(candidates, execution, is_new=True)
    with closing(pool):
        folder = AutomaticFolder.plan(candidates, seconds, out)
        folder.update_status(transforms=len(execution.transforms))
        return _Contest(folder, candidates, pool, execution).run(allowance.began + seconds)


def resume_automatic(
    path: Path, steps: int | None, given: Mapping[str, Any], at_hand: Mapping[str, Any], execution: Execution
) -> TrainedRun:
    """Gives each candidate the time that it has not used."""
    if steps is not None:
        raise UsageError("This run has not chosen its algorithm yet. Resume it without --steps, and extend it then.")
    folder = AutomaticFolder(path)
    candidates = folder.candidates(given, at_hand)
    if (count := folder.status()["transforms"]) != len(execution.transforms):
        raise UsageError(f"This run was started with {count} transforms. Pass the same to tfq.resume.")
    pool = _pool_for(candidates, execution, is_new=False)
    with closing(pool):
        folder.lock()
        contest = _Contest(folder, candidates, pool, execution)
        return contest.run(time.monotonic() + contest.seconds_left())


def _pool_for(candidates: Sequence[Candidate], execution: Execution, is_new: bool) -> Pool:
    return checked_pool(candidates[0].settings, len({each.lane for each in candidates}), execution, is_new)


class _Contest:
    def __init__(self, folder: AutomaticFolder, candidates: list[Candidate], pool: Pool, execution: Execution) -> None:
        self._folder = folder
        self._candidates = candidates
        self._pool = pool
        self._execution = execution
        first = candidates[0].settings
        self._jury: Jury = LogJury(first) if isinstance(first, LogSettings) else EnvJury(first)
        self._judging = self._jury.seconds_needed(folder.status()["time"])
        self._failures: dict[str, str] = {}
        self._resume = f"tfq resume {shell_path(folder.path)}" + (f" --ray {execution.ray}" if execution.ray else "")

    def seconds_left(self) -> float:
        shares = [sum(map(self._weight_left, lane)) / sum(each.weight for each in lane) for lane in self._lanes()]
        return self._judging + max(shares) * (self._folder.status()["time"] - self._judging)

    def run(self, deadline: float) -> TrainedRun:
        folder = self._folder
        try:
            folder.update_status(status="running")
            names = ", ".join(each.name for each in self._candidates)
            log.info(f"Trying {names} on {self._candidates[0].settings.subject} in {folder.path}")
            self._train(self._in_lanes(deadline - self._judging))
            return self._choose(deadline)
        except KeyboardInterrupt:
            folder.update_status(status="stopped")
            self._pool.close()
            self._leave_best_so_far()
            raise
        except Exception:
            folder.update_status(status="failed")
            raise
        finally:
            self._jury.close()
            folder.unlock()

    def _train(self, messages: Messages) -> None:
        for job, failure in watch_jobs(messages, f"Continue with: {self._resume}", self._execution.shows_progress):
            if failure:
                self._failures[job.name] = failure
                log.warning(f"{job.name} failed, and the others go on. {failure}")

    def _lanes(self) -> list[list[Candidate]]:
        """A machine with fewer cores than the plan has lanes trains several of them as one."""
        count = self._pool.capacity
        return list(filter(None, ([each for each in self._candidates if each.lane % count == k] for k in range(count))))

    def _weight_left(self, candidate: Candidate) -> float:
        status = self._folder.status_of(candidate.name)
        if status.get("status") == "finished":
            return 0.0
        stages = (status and stored_values(self._folder.of(candidate.name).config).get("stages")) or ()
        done = sum(step <= (status.get("checkpoint_step") or 0) for step in stages)
        return candidate.weight * max(STAGES - done, 1) / STAGES

    def _in_lanes(self, deadline: float) -> Messages:
        """Time that a candidate leaves unused, as by failing, goes to the rest of its lane."""
        running: dict[Job, list[Candidate]] = {}

        def start_next(lane: list[Candidate]) -> None:
            if lane:
                weights = [self._weight_left(each) for each in lane]
                seconds = max(deadline - time.monotonic(), 1) * weights[0] / sum(weights)
                running[self._submit(lane[0], seconds)] = lane[1:]

        for lane in self._lanes():
            start_next([each for each in lane if self._weight_left(each)])
        self._jury.prepare(time.monotonic() + self._judging)
        # The jury has to load exports, and waiting for TensorFlow then would leave the other cores idle.
        loading = threading.Thread(target=start_backend)
        try:
            while running:
                job, message = self._pool.receive()
                if isinstance(message, Ended):
                    start_next(running.pop(job))
                if not loading.ident and time.monotonic() > deadline - 3 * self._judging:
                    loading.start()
                yield job, message
        finally:
            if loading.ident:
                loading.join()

    def _alone(self, candidate: Candidate) -> Messages:
        job, message = self._submit(candidate, None), None
        while not isinstance(message, Ended):
            message = self._pool.receive()[1]
            yield job, message

    def _submit(self, candidate: Candidate, seconds: float | None) -> Job:
        path = self._folder.of(candidate.name).path.absolute()
        transforms = self._execution.transforms
        job = Job(candidate.name, candidate.settings, path, transforms=transforms, seconds=seconds, is_judged=False)
        self._pool.submit(job)
        return job

    def _finished(self) -> dict[str, Path]:
        names = [each.name for each in self._candidates]
        return {n: self._folder.of(n).path for n in names if self._folder.status_of(n).get("status") == "finished"}

    def _choose(self, deadline: float) -> TrainedRun:
        folder = self._folder
        # If all have only broken their cost limit, a rival may keep it.
        has_trained = all("keeps_cost_limit" in folder.status_of(name) for name in self._failures)
        if not (self._finished() or has_trained):
            causes = "\n".join(f"{name}: {failure}" for name, failure in self._failures.items())
            raise RunError(f"Every candidate failed. Mend the cause, then: {self._resume}\n{causes}")
        # Half of the time is for choosing, and most of the rest for the verdict.
        spare = max(deadline - time.monotonic(), self._judging / 2)
        ranking = self._jury.rank(self._finished(), time.monotonic() + spare / 2)
        if ranking.stand_in and ranking.stand_in.name not in (each.name for each in self._candidates):
            log.info(f"{ranking.standings[0]['name']} beats every candidate, so a network takes its policy over.")
            folder.add(ranking.stand_in)
            self._candidates.append(ranking.stand_in)
            self._train(self._alone(ranking.stand_in))
            ranking = self._jury.rank(self._finished(), time.monotonic() + spare / 4)
        if ranking.winner is None:
            raise RunError("No policy kept cost_limit, so none was exported. Train anew with more --time, or raise it.")
        conclusion = self._jury.conclude(folder.of(ranking.winner).path, time.monotonic() + spare / 4)
        folder.adopt(ranking.winner)
        folder.adopt_export(ranking.winner)
        findings = [*conclusion.record.get("findings", []), *folder.status().get("findings", [])]
        standings = list(self._leaderboard(ranking.standings))
        folder.update_status(
            **conclusion.record | {"findings": findings, "candidates": standings, "status": "finished"}
        )
        folder.forget(ranking.winner)
        settings = next(each.settings for each in self._candidates if each.name == ranking.winner)
        draw_run(settings, folder, selection_of(folder))
        text = "\n".join(filter(None, (ranking.reason, conclusion.text)))
        return TrainedRun.of(folder, settings, summary_of(folder, ranking.winner, text, bool(settings.env)))

    def _leaderboard(self, standings: list[Standing]) -> Iterator[Standing]:
        algos = {each.name: each.settings.algo for each in self._candidates}
        for each in standings:
            if (name := each["name"]) in algos:
                each |= {"algo": algos[name], "steps": self._folder.status_of(name)["steps"]}
            yield each
        for name, failure in self._failures.items():
            yield Standing(name=name, algo=algos[name], failure=failure)

    def _leave_best_so_far(self) -> None:
        """Goes by each candidate's own evaluations, since a user who has pressed Ctrl-C will not wait for more.

        From a log, none has a return, so this takes the first that has begun, which is the safest.
        """
        scored = []
        for candidate in self._candidates:
            settings = candidate.settings
            with suppress(TfqError):
                if state := load_checkpoint(self._folder.of(candidate.name), settings, only=NEEDED):
                    best, budget = state["selection"]["best"] or state["last"], settings.enforced_budget
                    value = best.get("mean_return", -float("inf"))
                    score = Score(value, best.get("mean_cost", float("inf")), budget.limit if budget else None)
                    scored.append((score, candidate, state))
        if scored and (top := max(scored, key=lambda each: each[0].rank))[0].keeps_limit:
            _, candidate, state = top
            self._folder.adopt(candidate.name)
            version = export_state(candidate.settings, state, self._folder.export)
            log.info(f"Exported the best policy so far, that of {candidate.name}, to {version}.")
