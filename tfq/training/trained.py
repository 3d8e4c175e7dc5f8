"""What `train` and `resume` return."""

from typing import TYPE_CHECKING, Any, Self

from tfq.config.settings import Settings
from tfq.core.errors import RunError
from tfq.core.naming import is_placeholder
from tfq.serving.description import FILE, Description
from tfq.serving.sources import base_of
from tfq.serving.versions import versions
from tfq.storage.checkpoints import load_checkpoint
from tfq.storage.folder import Run, RunFolder
from tfq.storage.objects import FOR_THE_POLICY, missing_keys, require_objects, with_objects
from tfq.training.release import NEEDED, policy_of

if TYPE_CHECKING:
    from tfq.nn.backend import keras


class TrainedRun(Run):
    _folder_path: Any
    _objects: dict[str, Any]

    @classmethod
    def of(cls, folder: RunFolder, settings: Settings) -> Self:
        run, at_hand = cls(**vars(folder.run())), set(FOR_THE_POLICY) - set(missing_keys(settings))
        run._folder_path = folder.path.absolute()
        run._objects = {key: text for key in at_hand if is_placeholder(text := getattr(settings, key))}
        return run

    def keras_model(self) -> "keras.Model":
        """The newest export's policy as a new Keras model, from a batch of raw observations to a dict with `action`."""
        from tfq.exporting.keras_model import keras_model

        folder = RunFolder(self._folder_path)
        settings = with_objects(folder.settings(self._objects.get("algo")), **self._objects)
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
