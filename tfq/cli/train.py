"""`tfq train`, `tfq resume` and `tfq config`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfq.cli import options
from tfq.cli import seeds as many_seeds

if TYPE_CHECKING:
    from tfq.runs.folder import Run
    from tfq.training.trainer import Training


@click.command()
@options.settings
@click.option("--out", metavar="RUN", help="The run folder.  [default: a new runs/ALGO_ENV_N]")
@click.option("--seeds", metavar="0,1,2", help="Train a group: one run for each seed, in RUN/seed_S. 0-4 works too.")
@options.jobs
@options.ray
@click.option("--actors", metavar="N", help="Collect on this many workers of the Ray cluster.")
def train(out: str | None, seeds: str | None, jobs: int | None, ray: str | None, **given: Any) -> None:
    """Train a policy and export it as a SavedModel."""
    settings, keys, _ = options.requested(**given)
    from tfq.api.train import refuse_jobs
    from tfq.experiments.seeds import Sitting
    from tfq.training.launch import begin

    if seeds is not None:
        return many_seeds.finish(Sitting.begin(settings, keys, options.seed_list(seeds), out, jobs, ray))
    refuse_jobs(jobs)
    return _follow(begin(settings, out, ray=ray))


@click.command()
@click.argument("run")
@options.steps("A new total, which extends the run.")
@click.option("--env", metavar="ENV", help="Another environment with the same spaces, or the one that had no name.")
@click.option("--data", metavar="DATA", help="Where the run's data is now, if it has moved.")
@click.option("--outcomes", metavar="FILE", help="Likewise, its outcomes.")
@options.jobs
@options.ray
def resume(run: str, steps: Any, env: str | None, jobs: int | None, ray: str | None, **tables: str | None) -> None:
    """Continue a run exactly where it stopped, or finish what is left of a group."""
    from tfq.api.train import refuse_jobs
    from tfq.experiments.groups import Group
    from tfq.experiments.seeds import Sitting
    from tfq.training.launch import reopen

    if Group.lies_in(Path(run)):
        if sitting := Sitting.reopen(Group(Path(run)), steps, jobs, ray, {"env": env or None, **tables}):
            return many_seeds.finish(sitting)
        return click.echo(f"{Path(run)} is finished. Extend it with --steps.")
    refuse_jobs(jobs)
    if training := reopen(run, steps, env, ray=ray, given=tables):
        return _follow(training)
    return click.echo(f"{run} is finished. Extend it with --steps.")


@click.command()
@options.settings
def config(**given: Any) -> None:
    """Print the settings that `train` would use, as YAML."""
    from tfq.envs.atari import is_atari
    from tfq.envs.factory import EnvRecipe
    from tfq.runs.resolve import to_yaml

    settings = options.requested(**given).settings
    # A misspelt id would otherwise lose its preset without a word.
    if settings.env and ":" not in settings.env and not is_atari(settings.env):
        EnvRecipe(settings.env).resolve()
    click.echo(to_yaml(settings), nl=False)


def _follow(training: "Training") -> None:
    from tfq.training.progress import Display

    with training:
        settings = training._settings
        since = f", from step {training._loop.step:,}" if training._loop.step else ""
        click.echo(f"Training {settings.algo} on {settings.subject} in {training._folder.path}{since}", err=True)
        with Display() as display:
            for report in training:
                display.show(report)
        run = training.finish()
    _summarise(training, run)


def _summarise(training: "Training", run: "Run") -> None:
    from tfq.config.groups import LogSettings

    settings, path = training._settings, options.quoted(run.path)
    reason = "" if run.stopped_by == "steps" else f", stopped by {run.stopped_by}"
    made = "updates" if isinstance(settings, LogSettings) else f"steps and {run.episodes:,} episodes"
    curves = f" The curves are in {training._folder.curves}." if training._folder.curves.is_file() else ""
    click.echo(f"Trained for {run.steps:,} {made}{reason}.")
    click.echo(f"Exported {_exported(training)} to {run.export_dir}.{curves}")
    if renamed := training._loop.policy.spec.observations.renamed:
        click.echo(f"In requests to a server, {renamed}. tfq.load takes your own keys.")
    if advice := training._logbook.stopwatch.advice():
        click.echo(advice)
    held_out = options.env_flags(settings.eval_env, settings.eval_env_kwargs)
    commands = [f"tfq evaluate {path} {held_out}{' ' * bool(held_out)}--episodes 100"] if settings.env else []
    commands += [f"tensorboard --logdir {path}", f"tfq serve {options.quoted(run.export_dir)}"]
    click.echo("\n  ".join(["\nNext:", *commands]))


def _exported(training: "Training") -> str:
    from tfq.runs.environments import played_on

    if not (training._settings.eval_freq and (best := training._selection.best)):
        return "the last policy"
    which = "the best policy" if best["step"] else "the policy that it started from, as none was better"
    if not training._environments:
        return f"{which} (update {best['step']:,}, chosen on {best['held_out']['steps']:,} held-out steps)"
    judged_on = training._environments.judged_on
    played = best.get("played_on") or played_on(judged_on.env, judged_on.kwargs)
    if len(training._selection._history) == 1 and training._settings.enforced_eval_share:
        which = "the last policy, the only one evaluated in so few steps unless you set eval_freq"
    return f"{which} (evaluation return {best['mean_return']:.6g} on {played})"
