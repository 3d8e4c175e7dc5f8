"""A short test of whether the policy that a run starts from is still of use."""

from functools import partial

import numpy as np

from tfq.config.settings import Settings
from tfq.evaluation.playoff import earns_clearly_more, playoff, steps_in
from tfq.evaluation.verdict import Arena
from tfq.policies.backends.live import LiveModel
from tfq.policies.metadata import Description
from tfq.policies.policy import InferencePolicy
from tfq.training.environments import Environments
from tfq.training.loop import Loop
from tfq.training.warm_start.parent import OfNoUse
from tfq.utils.seeding import Stream, episode_seed, generator

_SHARE_OF_STEPS, _FIRST_EPISODES = 0.03, 5


def require_use(settings: Settings, loop: Loop, environments: Environments) -> None:
    """A policy that loses to a constant action is confidently wrong, and unlearning takes longer than learning."""
    assert environments.eval_env
    arena = Arena(environments.eval_env, environments.eval_recipe, settings.eval_max_steps, settings.enforced_budget)
    # A timed run has no steps yet, and evaluates about ten times.
    steps = int(_SHARE_OF_STEPS * (settings.steps if settings.stages is None else 10 * settings.eval_freq))
    live = LiveModel(loop.policy, Description.of(settings, loop.policy, {}), loop.memory.reward_scale, loop.settle)
    policies = InferencePolicy(live.at(environments.envs.spec)), arena.best_constant(steps, np.inf)
    next_seed = partial(episode_seed, generator(settings.seed, Stream.SELECTION, 5), Stream.SELECTION)
    players = [partial(arena.play, each) for each in policies]
    ours, constant = playoff(players, next_seed, _FIRST_EPISODES, lambda so_far: steps_in(so_far) / max(steps, 1))
    if constant.score.keeps_limit and ours.is_stopped_as(constant) and earns_clearly_more(constant, ours):
        raise OfNoUse(
            f"{settings.init} scores {ours.mean_return:.6g} here, clearly less than the {constant.mean_return:.6g} of "
            f"{constant.name}. So this run starts from nothing. To start from it all the same, set fit_to_task=false."
        )
