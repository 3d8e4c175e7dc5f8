"""What the server keeps of each decision. It runs before the reply, so no answer lacks a line."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfq.datasets.decisions.write import DecisionWriter, records
from tfq.policies.metadata import Description
from tfq.serving.tensors import Tensors
from tfq.serving.traffic import Tally
from tfq.spaces.action_leaves import joined_outputs
from tfq.spaces.propensities import as_density, is_continuous
from tfq.spaces.sequence_batches import with_list_mask


class Origin(NamedTuple):
    """Of a request."""

    id: str
    version: int


class Decisions:
    def __init__(self, writer: DecisionWriter | None) -> None:
        self.writer, self.lock = writer, threading.Lock()
        self.tallies: dict[int, Tally] = {}
        self._described: dict[int, Description] = {}

    def tally_of(self, version: int, told: Description) -> Tally:
        """The caller holds the lock."""
        # A number that was withdrawn may come back with another model.
        if self._described.get(version) is not told:
            self._described[version] = told
            self.tallies[version] = Tally(told)
        return self.tallies[version]

    def note(
        self, told: Description, requests: Sequence[tuple[Origin, int]], inputs: Tensors, outputs: Tensors
    ) -> None:
        """For requests that ran as one batch, each with its number of rows."""
        version, action = requests[0][0].version, joined_outputs(told.spec.actions.parts, outputs).get("action")
        if action is None:
            return
        with self.lock:
            self.tally_of(version, told).add(inputs, action)
        if self.writer:
            ids = [origin.id + f"/{row}" * (rows > 1) for origin, rows in requests for row in range(rows)]
            chances = np.exp(outputs["log_prob"], dtype=float).tolist() if "log_prob" in outputs else [1.0] * len(ids)
            if "log_prob" in outputs and is_continuous(told.spec.actions):
                chances = list(map(as_density, chances))
            rows = with_list_mask(told.spec.observations, inputs)
            self.writer.write(told.spec, records(told.spec, ids, version, rows, action, chances))
