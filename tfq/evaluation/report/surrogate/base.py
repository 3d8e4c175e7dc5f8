"""What a surrogate is fitted to, and what each kind of it can do."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from tfq.evaluation.report.names import Names
from tfq.spaces.actions import ActionSpec
from tfq.spaces.observation_columns import Column
from tfq.spaces.observations import Observation


class Examples(NamedTuple):
    """Some decisions of the policy."""

    columns: list[Column]
    values: np.ndarray  # [columns, N]
    actions: ActionSpec
    choices: np.ndarray  # [N, width]


class Rule(Protocol):
    @property
    def kind(self) -> str:
        """What the report calls it."""

    @property
    def size(self) -> int:
        """How many conditions or terms there are to read."""

    def choices(self, rows: Observation) -> np.ndarray:
        """Returns `[N, width]`, whatever the mask."""

    def lines(self, names: Names) -> Iterator[str]:
        """Writes the rule with the very numbers that it acts on."""
