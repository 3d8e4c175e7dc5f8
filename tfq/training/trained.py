"""What `train` and `resume` return."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tfq.config.settings import Settings
from tfq.core.errors import RunError
from tfq.serving.description import FILE, Description
from tfq.serving.sources import base_of
from tfq.serving.versions import versions
from tfq.storage.checkpoints import load_checkpoint
from tfq.storage.folder import Run, RunFolder
from tfq.storage.objects import FOR_THE_POLICY, objects_held_by, objects_in, require_objects, restored, why_unsendable
from tfq.training.release import NEEDED, policy_of

if TYPE_CHECKING:
    from tfq.nn.backend import keras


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
