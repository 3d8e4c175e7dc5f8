"""Putting a run's loop together on its environments, new or from its checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tfq.algorithms.registry import find
from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.core.spec import EnvSpec
from tfq.envs.transforms import Transform
from tfq.evaluation.playing import require_same_spaces
from tfq.exporting.publishing import require_exportable
from tfq.nn.features import Features
from tfq.storage.checkpoints import load_checkpoint, set_aside_later_checkpoints
from tfq.storage.folder import RunFolder
from tfq.training.cluster.connection import Cluster
from tfq.training.cluster.ray_source import RaySource
from tfq.training.environments import Environments
from tfq.training.footprint import require_memory
from tfq.training.loop import Loop
from tfq.training.machine import fitted_machine, keep_freed_memory
from tfq.training.migration import migrate
from tfq.training.moves import leave_behind
from tfq.training.source import LocalSource, Source


def assemble(
    settings: Settings,
    folder: RunFolder,
    environments: Environments,
    transforms: Sequence[Transform],
    cluster: Cluster | None,
    resources: ExitStack,
) -> tuple[Loop, dict[str, Any], int]:
    """The loop, the checkpoint's state if there is one, and the number of threads. `resources` gets what to close.

    With a cluster, its actors collect, and the environments here only show the spaces and evaluate.
    """
    envs = environments.envs

    def make_source(loop: Loop) -> Source:
        if cluster:
            return RaySource(settings, loop, environments.recipe, envs, cluster)
        return LocalSource(settings, loop.policy, envs)

    features = Features(envs.spec.observations, settings)
    features.warn_of_idle(settings)
    require_memory(find(settings.algo), settings, envs.spec, features)
    state = load_checkpoint(folder, settings) or {}
    spec = EnvSpec.from_json(state["spec"]) if state else envs.spec
    if not spec.has_spaces_of(envs.spec):
        raise UsageError("The environment's spaces have changed since this run was saved, so it cannot go on.")
    if environments.judge:
        require_same_spaces(spec, environments.judge.spec)
    threads = resources.enter_context(fitted_machine(settings, features.has_images, folder.status().get("threads")))
    resources.callback(environments.close)
    loop = Loop(settings, spec, make_source, transforms)
    resources.callback(loop.source.close)
    first = loop.source.playing_observation()
    assert first
    features.warn_of_size(first)
    if state:
        migrate(state, loop.learner)
        leave_behind(state, state["env"], settings.env)
        loop.restore(state["loop"], state["last"])
        set_aside_later_checkpoints(folder, loop.step)
    else:
        require_exportable(settings, loop.policy, first)
    if features.has_images:
        # Only now, since restoring relies on each chunk of the buffer going back to the system.
        keep_freed_memory()
    return loop, state, threads
