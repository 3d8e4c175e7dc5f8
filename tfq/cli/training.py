"""`tfq train`, `tfq resume` and `tfq config`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfq.cli import options
from tfq.errors import UsageError

if TYPE_CHECKING:
    from tfq.config.settings import Settings
    from tfq.runner.training import Training


def _settings_options(command: Callable[..., None]) -> Callable[..., None]:
    decorators = [
        click.option("--algo", metavar="dqn|a2c|ppo|sac|td3", help="The algorithm."),
        click.option("--env", metavar="ENV", help=options.ENV_HELP),
        options.steps("Environment steps, summed over environments. 1e6 and 1_000_000 work too."),
        click.option("--seed", metavar="S", help="The same seed gives the same run.  [default: 0]"),
        click.option("--config", "file", metavar="FILE", help="A YAML settings file: tfq's or RL Baselines3 Zoo's."),
        click.option(
            "--set", "changes", multiple=True, metavar="KEY=VALUE", help="One setting. `tfq config` lists all."
        ),
        options.env_kwarg,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def _resolve(file: str | None, changes: tuple[str, ...], env_kwargs: tuple[str, ...], **flags: Any) -> "Settings":
    from tfq.config.resolve import resolve

    overrides = options.assignments(changes, "--set")
    flags = {key: value for key, value in flags.items() if value is not None}
    for key in flags.keys() & overrides.keys():
        raise UsageError(f"--{key} and --set both give {key}. Keep one.")
    return resolve(overrides | flags, file, options.assignments(env_kwargs, "--env-kwarg"))


@click.command()
@_settings_options
@click.option("--out", metavar="RUN", help="The run folder.  [default: a new runs/ALGO_ENV_N]")
def train(out: str | None, **given: Any) -> None:
    """Train a policy and export it as a SavedModel."""
    settings = _resolve(**given)
    from tfq.runner.launch import begin

    _follow(begin(settings, out))


@click.command()
@click.argument("run")
@options.steps("A new total, which extends the run.")
@click.option("--env", metavar="ENV", help="The environment again, for a run that was started from a Python function.")
def resume(run: str, steps: Any, env: str | None) -> None:
    """Continue a run exactly where it stopped."""
    from tfq.runner.launch import reopen

    if training := reopen(run, steps, env):
        _follow(training)
    else:
        click.echo(f"{run} is finished. Extend it with --steps.")


@click.command()
@_settings_options
def config(**given: Any) -> None:
    """Print the settings that `train` would use, as YAML."""
    from tfq.config.resolve import to_yaml
    from tfq.envs.atari import is_atari
    from tfq.envs.recipe import EnvRecipe

    settings = _resolve(**given)
    # A misspelt id would otherwise lose its preset without a word.
    if ":" not in settings.env and not is_atari(settings.env):
        EnvRecipe(settings.env).resolve()
    click.echo(to_yaml(settings), nl=False)


def _follow(training: "Training") -> None:
    from tfq.cli.progress import show_progress

    with training:
        settings = training._settings
        since = f", from step {training._loop.step:,}" if training._loop.step else ""
        click.echo(f"Training {settings.algo} on {settings.env} in {training._folder.path}{since}", err=True)
        show_progress(training)
        run = training.finish()
    reason = "" if run.stopped_by == "steps" else f", stopped by {run.stopped_by}"
    policy = (
        "the last policy" if run.best_return is None else f"the best policy (evaluation return {run.best_return:.6g})"
    )
    click.echo(
        f"Trained for {run.steps:,} steps and {run.episodes:,} episodes{reason}.\n"
        f"Exported {policy} to {run.export_dir}. The curves are in {run.path / 'curves.png'}.\n\n"
        "Next:\n"
        f"  tfq evaluate {_quoted(run.path)} --episodes 100\n"
        f"  tensorboard --logdir {_quoted(run.path)}\n"
        f"  tfq serve {_quoted(run.export_dir)}"
    )


def _quoted(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
