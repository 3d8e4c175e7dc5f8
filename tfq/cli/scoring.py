"""`tfq evaluate` and `tfq check`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from tfq.cli import options


@click.command()
@click.argument("source")
@click.option("--env", metavar="ENV", help=f"{options.ENV_HELP}  [default: the one it was trained on]")
@options.env_kwarg
@options.wrapper
@click.option("--episodes", type=click.IntRange(1), default=10, show_default=True)
@options.episode_seed
@options.max_steps
@click.option("--stochastic", is_flag=True, help="Sample actions instead of taking the best.")
@click.option("--render", is_flag=True, help="Show the episodes in a window.")
@click.option("--video", metavar="FILE", help="Record the episodes as .mp4 or .gif.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=10.0,
    show_default=True,
    help="Seconds to wait for a server.",
)
@options.as_json
def evaluate(
    source: str, env_kwargs: tuple[str, ...], wrappers: tuple[str, ...], timeout: float, as_json: bool, **given: Any
) -> None:
    """Score an exported policy on fresh episodes.

    SOURCE is a run folder, a SavedModel, a folder of versions, http://HOST:PORT/v1/models/NAME or
    grpc://HOST:PORT/NAME.
    """
    from tfq.evaluation.playing import evaluate
    from tfq.serving.sources import load
    from tfq.storage.recipes import played_on

    given |= {
        "env_kwargs": options.assignments(env_kwargs, "--env-kwarg"),
        "wrappers": options.wrapper_entries(wrappers) or None,
    }
    # What an environment prints must not end up in the result.
    with redirect_stdout(sys.stderr), load(source, timeout=timeout) as policy:
        result = evaluate(policy, **given)
    if as_json:
        keys = ("mean_return", "std_return", "ci95", "mean_length", "returns", "env", "env_kwargs")
        click.echo(json.dumps({key: getattr(result, key) for key in keys}))
        return
    low, high = result.ci95
    click.echo(f"environment   {played_on(result.env, result.env_kwargs)}")
    click.echo(f"episodes      {len(result.returns)}")
    click.echo(f"mean return   {result.mean_return:.6g}  (95% interval {low:.6g} to {high:.6g})")
    click.echo(f"std of return {result.std_return:.6g}")
    click.echo(f"mean length   {result.mean_length:.6g}")
    if result.success_rate is not None:
        click.echo(f"success rate  {result.success_rate:.1%}")


@click.command()
@click.argument("env", required=False)
@click.option("--env", "env_option", metavar="ENV", help="The same as the argument.")
@options.env_kwarg
@options.wrapper
def check(env: str | None, env_option: str | None, env_kwargs: tuple[str, ...], wrappers: tuple[str, ...]) -> None:
    """Find what is wrong with an environment before training on it."""
    from tfq.envs.check import check_env
    from tfq.envs.recipe import EnvRecipe

    if (name := env or env_option) is None or (env and env_option):
        raise click.UsageError("Name the environment once, as ENV or with --env.")
    findings = check_env(
        EnvRecipe(name, options.assignments(env_kwargs, "--env-kwarg"), options.wrapper_entries(wrappers))
    )
    for name, fact in findings.facts.items():
        click.echo(f"{name:15}{fact}")
    for level, messages in (("Warning", findings.warnings), ("Problem", findings.problems)):
        for message in messages:
            click.echo(f"{level}: {message}")
    if findings.problems:
        sys.exit(1)
    click.echo("Ready to train.")
