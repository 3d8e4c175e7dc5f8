"""Putting a run's loop together on its environments, new or from its checkpoint."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from tfq.algorithms.registry import find
from tfq.config.groups import RecallSettings, relabels
from tfq.config.settings import Settings
from tfq.datasets.formats import READER
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.goals import Goals
from tfq.envs.transforms import Transform
from tfq.envs.vector.last_actions import with_last_actions
from tfq.envs.vector.sync import further_copy
from tfq.nn.encoders import users_encoder
from tfq.nn.preprocessing import Features
from tfq.replay.hindsight_outcomes import GoalOutcomes
from tfq.replay.off_policy import ReplayMemory
from tfq.replay.offline import LogMemory, MixedMemory
from tfq.runs.checkpoints import load_checkpoint, set_aside_later_checkpoints
from tfq.runs.folder import RunFolder
from tfq.runs.migrations.flat_weights import name_flat_weights
from tfq.runs.state import Checkpoint
from tfq.spaces.critic_inputs import critic_leaves
from tfq.spaces.spec import EnvSpec, require_same_spaces
from tfq.spaces.table_columns import column_by_column
from tfq.training.environments import Environments
from tfq.training.inputs import Inputs
from tfq.training.launch import drop_state_of_old_env
from tfq.training.loop import Loop
from tfq.training.ray.cluster import Cluster
from tfq.training.ray.source import RaySource
from tfq.training.resources import Machine, fitted_machine, keep_freed_memory, require_memory
from tfq.training.sources import LocalSource, NoSource, Source
from tfq.training.warm_start.start import warm_start
from tfq.utils.errors import UsageError
from tfq.utils.references import is_users_code

log = logging.getLogger(__name__)


def build_loop(
    settings: Settings,
    folder: RunFolder,
    inputs: Inputs,
    transforms: Sequence[Transform],
    cluster: Cluster | None,
    resources: ExitStack,
) -> tuple[Loop, Checkpoint | None, Machine]:
    """Returns the loop, the checkpoint's state if any, and what it computes on. `resources` gets what to close.

    With a cluster, its actors collect, and the environments here only show the spaces and evaluate.
    """
    environments, parent = inputs.environments, inputs.parent

    def make_source(loop: Loop) -> Source:
        # Before the first reset, since cloning plays in the same environment.
        if parent and parent.state and not state:
            loop.ranges.restore(parent.state["loop"]["ranges"] or {})
        if isinstance(loop.memory, LogMemory | MixedMemory) and not state:
            loop.memory.logged.show_to(loop.policy.normalizer, loop.ranges)
        if parent and not state:
            folder.update_status(parent=warm_start(settings, parent, loop, environments))
        if isinstance(loop.memory, LogMemory):
            return NoSource(loop.memory.logged)
        assert environments
        if relabels(settings):
            _add_hindsight(settings, loop, environments, bool(cluster), resources)
        if cluster:
            envs = with_last_actions(environments.envs, loop.policy.body.action_memory)
            return RaySource(settings, loop, environments.recipe, envs, cluster)
        return LocalSource(settings, loop.acting, environments.envs)

    features = Features(inputs.spec.observations, settings)
    features.warn_of_idle(settings)
    require_memory(find(settings.algo), settings.by_seat(inputs.spec.agents), inputs.spec, features)
    state = load_checkpoint(folder, settings)
    if state and settings.enforced_eval_share and state["settings"]["eval_freq"] != repr(settings.eval_freq):
        log.warning(f"eval_share still leaves evaluations out. For all of them, set it to null in {folder.config}.")
    _lay_out_table(settings, inputs, state or (parent.state if parent else None))
    if state and inputs.log and state["loop"]["data"] != inputs.log.fingerprint:
        misread = ", or the release that began the run misread its values" if inputs.reader < READER else ""
        raise UsageError(
            f"{settings.data} has changed since this run was saved{misread}, so it cannot go on. If it has changed, "
            "give the old data with --data. Or learn on in another run, with "
            f"--init {shlex.quote(str(folder.path))}"
        )
    # A stored policy keeps the mapping of actions that it was trained with.
    spec = EnvSpec.from_json(state["spec"]) if state else parent.spec_for(inputs.spec) if parent else inputs.spec
    if not spec.has_spaces_of(inputs.spec) or spec.agents != inputs.spec.agents:
        raise UsageError("The environment's spaces have changed since this run was saved, so it cannot go on.")
    if environments and environments.eval_env:
        unseen = [leaf.name for leaf in critic_leaves(spec.observations, settings.critic_inputs)]
        trained, judged = (each.spec.without(unseen) for each in (environments.envs, environments.eval_env))
        require_same_spaces(trained.as_long_as(judged), judged)
    machine = resources.enter_context(fitted_machine(settings, features.has_images, folder.status()))
    resources.callback(inputs.close)
    loop = Loop(settings.model_copy(update={"precision": machine.precision}), spec, make_source, transforms, inputs.log)
    resources.callback(loop.close)
    first = loop.source.playing_observation()
    assert first
    features.warn_of_size(first)
    if state:
        name_flat_weights(state, loop.learner)
        drop_state_of_old_env(state, state["env"], settings.env)
        loop.restore(state["loop"], state["last"])
        set_aside_later_checkpoints(folder, loop.step)
    elif users_encoder(loop.policy.network.model):
        from tfq.training.export_checkpoint import require_exportable

        require_exportable(settings, loop.policy, first)
    # Only now, since restoring relies on each chunk of the buffer going back to the system.
    keep_freed_memory()
    return loop, state, machine


def _lay_out_table(settings: Settings, inputs: Inputs, earlier: Checkpoint | None) -> None:
    """A table's columns have to suit the network of an earlier checkpoint, or else the user's own encoder."""
    if not (inputs.log and inputs.spec.is_table):
        return
    spec = inputs.log.spec
    if earlier:
        inputs.log = inputs.log.widened_to(EnvSpec.from_json(earlier["spec"]).with_frames(1))
    elif is_users_code(settings.encoder):
        inputs.log = replace(inputs.log, spec=replace(spec, observations=column_by_column(spec.observations)))
    if inputs.log.spec is not spec:
        inputs.spec = replace(inputs.spec, observations=inputs.log.spec.with_frames(settings.frame_stack).observations)


def _add_hindsight(
    settings: RecallSettings, loop: Loop, environments: Environments, is_remote: bool, resources: ExitStack
) -> None:
    """Rewards are computed in this process, by a copy that stays open."""
    if not isinstance(loop.memory, ReplayMemory):
        raise UsageError(f"her needs tfq's replay memory, and {settings.algo} has one of its own.")
    player = next((copy for copy in environments.envs.copies if isinstance(copy, CheckedEnv) and not is_remote), None)
    player = player or resources.enter_context(closing(further_copy(environments.recipe)))
    outcomes = GoalOutcomes(Goals(player), settings.her_follows_step, settings.clip_rewards)
    loop.memory.relabel_goals(outcomes, settings.her, settings.n_sampled_goal)
