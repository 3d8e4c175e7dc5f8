"""What a run tells of its progress."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    step: int
    total_steps: int
    episodes: int
    seconds: float  # of training, summed over sittings
    scalars: dict[str, float]  # what went to TensorBoard at this step, by tag
