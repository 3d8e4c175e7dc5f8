"""What a checkpoint holds. The keys are stored, so renaming one needs a step in `migrations/checkpoints.py`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np

from tfq.datasets.leakage.marks import LogMarks
from tfq.envs.collector import CollectorState
from tfq.replay.input_sample import SampleState
from tfq.replay.normalization import MomentsState
from tfq.replay.reward_scale import RewardScaleState, ValueUnits
from tfq.spaces.observations import Observation

if TYPE_CHECKING:
    from tfq.algorithms.common.lagrangian import MultiplierState
    from tfq.algorithms.common.variables import StoredVariables
    from tfq.nn.policy import PolicySnapshot

Weights = dict[str, np.ndarray]


class HeldOutScores(TypedDict):
    error: float
    steps: int
    gain: NotRequired[float]
    contenders: NotRequired[int]  # how many policies those steps have chosen among


class Snapshot(TypedDict):
    """What an export needs of a policy. The best one also has its scores."""

    weights: Weights
    critic: Weights | None
    normalizer: dict[str, MomentsState]
    reward_scale: float
    value_offset: NotRequired[float]
    step: int
    mean_return: NotRequired[float]
    mean_cost: NotRequired[float]
    episodes: NotRequired[int]
    played_on: NotRequired[str]
    held_out: NotRequired[HeldOutScores]


def units_of(snapshot: Snapshot) -> ValueUnits:
    return ValueUnits(snapshot["reward_scale"], snapshot.get("value_offset", 0.0))


class SelectionState(TypedDict):
    step: int  # of the last evaluation
    latest: float | None  # its return
    best: Snapshot | None
    history: list[list[float]]  # a row of step and scores for each evaluation
    costs: NotRequired[list[list[float]]]  # a row of step and mean cost for each, under a cost limit
    runners_up: NotRequired[list[Snapshot]]  # the next best, for the playoff
    steps_played: NotRequired[list[int]]  # by all evaluations, and by the last
    imitates: NotRequired[bool]  # whether the scores on held-out steps are errors, and not gains
    stalled_within: NotRequired[int | None]  # the `steps` of the run, when its `patience` ran out


class LoggerState(TypedDict):
    monitor: int  # the size of `monitor.csv`
    events: dict[str, int]  # the size of each TensorBoard file
    recent: Sequence[Sequence[Any]]  # the fields of the last episodes
    episodes: int
    seconds: float
    reported: int  # the step of the last report


class ActorState(TypedDict):
    random: Mapping[str, Any]  # NumPy's
    recurrent: Any
    explore: Any  # an algorithm's own
    warm_up: Any


class SourceState(TypedDict, total=False):
    """Environments in this process have the first two keys, a log has `step`, and actors on Ray have the last three."""

    actor: ActorState
    collector: CollectorState
    step: int
    actors: list[Any]
    orders: list[Any]


class FirstChange(TypedDict):
    """What a warm start has changed, and takes effect when the first round begins."""

    learner: "StoredVariables"
    policy: "PolicySnapshot"


class LineageState(TypedDict):
    learned_rows: np.ndarray | None  # the logged rows that the policy has learned from, as bytes
    learned_from: LogMarks | None  # all that tfq 0.1 kept of them


class LoopState(SourceState, LineageState):
    learner: "StoredVariables"
    updates: int
    memory: Any  # each memory has a state of its own
    reward_scale: RewardScaleState
    data: str | None  # the fingerprint of the log
    ranges: dict[str, list[np.ndarray]] | None
    input_sample: NotRequired[SampleState]
    multiplier: NotRequired["MultiplierState"]
    acting: NotRequired[Weights]  # the weights that act while a block runs
    first_change: NotRequired[FirstChange]


class Checkpoint(TypedDict):
    """A run between two rounds. A reader that asks for some parts gets only those."""

    step: int
    settings: dict[str, str]  # as `settings_fingerprint` gives them
    spec: dict[str, Any]  # as `EnvSpec.to_json` gives it
    last: Snapshot
    selection: SelectionState
    observations: Observation  # a few real ones, to verify an export with
    logbook: LoggerState
    loop: LoopState
    env: NotRequired[str]  # the one that it was made in, which is added as it is loaded
