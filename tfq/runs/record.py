"""What `run.json` holds."""

from typing import Literal, NotRequired, TypedDict

Status = Literal["running", "stopped", "failed", "finished"]
StopReason = Literal["steps", "max_episodes", "target_return", "patience", "caller"]


class ParentRecord(TypedDict):
    """What a run has started from."""

    source: str
    how: NotRequired[Literal["weights", "cloned"]]
    step: NotRequired[int]  # of the weights that were taken
    mean_return: NotRequired[float]  # of a policy that was cloned
    mismatch: NotRequired[float]  # of its clone


class EarlierEnv(TypedDict):
    env: str
    until_step: int


class Finding(TypedDict):
    code: str
    message: str


class PlannedCandidate(TypedDict):
    name: str
    lane: int
    weight: float


class Standing(TypedDict, total=False):
    """A row of the leaderboard. A rival that was not trained has no `algo`, and a failed candidate no return."""

    name: str
    algo: str
    steps: int
    mean_return: float
    ci95: list[float]
    episodes: int
    mean_cost: float
    gain: float  # over the logged policy, as a model of the log guesses it, where nothing is played
    failure: str


class RunRecord(TypedDict, total=False):
    """Each key is written once its value is known."""

    format: int
    versions: dict[str, str]
    status: Status
    checkpoint_step: int | None
    # How the run is carried out, so that a resume does the same.
    transforms: int
    reader: int
    vec_env: str
    threads: int
    device: str
    precision: str
    time: float  # the seconds of a run with a time limit
    plan: list[PlannedCandidate]  # of an automatic run
    parent: ParentRecord
    earlier_envs: list[EarlierEnv]
    # From its end.
    steps: int
    episodes: int
    best_return: float | None
    stopped_by: StopReason
    best_cost: float | None
    keeps_cost_limit: bool
    fresh_return: float  # on episodes that have not chosen the policy
    fresh_ci95: list[float]
    rivals: dict[str, float]  # the return of each on those episodes, by its name
    findings: list[Finding]
    candidates: list[Standing]
