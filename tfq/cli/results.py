"""`tfq compare`, `tfq plot` and `tfq tune`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from tfq.cli import many_seeds, options


@click.command()
@click.argument("groups", nargs=-1, required=True, metavar="GROUP...")
@click.option("--baseline", metavar="random|module:function", help="Also score a policy that learns nothing.")
@click.option("--episodes", type=click.IntRange(1), default=50, show_default=True, help="For each seed.")
@options.episode_seed
@click.option("--env", metavar="ENV", help=f"{options.ENV_HELP}  [default: the one they were trained on]")
@options.env_kwarg
@options.wrapper
@options.max_steps
@options.as_json
def compare(env_kwargs: tuple[str, ...], wrappers: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Score groups of seeds on the same fresh episodes, and say which differences are real."""
    from tfq.experiments.comparison import compare
    from tfq.experiments.statistics import ENOUGH_SEEDS

    given["wrappers"] = options.wrapper_entries(wrappers) or None
    # What an environment prints must not end up in the result.
    with redirect_stdout(sys.stderr):
        result = compare(env_kwargs=options.assignments(env_kwargs, "--env-kwarg"), **given)
    if as_json:
        click.echo(json.dumps(result))
    else:
        _print_comparison(result)
    if few := [group["name"] for group in result["groups"] if group["seeds"] < ENOUGH_SEEDS]:
        warning = (
            f"Too few seeds to tell much of {', '.join(few)}: below {ENOUGH_SEEDS}, intervals come out too narrow."
        )
        click.echo(f"\n{warning}", err=as_json)


def _print_comparison(result: dict[str, Any]) -> None:
    from tfq.storage.recipes import played_on

    click.echo(f"Played on {played_on(result['env'], result['env_kwargs'])}\n")
    rows = [["group", "seeds", "mean (95% interval)", "IQM (95% interval)"]]
    for each in result["groups"]:
        rows.append(
            [each["name"], each["seeds"], _within(each["mean"], each["mean_ci95"]), _within(each["iqm"], each["ci95"])]
        )
    if baseline := result.get("baseline"):
        rows[0].append("seeds above the baseline")
        for row, each in zip(rows[1:], result["groups"], strict=True):
            row.append(f"{sum(score > baseline['mean'] for score in each['scores'])} of {each['seeds']}")
        rows.append([f"baseline {baseline['name']}", "", _within(baseline["mean"], None), "", ""])
    _print_table(rows)
    if result["pairs"]:
        click.echo()
        pairs = [
            [each["group"], each["other"], _within(each["probability"], each["ci95"], ".2f"), each["verdict"]]
            for each in result["pairs"]
        ]
        _print_table([["group", "against", "probability that it wins", "verdict"], *pairs])


def _within(value: float, interval: Sequence[float] | None, form: str | None = None) -> str:
    form = form or (".1f" if 10 <= abs(value) < 1e9 else ".3g")
    return f"{value:{form}}" + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")


def _print_table(rows: Sequence[Sequence[Any]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("   ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@click.command()
@click.argument("sources", nargs=-1, required=True, type=Path, metavar="RUN...")
@click.option("--out", type=Path, required=True, metavar="FILE", help="A .png, .svg or .pdf.")
@click.option("--x", type=click.Choice(["steps", "time"]), default="steps", show_default=True)
@click.option(
    "--smoothing",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="The share of a run that each point averages.",
)
@click.option("--label", "labels", multiple=True, help="For the legend, once for each RUN.  [default: its path]")
@click.option("--title", help="[default: the environment]")
def plot(**given: Any) -> None:
    """Draw return and episode length, with a band across seeds.

    RUN is a run, a group, or a folder or file of Stable-Baselines3's Monitor.
    """
    from tfq.experiments.plot import plot

    plot(**given)
    click.echo(given["out"])


@click.command()
@options.settings
@click.option(
    "--trials",
    type=click.IntRange(1, 100 * options.MOST_RUNS),
    required=True,
    help="In all: a study that has some goes on.",
)
@click.option("--space", type=Path, metavar="FILE", help="What to search.  [default: a space for the algorithm]")
@click.option("--finalists", type=click.IntRange(1), default=3, show_default=True, help="Best trials to run again.")
@click.option(
    "--final-seeds",
    type=click.IntRange(1, options.MOST_RUNS),
    default=3,
    show_default=True,
    help="New seeds for each of them.",
)
@options.jobs
@options.ray
@click.option("--out", type=Path, required=True, metavar="DIR", help="The study's folder.")
def tune(space: Path | None, out: Path, **given: Any) -> None:
    """Search for better settings, and write the best to DIR/best.yaml."""
    plan = {key: given.pop(key) for key in ("trials", "finalists", "final_seeds", "jobs", "ray")}
    settings, fixed = options.resolved(**given)
    from tfq.experiments.spaces import built_in_space, read_space
    from tfq.experiments.tuning import Search
    from tfq.storage.recipes import played_on, selection_recipe, training_recipe

    dimensions = read_space(space, settings, fixed) if space else built_in_space(settings, fixed)
    search = Search(settings, dimensions, space is None, out.absolute(), **plan)
    for _ in many_seeds.followed(search.run(), "The same command continues the study."):
        pass
    rows: list[list[Any]] = [["trial", "mean", "each new seed", "changes"]]
    for each in search.ranking:
        scores = [*(_within(score, None) for score in each.scores), *["failed"] * each.failures]
        changes = " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in each.changes.items())
        rows.append([each.trial, _within(each.mean, None), ", ".join(scores), changes or "none"])
    judged_on = selection_recipe(settings, training_recipe(settings))
    click.echo(f"Played on {played_on(judged_on.env, judged_on.kwargs)}\n")
    _print_table(rows)
    click.echo(f"\nNext:\n  tfq train --config {options.quoted(out / 'best.yaml')}")
