"""`init`: giving a new run the policy of an old run, an export or a rule."""

import logging
from contextlib import ExitStack, closing
from typing import Any

from tfq.config.families import LogSettings
from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.core.seeding import Stream
from tfq.envs.player import Player
from tfq.envs.turns import one_by_one
from tfq.envs.vector import further_copy
from tfq.evaluation.loading import opened
from tfq.evaluation.playing import episode_seeds, play
from tfq.evaluation.seating import rival_at, seated
from tfq.training.cloning import clone
from tfq.training.environments import Environments
from tfq.training.loop import Loop
from tfq.training.migration import migrate
from tfq.training.parents import Parent

log = logging.getLogger(__name__)


def warm_start(settings: Settings, parent: Parent, loop: Loop, environments: Environments | None) -> dict[str, Any]:
    """Returns what `run.json` records of the parent."""
    record: dict[str, Any] = {"source": str(parent.source)}
    if not parent.obstacle:
        try:
            _take_weights(parent, loop)
        except UsageError:
            parent.obstacle = "its layers are others"
    if isinstance(settings, LogSettings):
        parent.require_weights(settings)
    if parent.obstacle:
        assert environments
        log.info(f"Cloning {parent.source} in {settings.clone_steps:,} steps of play, since {parent.obstacle}.")
        record |= {"how": "cloned", **_clone(settings, loop, environments)}
    else:
        record |= {"how": "weights", "step": parent.snapshot["step"]}
        log.info(f"Starting from the weights and the normaliser of {parent.source}, at its step {record['step']:,}.")
        for caution in settings._cautions_with_weights():
            log.warning(caution)
    for network in (loop.policy.network, loop.policy.critic):
        if network:
            loop.updater.variables.copy_to_clones(network)
    return record


def _take_weights(parent: Parent, loop: Loop) -> None:
    """Optimizers start afresh: their moments describe the old task."""
    migrate(parent.state, loop.learner)
    policy, variables, stored = loop.policy, loop.updater.variables, parent.state["loop"]
    own = variables.values(optimizers=False)
    learned = {path: each for path, each in stored["learner"].items() if path in own and own[path].dtype.kind == "f"}
    # Nothing changes unless all fits.
    values = variables.joined(learned)
    variables.assign(values)
    policy.load(parent.snapshot)
    scale = loop.memory.reward_scale
    scale.restore(stored["reward_scale"] | {"sums": scale.state()["sums"]})


def _clone(settings: Settings, loop: Loop, environments: Environments) -> dict[str, float]:
    with ExitStack() as stack:
        source, copies = stack.enter_context(opened(settings.init)), environments.envs.copies
        player = copies[0] if copies and isinstance(copies[0], Player) else None
        player = one_by_one(player or stack.enter_context(closing(further_copy(environments.recipe))))
        if player.spec.agents and loop.policy.state_size:
            raise UsageError(
                "For a team, a recurrent policy can only start from a run with the same network. It cannot clone."
            )
        teacher, found = rival_at(source, str(settings.init), player, environments.recipe), {}
        if judge := environments.judge:
            seeds = episode_seeds(settings.seed, Stream.SELECTION, settings.eval_episodes)
            found["mean_return"] = play(seated(source, judge), judge, seeds, settings.eval_max_steps).mean_return
            log.info(f"Its evaluation return is {found['mean_return']:.6g}.")
        return found | {"mismatch": clone(settings, loop.policy, teacher, player)}
