"""Which algorithms to try on an environment, by its traits and by how many steps the time allows."""

from tfq.algorithms.fitting import steps_within
from tfq.algorithms.registry import find
from tfq.config.fields import Values
from tfq.config.settings import Settings
from tfq.envs.profile import TaskProfile
from tfq.experiments.automatic.portfolio import Candidate, Shortlist, Wish, in_lanes
from tfq.training.fit_to_task import profile_of
from tfq.training.request import OpenRequest
from tfq.training.warm_start.parent import network_of

# With fewer steps, or with fewer episodes, replay learns more than these do.
_STEPS_FOR_PPO, _EPISODES_FOR_ES = 200_000, 2_000
# A candidate takes several seconds to compile and to export, and its first results say little of its last.
_SECONDS_FOR_A_CANDIDATE = 20
_STACKED: Values = {"frame_stack": 4}
_RECURRENT: Values = {"recurrent": "gru", "recurrent_size": 16}


def env_candidates(request: OpenRequest, seconds: float, cores: int) -> list[Candidate]:
    """`seconds` is what each core has for training."""
    plain = request.plain_settings(("ppo", "dqn", "sac"))
    task = profile_of(plain, 0, seconds)
    shortlist = Shortlist(lambda wish: request.settings(wish.algo, wish.changes, seconds * wish.weight, task))
    for wish in _wishes(task, seconds, plain):
        names = [each.name for each in shortlist.candidates]
        is_full = len(names) >= cores and (wish.weight == 1 or seconds * wish.weight < _SECONDS_FOR_A_CANDIDATE)
        is_overruled = wish.variant and request.sets_any(wish.changes)
        if not (is_full or is_overruled or wish.name in names or find(wish.algo).refuses(task.spec)):
            shortlist.consider(wish)
    return in_lanes(shortlist.final(), cores)


def _wishes(task: TaskProfile, seconds: float, plain: Settings) -> list[Wish]:
    """Returns the most promising first. One with the weight 1 needs a core to itself."""
    steps = steps_within(seconds, task, 0)
    replay = "dqn" if task.spec.actions.space == "Discrete" else "sac"
    # Only its course shows which plant an episode has drawn. A recurrent state ships in the export, unlike a stack.
    is_drawn, parent = bool(plain.randomize or plain.action_delay), network_of(plain.init)
    needs_memory = task.needs_memory or is_drawn
    remembering = _RECURRENT if is_drawn or task.spec.observations.lists else _STACKED
    first = [Wish(parent["algo"], changes=parent)] if parent.get("algo") in ("ppo", "dqn", "sac") else []
    searches = task.is_small and task.episodes_end and steps / task.horizon >= _EPISODES_FOR_ES
    if steps < _STEPS_FOR_PPO or not (task.is_small or replay == "dqn"):
        first += [Wish(replay), Wish("ppo", 0.5 if needs_memory else 1)]
        first += [Wish("ppo", 0.5, "memory", remembering)] if needs_memory else []
    elif needs_memory:
        first += [Wish("ppo", 1, "memory", remembering), Wish("ppo", 0.5), Wish(replay, 0.5)]
    else:
        first += [Wish("ppo"), Wish(replay, 0.5), *([Wish("es", 0.5)] if searches else [])]
    return [
        *first,
        Wish("ppo", 1, "curious", {"ent_coef": 0.01, "gae_lambda": 0.98}),
        Wish(replay, 1, "wide", {"net_arch": [256, 256]}),
        Wish("ppo", 1, "memory", remembering),
        Wish("ppo", 1, "wide", {"net_arch": [128, 128], "activation": "relu"}),
        # For a setting of the user's that only some algorithms have.
        *map(Wish, ("sac", "td3", "es", "a2c")),
    ]
