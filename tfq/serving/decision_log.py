"""What the server keeps of each decision. It runs before the reply, so no answer lacks a line."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfq.datasets.decisions.write import DecisionWriter, records
from tfq.policies.limits import FELL_BACK
from tfq.policies.metadata import Description
from tfq.serving.tensors import Tensors
from tfq.serving.traffic import TrafficCounter
from tfq.spaces.action_leaves import joined_outputs, with_codes
from tfq.spaces.propensities import as_logged
from tfq.spaces.sequence_batches import with_list_mask


class RequestOrigin(NamedTuple):
    """Of a request."""

    id: str
    version: int


class DecisionRecorder:
    def __init__(self, writer: DecisionWriter | None) -> None:
        self.writer, self.lock = writer, threading.Lock()
        self.counters: dict[int, TrafficCounter] = {}
        self.fallbacks: dict[int, int] = {}  # of each version that has limits
        self._described: dict[int, Description] = {}

    def counter_of(self, version: int, description: Description) -> TrafficCounter:
        """The caller holds the lock."""
        # A number that was withdrawn may come back with another model.
        if self._described.get(version) is not description:
            self._described[version] = description
            self.counters[version] = TrafficCounter(description)
            self.fallbacks.pop(version, None)
            if description.limits:
                self.fallbacks[version] = 0
        return self.counters[version]

    def note(
        self, description: Description, requests: Sequence[tuple[RequestOrigin, int]], inputs: Tensors, outputs: Tensors
    ) -> None:
        """For requests that ran as one batch, each with its number of rows."""
        version, parts = requests[0][0].version, description.spec.actions.parts
        action = joined_outputs(parts, with_codes(parts, outputs)).get("action")
        if action is None:
            return
        with self.lock:
            self.counter_of(version, description).add(inputs, action)
            if description.limits:
                self.fallbacks[version] += int(outputs[FELL_BACK].sum())
        if self.writer:
            ids = [origin.id + f"/{row}" * (rows > 1) for origin, rows in requests for row in range(rows)]
            chances = np.exp(outputs["log_prob"], dtype=float).tolist() if "log_prob" in outputs else [1.0] * len(ids)
            if "log_prob" in outputs:
                chances = [as_logged(description.spec.actions, each) for each in chances]
            if description.limits:
                # The fallback is certain, and has no density.
                chances = np.where(outputs[FELL_BACK], 1.0, chances).tolist()
            rows = with_list_mask(description.spec.observations, inputs)
            self.writer.write(description.spec, records(description.spec, ids, version, rows, action, chances))
