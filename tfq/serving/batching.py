"""Requests that arrive while the model is busy run together next. A lone request never waits for company."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tfq.policies.backends.base import StoredModel
from tfq.serving.decision_log import DecisionRecorder, RequestOrigin
from tfq.serving.errors import Overloaded
from tfq.serving.limits import LARGE_BYTES, MAX_WAITING
from tfq.serving.tensors import Tensors, count_rows, size_of
from tfq.utils.errors import TfqError

_LARGEST_MERGED = 64


class _Job(NamedTuple):
    model: StoredModel
    signature: str
    inputs: Tensors
    rows: int
    origin: RequestOrigin
    reply: asyncio.Future[Tensors]


class Batcher:
    def __init__(self, decisions: DecisionRecorder) -> None:
        self._decisions = decisions
        self._waiting: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting_alone = 0
        self._thread_for_large = ThreadPoolExecutor(1, "model-large")

    async def run(self, model: StoredModel, signature: str, inputs: Tensors, origin: RequestOrigin) -> Tensors:
        rows = count_rows(inputs)
        is_large = rows > _LARGEST_MERGED or size_of(inputs) > LARGE_BYTES
        if (self._waiting_alone if is_large else len(self._waiting)) >= MAX_WAITING:
            raise Overloaded("The batch scheduling queue is full.")
        job = _Job(model, signature, inputs, rows, origin, asyncio.get_running_loop().create_future())
        if is_large:
            return await self._run_alone(job)
        self._waiting.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.reply

    async def _run_alone(self, job: _Job) -> Tensors:
        """On another thread, so that small requests do not wait for it."""
        self._waiting_alone += 1
        try:
            return await asyncio.wrap_future(self._thread_for_large.submit(_decide, self._decisions, [job], job.inputs))
        finally:
            self._waiting_alone -= 1

    async def _work(self) -> None:
        while self._waiting:
            jobs, self._waiting = self._waiting, []
            for job, outcome in await asyncio.wrap_future(self._thread.submit(_run_all, self._decisions, jobs)):
                if job.reply.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    job.reply.set_exception(outcome)
                else:
                    job.reply.set_result(outcome)


def _decide(decisions: DecisionRecorder, jobs: list[_Job], inputs: Tensors) -> Tensors:
    outputs = jobs[0].model.run(jobs[0].signature, inputs)
    decisions.note(jobs[0].model.description, [(job.origin, job.rows) for job in jobs], inputs, outputs)
    return outputs


def _run_all(decisions: DecisionRecorder, jobs: list[_Job]) -> list[tuple[_Job, Tensors | Exception]]:
    groups: dict[Any, list[_Job]] = defaultdict(list)
    for job in jobs:
        shapes = tuple(job.inputs[name].shape[1:] for name in sorted(job.inputs))
        groups[id(job.model), job.signature, shapes].append(job)
    batches = [
        group[start : start + _LARGEST_MERGED]
        for group in groups.values()
        for start in range(0, len(group), _LARGEST_MERGED)
    ]
    return [pair for batch in batches for pair in zip(batch, _run_together(decisions, batch), strict=True)]


def _run_together(decisions: DecisionRecorder, jobs: list[_Job]) -> list[Tensors | Exception]:
    try:
        merged = {name: np.concatenate([job.inputs[name] for job in jobs]) for name in jobs[0].inputs}
        outputs = _decide(decisions, jobs, merged)
    except Exception as error:
        # One bad request must not fail its neighbours.
        if len(jobs) > 1 and isinstance(error, TfqError):
            return [_run_together(decisions, [job])[0] for job in jobs]
        return [error] * len(jobs)
    results: list[Tensors | Exception] = []
    start = 0
    for job in jobs:
        results.append({name: rows[start : start + job.rows] for name, rows in outputs.items()})
        start += job.rows
    return results
