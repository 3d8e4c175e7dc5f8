"""Starting and resuming a run. Whatever can be refused without TensorFlow is refused before it loads."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq.algorithms.registry import require_fit
from tfq.algorithms.resolve import changed, resolve
from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.envs.recipe import EnvSource
from tfq.envs.transforms import Transform
from tfq.envs.vector import automatic_kind
from tfq.storage.checkpoints import load_checkpoint
from tfq.storage.folder import Run, RunFolder
from tfq.storage.recipes import UNNAMED, stored_name, training_recipe
from tfq.training.cluster.connection import Cluster
from tfq.training.environments import Environments
from tfq.training.moves import renamed

if TYPE_CHECKING:
    from tfq.training.training import Training

log = logging.getLogger(__name__)


def train(
    algo: str | None = None,
    env: EnvSource | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    **settings: Any,
) -> Run:
    """Trains, exports, and returns the finished run. `env` is an id, or a function that makes an environment."""
    return _complete(start(algo, env, out=out, config=config, transforms=transforms, ray=ray, **settings))


def start(
    algo: str | None = None,
    env: EnvSource | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    **settings: Any,
) -> "Training":
    """Takes what `train` takes, and returns the run as an iterator of reports. Use it in a `with` block."""
    if not (env is None or isinstance(env, str) or callable(env)):
        raise UsageError("env must be an id or a function that makes an environment, since several are needed.")
    named = {"algo": algo, "env": env and stored_name(env)}
    return begin(
        resolve({key: value for key, value in named.items() if value} | settings, config), out, env, transforms, ray
    )


def resume(
    run: str | Path,
    *,
    steps: int | None = None,
    env: EnvSource | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
) -> Run:
    """Continues a run to its end, or to a new total of `steps`.

    Functions are not stored, so `transforms` has to be given again, and so does an `env` without an importable name.
    Another `env` with the same spaces moves the run there.
    """
    training = reopen(run, steps, env, transforms, ray)
    return _complete(training) if training else RunFolder(Path(run)).run()


def _complete(training: "Training") -> Run:
    with training:
        for _ in training:
            pass
        return training.finish()


def begin(
    settings: Settings,
    out: str | Path | None,
    env: EnvSource | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
) -> "Training":
    folder = RunFolder.create(settings, out)
    try:
        folder.update_status(transforms=len(transforms))
        training = _open(settings, folder, env, transforms, ray)
    except Exception:
        folder.discard()
        raise
    except BaseException:
        # A signal is no mistake: the run stays, and resumes from its start.
        folder.unlock()
        raise
    for caution in settings.cautions():
        log.warning(caution)
    return training


def reopen(
    run: str | Path,
    steps: int | None,
    env: EnvSource | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
) -> "Training | None":
    """None if the run has nothing left to do."""
    folder = RunFolder(Path(run))
    stored = folder.settings()
    folder.lock()
    with ExitStack() as unless_opened:
        unless_opened.callback(folder.unlock)
        status, settings = folder.status(), stored if steps is None else changed(stored, {"steps": steps})
        if status.get("transforms", 0) != len(transforms):
            raise UsageError(
                f"This run was started with {status['transforms']} transforms. Pass the same to tfq.resume."
            )
        is_extended, settings = settings != stored, renamed(settings, env)
        moves, made = settings.env != stored.env and stored.env != UNNAMED, status.get("checkpoint_step") or 0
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
        training = _open(settings, folder, env, transforms, ray)
        unless_opened.pop_all()
    if settings != stored:
        folder.write_settings(settings)
    return training


def _is_still_finished(folder: RunFolder, settings: Settings, is_extended: bool) -> bool:
    run = folder.run()
    if not limit_stands(folder, settings):
        return run.stopped_by in ("steps", "caller") and not is_extended and run.steps >= settings.steps
    if is_extended:
        raise UsageError(
            f"This run ended on its {run.stopped_by}, so more steps would not be used. Change it in {folder.config}."
        )
    return True


def limit_stands(folder: RunFolder, settings: Settings) -> bool:
    """Whether a finished run ended on a limit other than steps, which the user has not lifted in `config.yaml`."""
    if (limit := folder.run().stopped_by) in ("steps", "caller"):
        return False
    state = load_checkpoint(folder, settings, only=())
    return state is not None and state["settings"][limit] == repr(getattr(settings, limit))


def require_trainable(settings: Settings, is_new: bool = True, env: EnvSource | None = None) -> None:
    """For a command that starts many runs: what would fail them all is refused once, before the first."""
    recipe, n_envs = training_recipe(settings, env), min(settings.n_envs, 2)
    kind = automatic_kind(recipe, n_envs) if settings.vec_env == "auto" else settings.vec_env
    with closing(Environments(settings, recipe, n_envs, kind, is_new)) as environments:
        if is_new:
            require_fit(settings.algo, environments.envs.spec)


def require_cluster_for_actors(settings: Settings, ray: str | None) -> None:
    if settings.actors and not ray:
        raise UsageError(f"This run collects on {settings.actors} actors. Give their cluster with --ray ADDRESS.")


def _open(
    settings: Settings, folder: RunFolder, env: EnvSource | None, transforms: Sequence[Transform], ray: str | None
) -> "Training":
    require_cluster_for_actors(settings, ray)
    if ray and not settings.actors:
        raise UsageError("--ray has nothing to do for one run without actors. Add --actors or --seeds.")
    recipe = training_recipe(settings, env)
    kind: str = settings.vec_env
    if kind == "auto":
        # What `auto` means depends on the free cores, and a run must go on as it began.
        kind = folder.status().get("vec_env") or automatic_kind(recipe, settings.n_envs)
    folder.update_status(vec_env=kind)
    is_new = folder.status().get("checkpoint_step") is None
    if ray and settings.n_envs > 1:
        # Nothing but its rollouts comes back from an actor, so copies like its own are tried here.
        Environments(settings, recipe, 2, kind, is_new).close()
    environments = Environments(settings, recipe, *((1, "sync") if ray else (settings.n_envs, kind)), is_new)
    try:
        if is_new:
            require_fit(settings.algo, environments.envs.spec)
        cluster = Cluster(ray, settings) if ray else None
        from tfq.training.training import Training

        return Training(settings, folder, environments, transforms, cluster)
    except BaseException:
        environments.close()
        raise
