"""Starting and resuming a run. Whatever can be refused without TensorFlow is refused before it loads."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq.algorithms.conflicts import refuse_conflicts
from tfq.config.groups import LogSettings
from tfq.config.settings import STAGES, Settings
from tfq.config.types import scheduled
from tfq.datasets.formats import READER
from tfq.envs.batched.envs import BatchedEnvs
from tfq.envs.factory import NUM_ENVS, EnvSource
from tfq.envs.imports import import_callable, without_module
from tfq.envs.instances import named_env
from tfq.envs.transforms import Transform
from tfq.envs.vector.sync import automatic_kind
from tfq.policies.sources import require_source
from tfq.runs.checkpoints import load_checkpoint
from tfq.runs.environments import training_recipe
from tfq.runs.folder import RunFolder
from tfq.runs.objects import objects_in, require_objects, require_sendable, restored, with_objects
from tfq.runs.resolve import changed
from tfq.runs.state import Checkpoint
from tfq.training.allowance import Allowance
from tfq.training.environments import Environments
from tfq.training.fixed_batch import with_copies
from tfq.training.inputs import Inputs
from tfq.training.ray.cluster import Cluster
from tfq.training.warm_start.parent import OfNoUse
from tfq.utils.errors import UsageError
from tfq.utils.references import Named, is_placeholder, is_users_code, target_of

if TYPE_CHECKING:
    from tfq.training.trainer import Trainer


log = logging.getLogger(__name__)


def _with_env(settings: Settings, name: str | None) -> Settings:
    """Moves the settings to `name`. An `eval_env` stands for the old environment, and would choose its policy."""
    if name is None or not _differ(name, settings.env):
        return settings
    if is_placeholder(settings.env) or not settings.eval_env:
        return changed(settings, {"env": name})
    log.warning(
        f"eval_env, {settings.eval_env}, was chosen for {settings.env}, so it is dropped with its arguments, and the "
        f"run is evaluated on {name}. config.yaml may name another."
    )
    return changed(settings, {"env": name, "eval_env": None, "eval_env_kwargs": {}})


def _differ(one: str, other: str) -> bool:
    """An id may be given with its module or without, but two modules may register different things under it."""
    return one != other and one != without_module(other) and without_module(one) != other


def drop_state_of_old_env(state: Checkpoint, old: str, new: str) -> None:
    """Drops from a checkpoint's state what is only true of the environment that it was made in."""
    if is_placeholder(old) or not _differ(new, old):
        return
    log.warning(
        f"This run was trained on {old} up to step {state['step']:,}, and goes on with {new}. It keeps its weights, "
        "but neither the scores nor the replayed steps of the old environment."
    )
    state["selection"] |= {"latest": None, "best": None, "runners_up": []}
    state["logbook"]["recent"] = []
    state["loop"]["memory"].pop("buffer", None)


def with_schedules_tried(settings: Settings) -> Settings:
    """Each function is imported once, and one that fails at either end does so before the first step."""
    functions = {}
    for key in settings.schedules():
        if isinstance(text := getattr(settings, key), str) and is_users_code(text):
            functions[key] = Named(text, function := import_callable(text))
            if not _takes_one_argument(function):
                raise UsageError(f"{key} is {text}, which must take one argument: the progress, from 0 to 1.")
            for progress in (0.0, 1.0):
                scheduled(functions[key], progress)
    return settings.model_copy(update=functions)


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(0.0)
    except TypeError:
        return False
    except ValueError:
        # A function that is written in C may not tell.
        pass
    return True


def begin(
    settings: Settings,
    out: str | Path | None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    allowance: Allowance | None = None,
) -> "Trainer":
    require_objects(settings, "tfq.train")
    folder = RunFolder.create(settings, out)
    try:
        folder.update_status(transforms=len(transforms))
        if allowance and allowance.seconds:
            folder.update_status(time=allowance.seconds)
        trainer = _open(settings, folder, transforms, ray, allowance or Allowance())
    except Exception:
        folder.discard()
        raise
    except BaseException:
        # A signal is no mistake: the run stays, and resumes from its start.
        folder.unlock()
        raise
    for caution in settings.cautions():
        log.warning(caution)
    return trainer


def reopen(
    run: str | Path,
    steps: int | None,
    env: EnvSource | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    given: Mapping[str, Any] | None = None,
    at_hand: Mapping[str, Any] | None = None,
    allowance: Allowance | None = None,
) -> "Trainer | None":
    """Returns None if nothing is left to do. `given` and `at_hand` hold objects, as `restored` takes them."""
    allowance = allowance or Allowance()
    folder = RunFolder(Path(run))
    folder.status()
    stored = restored(folder.config, "tfq.resume", given or {}, at_hand or {})
    env = None if env is None else named_env(env)
    if env is not None and not stored.env:
        raise UsageError(
            "This run is judged on held-out episodes. To be judged by playing, start a new one with --init."
        )
    if is_placeholder(env) and is_placeholder(stored.env):
        stored, env = with_objects(stored, env=env), None
    folder.lock()
    with ExitStack() as unless_opened:
        unless_opened.callback(folder.unlock)
        status = folder.status()
        settings = stored if steps is None else changed(stored, {"steps": steps})
        if status["transforms"] != len(transforms):
            raise UsageError(
                f"This run was started with {status['transforms']} transforms. Pass the same to tfq.resume."
            )
        is_extended = settings != stored
        settings = _with_env(settings, env)
        if env is not None:
            # Under another form of the run's own id, it still says which module to import.
            settings = settings.model_copy(update={"env": Named(settings.env, target_of(env))})
        moves = settings.env != stored.env and not is_placeholder(stored.env)
        made = status.get("checkpoint_step") or 0
        if moves and settings.steps <= made:
            raise UsageError(f"This run has made its {made:,} steps on {stored.env}. Give more with --steps.")
        if status["status"] == "finished" and not moves and _is_still_finished(folder, settings, is_extended):
            return None
        if is_extended and settings.steps <= made:
            raise UsageError(f"steps is the new total, and the run has already made {made:,}.")
        if settings.env != stored.env:
            # First, since it explains a checkpoint that `config.yaml` will no longer agree with.
            earlier = status.get("earlier_envs", [])
            folder.update_status(earlier_envs=[*earlier, {"env": stored.env, "until_step": made}])
            unless_opened.callback(folder.update_status, earlier_envs=earlier)
        if settings.stages is not None and len(settings.stages) < STAGES and not allowance.seconds:
            left = 1 - sum(step <= made for step in settings.stages) / STAGES
            allowance = Allowance(left * status["time"], allowance.began)
        trainer = _open(settings, folder, transforms, ray, allowance)
        unless_opened.pop_all()
    if settings != stored:
        folder.write_settings(settings)
    if "cost_limit" in settings.left_to_algo:
        log.warning("This run was trained without tfq's cost_limit, and goes on so, as left_to_algo says.")
    return trainer


