"""What the two protocols share."""

from typing import NamedTuple

from tfq.serving.server.batching import Batcher
from tfq.serving.server.budget import Budget
from tfq.serving.server.calls import Calls
from tfq.serving.server.decisions import Decisions
from tfq.serving.server.metrics import Metrics
from tfq.serving.server.repository import Repository
from tfq.serving.server.translators import Workers


class Parts(NamedTuple):
    repository: Repository
    workers: Workers
    batcher: Batcher
    budget: Budget
    calls: Calls
    metrics: Metrics
    decisions: Decisions
