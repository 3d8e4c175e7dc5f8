"""What a run reports while it trains, and what `train` and `resume` return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from tfq.config.settings import Settings
from tfq.evaluation.score import Score
from tfq.policies.export_folder import versions
from tfq.policies.metadata import FILE, Description
from tfq.policies.sources import base_of
from tfq.runs.checkpoints import load_checkpoint
from tfq.runs.folder import Run, RunFolder
from tfq.runs.objects import FOR_THE_POLICY, objects_in, require_objects, restored, why_unsendable
from tfq.runs.state import units_of
from tfq.training.export_checkpoint import NEEDED, policy_of
from tfq.utils.errors import RunError

if TYPE_CHECKING:
    from tfq.nn.runtime.backend import keras


MEAN_REWARD, HELD_OUT_ERROR, HELD_OUT_GAIN = "eval/mean_reward", "eval/held_out_error", "eval/held_out_gain"


class TrainedRun(Run):
    """A finished run, as `train` and `resume` return it. Every function that takes a run's path takes it too.

    Attributes:
        path: The run's folder.
        export_dir: Its folder of exported versions, which `load` and `serve` take.
        steps: The environment steps that it has made, or the updates of a run that learns from a log.
        episodes: The training episodes that have ended.
        best_return: The mean return of the best evaluation during training, or None if nothing was played.
        stopped_by: Why it ended: `steps`, `max_episodes`, `target_return`, `patience` or `caller`.
        summary: What the command prints at its end. It is empty for a run that this process did not train.
        objects: The Python objects among its settings that have no importable name, by key. `config.yaml` cannot
            hold them, and `resume`, `evaluate` and `export` take them from here.
    """

    summary = ""
    objects: Mapping[str, Any] = MappingProxyType({})
    _folder_path: Path

    @classmethod
    def of(cls, folder: RunFolder, settings: Settings, summary: str = "") -> Self:
        """Reads the finished run in `folder`, and keeps the objects of its `settings`."""
        run = cls(**vars(folder.run()))
        run.summary = summary
        run.objects = objects_in(settings)
        run._folder_path = folder.path.absolute()
        return run

    @property
    def was_finished(self) -> bool:
        """Whether the run was finished before this process read it, as when `resume` finds nothing left to do."""
        return not self.summary

    def __getstate__(self) -> dict[str, Any]:
        """An environment that holds a connection must not keep a result from leaving its process."""
        return vars(self) | {"objects": {key: each for key, each in self.objects.items() if not why_unsendable(each)}}

    def keras_model(self) -> "keras.Model":
        """Builds the policy of the newest export as a new Keras model.

        Returns:
            A model from a batch of raw observations to a dict with `action` and the head's outputs.
        """
        from tfq.exporting.keras_model import keras_model

        folder = RunFolder(self._folder_path)
        at_hand = {key: each for key, each in self.objects.items() if key in FOR_THE_POLICY}
        settings = restored(folder.config, "tfq.resume", {}, at_hand)
        require_objects(settings, "tfq.resume", FOR_THE_POLICY)
        newest = max(versions(base_of(folder.path)).items())[1]
        description = Description.parse((newest / FILE).read_bytes(), str(newest))
        state, step = load_checkpoint(folder, settings, only=NEEDED), description.scores.get("policy_steps")
        kept = {"best": state["selection"]["best"], "last": state["last"]} if state else {}
        for checkpoint, snapshot in kept.items():
            if state and snapshot and snapshot["step"] == step:
                return keras_model(policy_of(settings, state, checkpoint)[0], units_of(snapshot), description)
        raise RunError(
            f"The run has gone on since {newest} was exported, and its checkpoint no longer holds that policy. "
            "Finish it with tfq.resume."
        )


@dataclass(frozen=True)
class Report:
    """How far a run has come. Iterating over a `Training` yields these.

    Attributes:
        step: The steps that it has made.
        total_steps: The steps that it is to make.
        episodes: The training episodes that have ended.
        seconds: The time that it has trained for, including that before a resume.
        scalars: What went to TensorBoard at this step, by tag.
        score: The policy's score, if it was evaluated at this step. It compares with those of other runs.
    """

    step: int
    total_steps: int
    episodes: int
    seconds: float
    scalars: dict[str, float]
    score: Score | None = None
