"""`tfq.export`: a stored run's policy as the next version in a folder, if it scores enough."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval, Predicate

from tfq.api.evaluate import FEWEST_PAIRED_EPISODES
from tfq.config.scenarios import ScenarioGrid, read_scenarios
from tfq.config.settings import Settings
from tfq.datasets.leakage.learned_rows import to_bytes
from tfq.envs.factory import EnvRecipe, EnvSource
from tfq.evaluation.episodes import episode_seeds
from tfq.evaluation.gate.bounds import parse_bounds
from tfq.evaluation.gate.by_playing import by_playing
from tfq.evaluation.gate.from_a_log import from_a_log
from tfq.evaluation.gate.requirements import Requirements
from tfq.evaluation.ope.estimate import EvaluationData, is_logged, require_data_for
from tfq.evaluation.ope.leakage import rows_of_old_run
from tfq.policies.export_folder import FORMATS, LITERT, SAVED_MODEL
from tfq.policies.limits_file import GivenLimits
from tfq.policies.sources import Source, require_source
from tfq.runs.checkpoints import load_checkpoint
from tfq.runs.environments import selection_recipe, training_recipe
from tfq.runs.folder import RunFolder
from tfq.runs.objects import FOR_THE_POLICY, objects_held_by, require_objects, restored
from tfq.spaces.spec import EnvSpec
from tfq.training.export_checkpoint import NEEDED, export_state
from tfq.training.lineage import stored_rows
from tfq.utils.arguments import Count, Expected, Place, Switch, check_argument, checked, path_of
from tfq.utils.errors import RunError, UsageError
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)

_FOR_PLAYING = ("eval_env", "wrappers")


Format = Annotated[str, Predicate(FORMATS.__contains__), Expected(" or ".join(FORMATS))]
Which = Annotated[Literal["best", "last"], Expected("best or last")]
Chance = Annotated[float, Interval(gt=0, le=1), Expected("above 0, and at most 1")]
_PairedCount = Annotated[int, Interval(ge=FEWEST_PAIRED_EPISODES), Expected("a whole number from 2 up")]


@checked
def export(
    run: Place,
    to: str | Path,
    *,
    format: Format = SAVED_MODEL,
    quantize: Switch = False,
    checkpoint: Which | None = None,
    min_return: float | None = None,
    beat: Source | None = None,
    require: str | Sequence[str] = (),
    scenarios: ScenarioGrid | None = None,
    episodes: Count | None = None,
    env: EnvSource | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    data: Any = None,
    columns: Any = None,
    outcomes: Any = None,
    missing_reward: float | None = None,
    gamma: float | None = None,
    explore: Chance | None = None,
    limits: GivenLimits | None = None,
    **objects: Any,
) -> Path:
    """Publishes a run's policy as the next version in a folder, if it passes the gate that you ask for.

    With `min_return`, `beat` or `require`, the gate also keeps out a policy that is clearly worse than the newest
    version in `to`, or than the best constant action. A run with a `cost_limit` is always played, and has to keep it.

    Args:
        run: A run's folder, or what `train` returned. It may still be running, since this takes no lock.
        to: The folder of versions to add one to.
        format: `"savedmodel"`, `"onnx"`, `"litert"` or `"c"`.
        quantize: Whether a LiteRT file gets int8 weights. It is refused if it is clearly worse than the float model.
        checkpoint: `"best"` or `"last"`. By default, it is the best, or the last where evaluation was off.
        min_return: Publishes only if the export reaches this mean return.
        beat: Publishes only if the export is clearly better than this rival, which is any source of `load`. With
            `data`, it may be `"logged"`, the policy behind the log.
        require: Publishes only if the export keeps these bounds, such as `"terminated<=0.01"`. Each is on the mean
            `return`, the share of episodes that `terminated`, or a form of `info` as `evaluate` takes it.
        scenarios: A grid of scenarios, as a dict or a YAML file. The gate then has to hold in each.
        episodes: How many fresh episodes the gate plays, in each scenario. By default, it is 100.
        env: The environment for the gate, in place of the run's. With `data`, it only gives the spaces.
        env_kwargs: Arguments for that environment.
        data: A log from which the gate estimates returns, so that nothing is played.
        columns: What the columns of `data` mean, as a dict or a YAML file.
        outcomes: A table of id and reward, for a decision log.
        missing_reward: The reward of a logged decision that has no outcome.
        gamma: The discount of an estimate. By default, it is 1.
        explore: The chance that the export's `sample` signature takes a random legal action.
        limits: The `inputs` that the export may act on and the `fallback` action outside them, as a dict or a YAML
            file. The export then has the output `fell_back`.
        **objects: The run's objects that have no importable name, if `run` is a path: `algo` and `encoder`, and for
            a gate that plays, `eval_env` and `wrappers`.

    Returns:
        The new version's folder.

    Raises:
        RunError: The gate refused the policy, or the export failed its verification. Nothing is published then.
    """
    if quantize and format != LITERT:
        raise UsageError("--quantize only serves --format litert. Add that, or leave it out.")
    evidence = EvaluationData.of(data, columns, outcomes, gamma, missing_reward)
    is_paired = beat is not None or quantize
    folder = RunFolder(path_of(run, "run"))
    has_budget = folder.config.is_file() and folder.values().get("cost_limit") is not None
    has_budget = has_budget and bool(
        restored(folder.config, "tfq.export", objects, objects_held_by(run)).enforced_budget
    )
    if has_budget and evidence:
        raise UsageError("This run has a cost_limit, which only playing can check. Leave out --data.")
    bounds, grid = parse_bounds(require), read_scenarios(scenarios)
    is_gated = min_return is not None or is_paired or has_budget or bool(bounds)
    for key in objects:
        if key not in (*FOR_THE_POLICY, *_FOR_PLAYING):
            raise UsageError(f"tfq.export takes no {key}. Its objects are algo, encoder, env, eval_env and wrappers.")
        if key in _FOR_PLAYING and (evidence or not is_gated):
            raise UsageError(
                f"{key} only serves min_return, beat, require or quantize, without data. Add that, or leave it out."
            )
    if not is_gated and (episodes is not None or env is not None or env_kwargs or evidence or grid):
        raise UsageError(
            "--data, --env-kwarg, --episodes, --scenarios and --env only serve --min-return, --beat, --require or "
            "--quantize. Add one, or leave them out."
        )
    if evidence and (bounds or grid):
        raise UsageError(
            "With --data nothing is played, so it cannot be combined with --require or --scenarios. "
            "--min-return bounds an estimate."
        )
    if grid and (twice := sorted(grid[0].kwargs.keys() & (env_kwargs or {}).keys())):
        raise UsageError(f"--env-kwarg and --scenarios both give {twice[0]}. Keep one.")
    if evidence and (episodes is not None or (env_kwargs and env is None)):
        raise UsageError("With --data nothing is played, so it cannot be combined with --episodes or --env-kwarg.")
    if not isinstance(to, str | os.PathLike):
        raise UsageError(f"to must be the path of a folder of versions, not a {type(to).__name__}.")
    require_data_for(beat, evidence)
    if beat is not None and not is_logged(beat):
        require_source(beat)
    count = check_argument(episodes or 100, "episodes", _PairedCount if is_paired else Count)
    folder.status()
    settings = restored(folder.config, "tfq.export", objects, objects_held_by(run))
    require_objects(settings, "tfq.export", FOR_THE_POLICY)

    required = Requirements(Path(to).absolute(), min_return, beat, settings.enforced_budget, bounds)
    kwargs = env_kwargs or {}
    gate: Callable[..., None] | None = None
    if evidence:
        gate = partial(
            from_a_log, required, evidence, None if env is None else EnvRecipe(env, kwargs, lists=settings.list_options)
        )
    played = _played(settings, env, kwargs) if is_gated and not evidence else None
    state = load_checkpoint(folder, settings, only=NEEDED)
    if state is None:
        raise RunError(
            f"{folder.path} has no checkpoint yet. Wait for the first one, or stop the run with Ctrl-C to save one."
        )
    if checkpoint == "best" and state["selection"]["best"] is None:
        raise UsageError(f"{folder.path} has not been evaluated, so it has no best policy. Use --checkpoint last.")
    if not stored_rows(state["loop"]) and (marks := state["loop"]["learned_from"]):
        spec = EnvSpec.from_json(state["spec"])
        if record := rows_of_old_run(folder, spec, marks):
            state["loop"] |= {"learned_rows": np.frombuffer(to_bytes([record]), np.uint8), "learned_from": None}
    if played:
        # A policy that was learned from a log reads lists as that had them, which no setting says.
        played = replace(played, lists=EnvSpec.from_json(state["spec"]).observations.options)
        seeds = episode_seeds(settings.seed, Stream.RELEASE, count)
        gate = partial(by_playing, required, played, grid, seeds, settings.eval_max_steps)
    # The environment may change the working folder while it is played.
    base = Path(to).absolute() if gate else Path(to)
    version = export_state(settings, state, base, checkpoint, gate, float(explore or 0), format, quantize, limits)
    return Path(to) / version.name


def _played(settings: Settings, env: EnvSource | None, kwargs: Mapping[str, Any]) -> EnvRecipe:
    require_objects(settings, "tfq.export", [*_FOR_PLAYING, *["env"] * (env is None)])
    if not (settings.env or env):
        raise UsageError("This policy was learned from a log, so judge it on one with --data, or name an --env.")
    recipe = selection_recipe(settings, training_recipe(settings, env))
    if env is not None and settings.eval_env:
        log.warning(f"--env has no effect, because the run's eval_env, {settings.eval_env}, is played.")
    return replace(recipe, kwargs={**recipe.kwargs, **kwargs})
