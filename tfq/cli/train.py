"""`tfq train`, `tfq resume` and `tfq config`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tfq
from tfq.cli import options
from tfq.utils.text import shell_path

if TYPE_CHECKING:
    from tfq.experiments.seeds import Runs
    from tfq.training.results import TrainedRun


@click.command()
@options.settings
@click.option(
    "--time", metavar="2m", help="Wall time for the whole command, such as 90s, 2m or 1h.  [default: 2m without --algo]"
)
@click.option(
    "--against", metavar="SOURCE", help="A rival that the result is compared with, such as your present rule."
)
@click.option("--out", metavar="RUN", help="The run folder.  [default: a new runs/ALGO_ENV_N]")
@click.option("--seeds", metavar="0,1,2", help="Train a group: one run for each seed, in RUN/seed_S. 0-4 works too.")
@options.jobs
@options.ray
@click.option("--actors", metavar="N", help="Collect on this many workers of the Ray cluster.")
def train(
    time: str | None, out: str | None, seeds: str | None, jobs: int | None, ray: str | None, **given: Any
) -> None:
    """Train a policy and export it as a SavedModel. Without --algo, tfq tries several and keeps the best."""
    parsed = options.parsed_settings(**given)
    listed = None if seeds is None else options.seed_list(seeds)
    with _finished_seeds_printed():
        result = tfq.train(config=parsed, time=time, out=out, seeds=listed, jobs=jobs, ray=ray, progress="always")
    _print_result(result)


@click.command()
@click.argument("run")
@options.steps("A new total, which extends the run.")
@click.option("--env", metavar="ENV", help="Another environment with the same spaces, or the one that had no name.")
@click.option("--data", metavar="DATA", help="Where the run's data is now, if it has moved.")
@click.option("--outcomes", metavar="FILE", help="Where the run's outcomes are now, if they have moved.")
@options.jobs
@options.ray
def resume(run: str, **given: Any) -> None:
    """Continue a run exactly where it stopped, or finish what is left of a group."""
    with _finished_seeds_printed():
        result = tfq.resume(run, progress="always", **given)
    if result.was_finished:
        click.echo(f"{run} is finished. Extend it with --steps.")
    else:
        _print_result(result)


@click.command()
@options.settings
def config(**given: Any) -> None:
    """Print the settings that `train` would use, as YAML."""
    from tfq.envs.atari import is_atari
    from tfq.envs.factory import EnvRecipe
    from tfq.runs.resolve import to_yaml
    from tfq.training.request import request_for

    settings = request_for(None, None, options.parsed_settings(**given), {}).settings
    # A misspelt id would otherwise lose its preset without a word.
    if settings.env and ":" not in settings.env and not is_atari(settings.env):
        EnvRecipe(settings.env).resolve()
    click.echo(to_yaml(settings), nl=False)


@contextmanager
def _finished_seeds_printed() -> Iterator[None]:
    """Prints the seeds that have finished, if others have failed."""
    from tfq.experiments.seeds import SeedsFailed

    try:
        yield
    except SeedsFailed as error:
        if error.finished.runs:
            click.echo(error.finished)
        raise


def _print_result(result: "TrainedRun | Runs") -> None:
    from tfq.experiments.seeds import Runs

    click.echo(result if isinstance(result, Runs) else result.summary)
    commands = _after_group(result.path) if isinstance(result, Runs) else _after_run(result)
    click.echo("\n  ".join(["\nNext:", *commands]))


def _after_run(run: "TrainedRun") -> list[str]:
    from tfq.runs.folder import RunFolder

    settings = RunFolder(run.path).settings()
    path = shell_path(run.path)
    commands = [f"tensorboard --logdir {path}", f"tfq serve {shell_path(run.export_dir)}"]
    if not settings.env:
        return commands
    flags = options.env_flags(settings.eval_env, settings.eval_env_kwargs)
    return [" ".join(filter(None, ["tfq evaluate", path, flags, "--episodes 100"])), *commands]


def _after_group(path: Path) -> list[str]:
    from tfq.config.groups import LogSettings
    from tfq.experiments.groups import Group

    name = shell_path(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    if isinstance(Group(path).settings(), LogSettings):
        return [f"tensorboard --logdir {name}"]
    return [f"tfq compare {name} --baseline random", f"tfq plot {name} --out seeds.png"]
