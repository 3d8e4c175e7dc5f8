"""What a run reports while it trains, and what `train` and `resume` return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tfq.config.settings import Settings
from tfq.policies.export_folder import versions
from tfq.policies.metadata import FILE, Description
from tfq.policies.sources import base_of
from tfq.runs.checkpoints import load_checkpoint
from tfq.runs.folder import Run, RunFolder
from tfq.runs.objects import FOR_THE_POLICY, objects_held_by, objects_in, require_objects, restored, why_unsendable
from tfq.training.export_checkpoint import NEEDED, policy_of
from tfq.utils.errors import RunError

if TYPE_CHECKING:
    from tfq.nn.runtime.backend import keras


MEAN_REWARD, HELD_OUT_ERROR, HELD_OUT_GAIN = "eval/mean_reward", "eval/held_out_error", "eval/held_out_gain"


class TrainedRun(Run):
    """It keeps the objects that `config.yaml` cannot, so `resume` and `export` need not be given them again."""

    _folder_path: Path
    _objects: Mapping[str, Any]

    @classmethod
    def of(cls, folder: RunFolder, settings: Settings) -> Self:
        run = cls(**vars(folder.run()))
        run._folder_path, run._objects = folder.path.absolute(), objects_in(settings)
        return run

    def __getstate__(self) -> dict[str, Any]:
        """An environment that holds a connection must not keep a result from leaving its process."""
        # A copy from `dataclasses.replace` has only the fields.
        held = objects_held_by(self)
        return vars(self) | {"_objects": {key: each for key, each in held.items() if not why_unsendable(each)}}

    def keras_model(self) -> "keras.Model":
        """The newest export's policy as a new Keras model, from a batch of raw observations to a dict with `action`."""
        from tfq.exporting.keras_model import keras_model

        folder = RunFolder(self._folder_path)
        at_hand = {key: each for key, each in self._objects.items() if key in FOR_THE_POLICY}
        settings = restored(folder.config, "tfq.resume", {}, at_hand)
        require_objects(settings, "tfq.resume", FOR_THE_POLICY)
        newest = max(versions(base_of(folder.path)).items())[1]
        description = Description.parse((newest / FILE).read_bytes(), str(newest))
        state, step = load_checkpoint(folder, settings, only=NEEDED), description.scores.get("policy_steps")
        kept = {"best": state["selection"]["best"], "last": state["last"]} if state else {}
        for checkpoint, snapshot in kept.items():
            if state and snapshot and snapshot["step"] == step:
                return keras_model(policy_of(settings, state, checkpoint)[0], snapshot["reward_scale"], description)
        raise RunError(
            f"The run has gone on since {newest} was exported, and its checkpoint no longer holds that policy. "
            "Finish it with tfq.resume."
        )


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
