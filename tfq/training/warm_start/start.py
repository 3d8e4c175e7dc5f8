"""`init`: giving a new run the policy of an old run, an export or a rule."""

import copy
import logging
import math
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from tfq.config.groups import LogSettings
from tfq.config.settings import Settings
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.turns import as_turn_based
from tfq.envs.vector.last_actions import LastActions
from tfq.envs.vector.sync import further_copy
from tfq.evaluation.best_constant import find_constant
from tfq.evaluation.binding import bind, bind_rival
from tfq.evaluation.episodes import default_cap, episode_seeds, play, time_steps
from tfq.nn.policy import Policy
from tfq.nn.preprocessing import Features
from tfq.policies.sources import opened
from tfq.replay.normalization import ObservationNormalizer
from tfq.replay.offline import LogMemory
from tfq.replay.reward_scale import RewardScaleState
from tfq.runs.migrations.flat_weights import name_flat_weights
from tfq.runs.record import ParentRecord
from tfq.spaces.actions import for_step
from tfq.spaces.observations import Observation
from tfq.training.environments import Environments
from tfq.training.fit_to_task import is_fitted
from tfq.training.lineage import stored_rows
from tfq.training.loop import Loop
from tfq.training.warm_start.adapt_weights import Adapter, Unadaptable
from tfq.training.warm_start.dagger import clone
from tfq.training.warm_start.grow_weights import Growth
from tfq.training.warm_start.parent import Parent, differ_in_bounds
from tfq.training.warm_start.trial import require_use
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream, episode_seed, generator

log = logging.getLogger(__name__)

_MOST_NUMBERS = 2**24
_SEARCH_FOR_A_CLONED_STEP = 6
_MOST_STEPS, _SHARE_OF_STEPS, _FEWEST_STEPS = 1000, 0.1, 32
# Of its old deviation, below which a feature has moved. A good policy keeps to a small part of what it has seen.
_NARROWEST_IN_A_LOG, _NARROWEST_IN_PLAY = 0.2, 1e-3
# Times the old reward scale, or as much below it. A log's rewards that differ more are in another unit.
_MOST_REWARD_RATIO = 3


def warm_start(settings: Settings, parent: Parent, loop: Loop, environments: Environments | None) -> ParentRecord:
    """Returns what `run.json` records of the parent."""
    record: ParentRecord = {"source": str(parent.source)}
    # A log has been shown to the normaliser by now, and the old run's statistics are about to replace the result.
    of_log = copy.deepcopy(loop.policy.normalizer)
    if not parent.obstacle:
        try:
            _take_weights(settings, parent, loop, adapter := Adapter(loop))
        except Unadaptable as error:
            parent.obstacle = str(error)
        except UsageError:
            parent.obstacle = "its layers are others"
    if isinstance(settings, LogSettings):
        parent.require_weights(settings)
    if parent.obstacle:
        assert environments
        log.info(f"Cloning {parent.source} in {settings.clone_steps:,} steps of play, since {parent.obstacle}.")
        record["how"] = "cloned"
        _clone(settings, parent, loop, environments, record)
    else:
        assert parent.state
        loop.lineage.inherit(stored_rows(parent.state["loop"]), parent.state["loop"]["learned_from"])
        record |= {"how": "weights", "step": parent.snapshot["step"]}
        log.info(f"Starting from the weights and the normaliser of {parent.source}, at its step {record['step']:,}.")
        for caution in settings.cautions_with_weights():
            log.warning(caution)
    if environments and environments.eval_env and is_fitted(settings):
        require_use(settings, loop, environments)
    for network in (loop.policy.network, loop.policy.critic):
        if network:
            loop.updater.variables.copy_to_clones(network)
    if not parent.obstacle:
        # The first evaluation is of the old policy exactly, even where new statistics cannot keep it so.
        with loop.from_first_round():
            if moved := _refit(settings, loop, environments, adapter, of_log):
                log.info(f"The statistics of {', '.join(moved):.300} are fitted anew, since the values have moved.")
    return record


def _take_weights(settings: Settings, parent: Parent, loop: Loop, adapter: Adapter) -> None:
    """Optimizers start afresh: their moments describe the old task."""
    adapter.require_fit(parent.spec)
    assert parent.state
    name_flat_weights(parent.state, loop.learner)
    policy, variables, stored = loop.policy, loop.updater.variables, parent.state["loop"]
    own = variables.values(optimizers=False)
    learned = {path: each for path, each in stored["learner"].items() if path in own and own[path].dtype.kind == "f"}
    if "ent_coef" in parent.resets:
        learned.pop("temperature/log", None)
    first_values = {
        name: values
        for name, values in policy.network.named(policy.weights.copy()).items()
        if ("log_std_init" in parent.resets and name.startswith("log_std/"))
        or ("noisy_std" in parent.resets and name.endswith("_noise"))
    }
    snapshot = parent.snapshot
    if parent.trained_on.is_table:
        features = Features(parent.trained_on.observations, settings), policy.features
        grown = Growth(variables.networks(), features, (parent.trained_on.actions, policy.spec.actions))
        learned = {path: grown(each) if isinstance(each, dict) else each for path, each in learned.items()}
        critic = snapshot["critic"]
        snapshot = snapshot | {"weights": grown(snapshot["weights"]), "critic": grown(critic) if critic else None}
    # Nothing changes unless all fits.
    values = variables.joined(learned)
    variables.assign(values)
    policy.load(snapshot)
    adapter.follow_spaces(parent.spec)
    policy.set_weights(policy.network.joined(policy.network.named(policy.weights) | first_values))
    _take_reward_scale(stored["reward_scale"], loop)