def _is_still_finished(folder: RunFolder, settings: Settings, is_extended: bool) -> bool:
    run = folder.run()
    if not limit_stands(folder, settings):
        return run.stopped_by in ("steps", "patience", "caller") and not is_extended and run.steps >= settings.steps
    if is_extended:
        raise UsageError(
            f"This run ended on its {run.stopped_by}, so more steps would not be used. Change it in {folder.config}."
        )
    return True


def limit_stands(folder: RunFolder, settings: Settings) -> bool:
    """Says whether a run ended on a limit other than steps, which the user has not lifted in `config.yaml`."""
    if (limit := folder.run().stopped_by) in ("steps", "caller"):
        return False
    state = load_checkpoint(folder, settings, only=())
    # Patience begins anew with more steps.
    key = "steps" if limit == "patience" else limit
    return state is not None and state["settings"][key] == repr(getattr(settings, key))


def require_trainable(settings: Settings, is_new: bool = True) -> None:
    """Refuses once, before the first of many runs starts, what would fail them all."""
    require_objects(settings, "tfq.train" if is_new else "tfq.resume")
    settings = with_schedules_tried(settings)
    if settings.against:
        require_source(target_of(settings.against))
    n_envs = min(settings.n_envs, 2)
    # Each run that goes on knows its own reader, and the first refuses the least.
    reader = READER if is_new else 1
    Inputs(settings, n_envs, _kind_of_envs(settings, n_envs), is_new, reader, will_train=False).close()


def _kind_of_envs(settings: Settings, n_envs: int) -> str:
    if isinstance(settings, LogSettings):
        return "sync"
    return automatic_kind(training_recipe(settings), n_envs) if settings.vec_env == "auto" else settings.vec_env


def require_cluster_for_actors(settings: Settings, ray: str | None) -> None:
    if settings.actors and not ray:
        raise UsageError(f"This run collects on {settings.actors} actors. Give their cluster with --ray ADDRESS.")


def _with_own_copies(settings: Settings, inputs: Inputs, folder: RunFolder, is_new: bool) -> Settings:
    """A batched environment whose factory takes no `num_envs` decides `n_envs`."""
    opened = inputs.environments
    if not opened or isinstance(settings, LogSettings) or not isinstance(envs := opened.envs, BatchedEnvs):
        return settings
    if envs.recipe.takes(NUM_ENVS) or envs.n_envs == settings.n_envs:
        return settings
    if not is_new:
        raise UsageError(f"{settings.env} makes {envs.n_envs:,} copies, and this run has {settings.n_envs:,}.")
    settings = with_copies(settings, envs.n_envs)
    folder.write_settings(settings)
    return with_schedules_tried(settings)


def _open(
    settings: Settings, folder: RunFolder, transforms: Sequence[Transform], ray: str | None, allowance: Allowance
) -> "Trainer":
    require_cluster_for_actors(settings, ray)
    if ray and not settings.actors:
        raise UsageError("--ray has nothing to do for one run without actors. Add --actors or --seeds.")
    require_objects(settings, "tfq.resume")
    if ray:
        require_sendable(objects_in(settings))
    refuse_conflicts(settings, has_transforms=bool(transforms))
    if settings.against:
        require_source(target_of(settings.against))
    settings = with_schedules_tried(settings)
    # What `auto` means depends on the free cores, and a run must go on as it began.
    kind = (settings.vec_env == "auto" and folder.status().get("vec_env")) or _kind_of_envs(settings, settings.n_envs)
    folder.update_status(vec_env=kind)
    is_new = folder.status().get("checkpoint_step") is None
    reader = READER if is_new else folder.status()["reader"]
    if settings.data:
        folder.update_status(reader=reader)
    if ray and settings.n_envs > 1:
        # Nothing but its rollouts comes back from an actor, so copies like its own are tried here.
        Environments(settings, training_recipe(settings), 2, kind, is_new).close()
    inputs = Inputs(settings, *((1, "sync") if ray else (settings.n_envs, kind)), is_new, reader)
    try:
        settings = _with_own_copies(settings, inputs, folder, is_new)
        cluster = Cluster(ray, settings) if ray else None
        from tfq.training.trainer import Trainer

        return Trainer(settings, folder, inputs, transforms, cluster, allowance)
    except OfNoUse as reason:
        inputs.close()
        log.warning(reason)
    except BaseException:
        inputs.close()
        raise
    settings = changed(settings, {"init": None, "init_resets": []})
    folder.write_settings(settings)
    return _open(settings, folder, transforms, ray, allowance)
