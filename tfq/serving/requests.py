"""One predict call, on either protocol: its id, the version that answers, and how it ends."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tfq.datasets.decisions.write import new_id
from tfq.policies.backends.request_ids import ID_HEADER
from tfq.serving.batching import Batcher
from tfq.serving.codec_workers import CodecPool
from tfq.serving.decision_log import DecisionRecorder, RequestOrigin
from tfq.serving.errors import code_of, message
from tfq.serving.limits import MemoryBudget
from tfq.serving.metrics import Metrics
from tfq.serving.repository import Repository
from tfq.utils.errors import TfqError, UsageError

log = logging.getLogger(__name__)


VERSION_HEADER = "x-model-version"

_ID = re.compile(r"[!-~]([ -~]{0,198}[!-~])?")
# A client in a loop must not fill the disk.
MOST_LINES_IN_A_MINUTE = 20


@dataclass
class RequestContext:
    id: str = field(default_factory=new_id)
    version: int | None = None
    started: float = field(default_factory=time.perf_counter)

    def take_id(self, given: str | None) -> None:
        if given is not None:
            if not _ID.fullmatch(given):
                raise UsageError(f"{ID_HEADER} must be 1 to 200 printable ASCII characters.")
            self.id = given

    def answered_by(self, version: int) -> RequestOrigin:
        self.version = version
        return RequestOrigin(self.id, version)

    @property
    def headers(self) -> dict[str, str]:
        return {ID_HEADER: self.id} | ({} if self.version is None else {VERSION_HEADER: str(self.version)})


class RequestMonitor:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._minute, self._refusals = metrics, time.monotonic(), 0

    @contextmanager
    def watching(self, call: RequestContext, protocol: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            name = code_of(error, protocol)
            self._metrics.count(call.version, protocol, name, time.perf_counter() - call.started)
            self._tell(
                f"Refused request {call.id} with {name}: {message(error) if isinstance(error, TfqError) else error!r}"
            )
            raise
        self._metrics.count(call.version, protocol, code_of(None, protocol), time.perf_counter() - call.started)

    def _tell(self, line: str) -> None:
        if time.monotonic() > self._minute + 60:
            self._minute, self._refusals = time.monotonic(), 0
        self._refusals += 1
        if self._refusals <= MOST_LINES_IN_A_MINUTE:
            rest = " More in this minute are only counted." * (self._refusals == MOST_LINES_IN_A_MINUTE)
            log.info(line + rest)


class Components(NamedTuple):
    repository: Repository
    workers: CodecPool
    batcher: Batcher
    budget: MemoryBudget
    calls: RequestMonitor
    metrics: Metrics
    decisions: DecisionRecorder
