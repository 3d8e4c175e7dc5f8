"""`tfq.start`: one run as an iterator of reports."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tfq.envs.factory import EnvSource
from tfq.envs.transforms import Transform
from tfq.policies.loaded_policy import LoadedPolicy
from tfq.training.launch import begin
from tfq.training.request import request_for
from tfq.training.results import Report, TrainedRun

if TYPE_CHECKING:
    from tfq.training.trainer import Trainer


class Training:
    """A run in progress, as `start` returns it.

    Iterate over it to train, which yields a `Report` from time to time, and call `finish` for the export. Leaving its
    `with` block without that saves the run for `resume`.
    """

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer

    @property
    def policy(self) -> LoadedPolicy:
        """A policy that plays the live weights, as `load` plays an export. Playing changes nothing in the run."""
        return self._trainer.policy

    def log(self, tag: str, value: float) -> None:
        """Writes a scalar of your own to TensorBoard, at the current step.

        Args:
            tag: Its name, such as `"mine/profit"`.
            value: The number.
        """
        self._trainer.log(tag, value)

    def set(self, **changes: Any) -> None:
        """Changes a setting from the next update on. `config.yaml` follows, so a resumed run keeps the change.

        Args:
            **changes: Only `learning_rate` can be set, to a number or a schedule.
        """
        self._trainer.set(**changes)

    def finish(self) -> TrainedRun:
        """Ends the run where it stands: evaluates, saves, draws the curves and exports.

        Returns:
            The finished run.

        Raises:
            RunError: No policy has kept `cost_limit`, so none was exported.
        """
        return self._trainer.finish()

    def __iter__(self) -> Iterator[Report]:
        return self

    def __next__(self) -> Report:
        return next(self._trainer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._trainer.stop()


def start(
    algo: str | type | None = None,
    env: EnvSource | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    **settings: Any,
) -> Training:
    """Starts one run, and leaves its loop to you. Use the result in a `with` block.

    Args:
        algo: The name of an algorithm, or your own as a class or as `module:Class`.
        env: A Gymnasium id, `module:factory`, an environment, or a function that makes one.
        out: The run's folder. By default, it is a new `runs/ALGO_ENV_N`.
        config: A YAML file of settings. The other arguments win over it.
        transforms: Functions from a `Rollout` to a `Rollout`. Only the learner sees their result.
        ray: The address of a running Ray cluster, for the setting `actors`.
        **settings: Any setting, as in `train`.

    Returns:
        The run in progress, which is an iterator of reports.
    """
    return Training(begin(request_for(algo, env, config, settings).settings, out, transforms, ray))