def _take_reward_scale(stored: RewardScaleState, loop: Loop) -> None:
    """Under a scale of their own, rewards in another unit meet values of the size that the critics have."""
    scale = loop.memory.reward_scale
    own_state, own_value = scale.state(), scale.value
    scale.restore(stored | {"sums": own_state["sums"]})
    if own_state["count"] and not 1 / _MOST_REWARD_RATIO < own_value / scale.value < _MOST_REWARD_RATIO:
        scale.restore(own_state)


def _refit(
    settings: Settings, loop: Loop, environments: Environments | None, adapter: Adapter, fresh: ObservationNormalizer
) -> list[str]:
    """To any log, which `fresh` has seen, and to a little play if the run plays. Returns what has moved."""
    if not fresh.of_numbers:
        return []
    if isinstance(loop.memory, LogMemory):
        return adapter.refit(fresh, _NARROWEST_IN_A_LOG)
    assert environments
    row = sum(math.prod(leaf.shape) for leaf in loop.policy.spec.observations.leaves)
    steps = max(_FEWEST_STEPS, min(_MOST_STEPS, int(_SHARE_OF_STEPS * settings.steps), _MOST_NUMBERS // row))
    with ExitStack() as stack:
        played = _played(settings, loop.policy, _player(environments, stack), steps)
    fresh.add(played)
    if fresh.stand_ins:
        fresh.add(played | {name: played[source] for name, source in fresh.stand_ins.items()})
    return adapter.refit(fresh, _NARROWEST_IN_PLAY)


def _played(settings: Settings, policy: Policy, player: CheckedEnv, steps: int) -> Observation:
    """What the policy sees in so many steps."""
    random, seen, actions = generator(settings.seed, Stream.CLONING), list[Observation](), policy.spec.actions
    states: dict[int, np.ndarray | None] = {}

    def act(observation: Observation) -> Any:
        seen.append({name: np.array(value)[None] for name, value in observation.items()} | last.inputs)
        seat = player.turn.seat if player.turn else 0
        distribution, _, states[seat] = policy.decide(
            seen[-1], states.get(seat, policy.initial_state(1)), np.zeros(1, bool)
        )
        return for_step(actions, last.take(actions.to_env(distribution.greedy(), np)))[0]

    while len(seen) < steps:
        states.clear()
        last = LastActions(policy.body.action_memory)
        cap = min(default_cap(player) or steps, steps - len(seen))
        list(time_steps(act, player, episode_seed(random, Stream.TRAINING), cap, "an episode of the starting policy"))
    return {name: np.concatenate([row[name] for row in seen]) for name in seen[0]}


def _player(environments: Environments, stack: ExitStack) -> CheckedEnv:
    copies = environments.envs.copies
    player = copies[0] if copies and isinstance(copies[0], CheckedEnv) else None
    return as_turn_based(player or stack.enter_context(closing(further_copy(environments.recipe))))


def _within_bounds_of(parent: Parent, player: CheckedEnv) -> CheckedEnv:
    """A run can play, and teach, where the bounds of actions are wider than its own."""
    old, new = parent.spec.actions if parent.state else None, player.spec.actions
    if not (old and differ_in_bounds(old, new)):
        return player
    if not new.contains(old.to_env(np.array([[-np.inf], [np.inf]], np.float32).repeat(old.width, 1), np)):
        return player
    narrower = copy.copy(player)
    narrower.spec = replace(player.spec, actions=old)
    return narrower


def _clone(settings: Settings, parent: Parent, loop: Loop, environments: Environments, record: ParentRecord) -> None:
    with ExitStack() as stack:
        source, player = stack.enter_context(opened(settings.init)), _player(environments, stack)
        if source.description:
            loop.lineage.inherit(source.learned_rows(), source.description.learned_from)
        if player.spec.agents and loop.policy.state_size:
            raise UsageError(
                "For a team, a recurrent policy can only start from a run with the same network. It cannot clone."
            )
        find_constant(source, player, _SEARCH_FOR_A_CLONED_STEP * settings.clone_steps, settings.enforced_budget)
        teacher = bind_rival(source, _within_bounds_of(parent, player), environments.recipe)
        if environments.eval_env:
            judge = _within_bounds_of(parent, environments.eval_env)
            seeds = episode_seeds(settings.seed, Stream.SELECTION, settings.eval_episodes)
            record["mean_return"] = play(bind(source, judge), judge, seeds, settings.eval_max_steps).mean_return
            log.info(f"Its evaluation return is {record['mean_return']:.6g}.")
        record["mismatch"] = clone(settings, loop.policy, teacher, player)
