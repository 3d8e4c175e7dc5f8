"""`tfq compare`, `tfq plot` and `tfq tune`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import tfq
from tfq.cli import options
from tfq.utils.text import shell_path


@click.command()
@click.argument("groups", nargs=-1, required=True, metavar="GROUP...")
@click.option("--baseline", metavar="SOURCE", help="Also score random, or a rule as module:function.")
@click.option(
    "--episodes", type=click.IntRange(1), default=50, show_default=True, help="How many episodes each seed plays."
)
@options.episode_seed
@click.option("--env", metavar="ENV", help=f"{options.ENV_HELP}  [default: the one they were trained on]")
@options.env_kwarg
@options.wrapper
@options.max_steps
@options.info
@options.as_json
def compare(
    groups: tuple[str, ...], env_kwargs: tuple[str, ...], wrappers: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Score groups of seeds on the same fresh episodes, and say which differences are real.

    GROUP may also be a single run, random, or a rule as module:function.
    """
    given["wrappers"] = options.wrapper_entries(wrappers) or None
    # What an environment prints must not end up in the result.
    with redirect_stdout(sys.stderr):
        result = tfq.compare(groups, env_kwargs=options.assignments(env_kwargs, "--env-kwarg"), **given)
    if not as_json:
        click.echo(result)
        return
    click.echo(json.dumps({key: value for key, value in asdict(result).items() if value is not None}))
    if result.caveat:
        click.echo(f"\n{result.caveat}", err=True)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=Path, metavar="RUN...")
@click.option("--out", type=Path, required=True, metavar="FILE", help="The picture to write, as .png, .svg or .pdf.")
@click.option(
    "--x",
    type=click.Choice(["steps", "time"]),
    default="steps",
    show_default=True,
    help="What the horizontal axis counts.",
)
@click.option(
    "--smoothing",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="The share of a run that each point averages.",
)
@click.option("--label", "labels", multiple=True, help="A name for the legend, once for each RUN.  [default: its path]")
@click.option("--title", help="The picture's title.  [default: the environment]")
def plot(sources: tuple[Path, ...], **given: Any) -> None:
    """Draw the return while training and in evaluations, with a band across seeds.

    RUN is a run, a group, or a folder or file of Stable-Baselines3's Monitor.
    """
    click.echo(tfq.plot(sources, **given).path)


@click.command()
@options.settings
@click.option(
    "--trials",
    type=click.IntRange(1),
    required=True,
    help="The number of trials in all, including those that the study already has.",
)
@click.option(
    "--space",
    type=Path,
    metavar="FILE",
    help="A YAML file that says what to search.  [default: a space for the algorithm]",
)
@click.option(
    "--finalists", type=click.IntRange(1), default=3, show_default=True, help="How many of the best trials run again."
)
@click.option(
    "--final-seeds",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="On how many new seeds each finalist runs.",
)
@options.jobs
@options.ray
@click.option("--out", type=Path, required=True, metavar="DIR", help="The study's folder.")
def tune(out: Path, **given: Any) -> None:
    """Search for better settings, and write the best to DIR/best.yaml.

    A key given with --set stays fixed. One in the --config file may be searched.
    """
    plan = {key: given.pop(key) for key in ("trials", "space", "finalists", "final_seeds", "jobs", "ray")}
    tuning = tfq.tune(config=options.parsed_settings(**given), out=out, progress="always", **plan)
    click.echo(tuning)
    click.echo(f"\nNext:\n  tfq train --config {shell_path(out / tuning.config.name)}")
