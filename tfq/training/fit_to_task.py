"""The settings that a task without a preset gets in its place: fitted to its traits and to the length of the run."""

from collections.abc import Callable, Collection
from dataclasses import replace

from tfq.algorithms.fitting import Effort
from tfq.algorithms.registry import find
from tfq.config.fields import Values
from tfq.config.groups import LogSettings, relabels
from tfq.config.settings import Settings
from tfq.envs.isolation.surroundings import Surroundings
from tfq.envs.profile import TaskProfile
from tfq.evaluation.probe import probe
from tfq.runs.environments import training_recipe
from tfq.training.signals import watched_for_hanging
from tfq.training.warm_start.parent import stored_run
from tfq.utils.references import is_users_code

_SHORTEST_FITTED_RUN = 5_000
_MOST_PROBING_STEPS, _PROBING_SHARE = 10_000, 0.05
_EVALUATIONS, _SHARE_OF_AN_EVALUATION, _MOST_EPISODES = 10, 0.01, 2_000


def is_fitted(settings: Settings) -> bool:
    """Whether tfq may spend some play on deciding how to train."""
    return settings.fit_to_task and settings.steps >= _SHORTEST_FITTED_RUN and not isinstance(settings, LogSettings)


def profile_of(settings: Settings, steps: int, seconds: float | None) -> TaskProfile:
    """Probes the training environment, for a small share of the run."""
    recipe = replace(training_recipe(settings), is_strict=True)
    with Surroundings(), watched_for_hanging():
        if seconds:
            return probe(recipe, _MOST_PROBING_STEPS, _PROBING_SHARE * seconds)
        return probe(recipe, min(int(_PROBING_SHARE * steps), _MOST_PROBING_STEPS))


def fitted_values(
    settings: Settings, given: Collection[str], seconds: float | None, profile: Callable[[int], TaskProfile]
) -> Values:
    """`settings` has the plain defaults but for the keys that were `given`. `profile` takes the steps of the run."""
    # Hindsight and remote actors have defaults of their own, and a user's algorithm has its author's.
    if isinstance(settings, LogSettings) or is_users_code(settings.algo) or relabels(settings) or settings.actors:
        return {}
    algorithm = find(settings.algo)
    steps = settings.steps if "steps" in given else algorithm.fitted_steps or settings.steps
    parent = stored if (stored := stored_run(settings.init)).get("algo") == settings.algo else {}
    is_short = steps < _SHORTEST_FITTED_RUN
    if is_short and not parent.get("center_rewards"):
        return {}
    task = profile(max(steps, _SHORTEST_FITTED_RUN))
    if algorithm.refuses(task.spec):
        return {}
    if seconds:
        forecast = algorithm.steps_within(seconds, task)
        steps = min(steps, forecast) if "steps" in given else forecast
    fitted = algorithm.fitted(settings, task, Effort(steps, seconds))
    network = fitted.network
    if parent and any(parent.get(key) != value for key, value in network.items() if key not in given):
        network = {}
    if is_short:
        return network
    has_own_copies = task.spec.is_batched and not task.can_be_copied
    batches = {} if has_own_copies or any(key in given for key in fitted.batches) else fitted.batches
    evaluation = {} if "eval_freq" in given else _evaluation(settings, task, steps, bool(seconds))
    length = {} if task.has_images and not seconds else {"steps": steps, "checkpoint_freq": max(steps // 4, 1)}
    return {**length, **evaluation, **fitted.learning, **batches, **network}


def _evaluation(settings: Settings, task: TaskProfile, steps: int, is_timed: bool) -> Values:
    """Short episodes are noisy and cheap, so they are played in greater number."""
    affordable = int(_SHARE_OF_AN_EVALUATION * steps / task.horizon)
    least = 2 if is_timed and not settings.enforced_budget else settings.eval_episodes
    episodes = min(max(affordable, least), _MOST_EPISODES)
    values = {"eval_freq": max(steps // _EVALUATIONS, 1), "eval_episodes": episodes}
    return {**values, "eval_share": None if episodes <= 2 * affordable else settings.eval_share}
