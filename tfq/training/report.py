"""What a run tells of its progress."""

from dataclasses import dataclass

MEAN_REWARD, HELD_OUT_ERROR, HELD_OUT_GAIN = "eval/mean_reward", "eval/held_out_error", "eval/held_out_gain"


@dataclass(frozen=True)
class Report:
    step: int
    total_steps: int
    episodes: int
    seconds: float  # of training, summed over sittings
    scalars: dict[str, float]  # what went to TensorBoard at this step, by tag

    @property
    def _score(self) -> float | None:
        """Of an evaluation, for comparing runs. Higher is better."""
        if HELD_OUT_ERROR in self.scalars:
            return self.scalars.get(HELD_OUT_GAIN, -self.scalars[HELD_OUT_ERROR])
        return self.scalars.get(MEAN_REWARD)
