"""`tfq evaluate`, `tfq check` and `tfq record`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

import tfq
from tfq.cli import options


@click.command()
@click.argument("source")
@click.option("--env", metavar="ENV", help=f"{options.ENV_HELP}  [default: the one it was trained on]")
@options.env_kwarg
@options.wrapper
@options.choose_from
@options.max_items
@click.option("--episodes", type=click.IntRange(1), help="How many episodes to play.  [default: 10]")
@click.option(
    "--against", metavar="SOURCE", help="A rival on the same episodes. With --data, `logged` is the log's policy."
)
@click.option("--scenarios", metavar="FILE", help="A YAML grid of scenarios, all of which are played as well.")
@options.info
@click.option("--report", metavar="FILE.html", help="Write a page that shows what the policy does.")
@click.option("--input-names", metavar="A,B,...", default="", help="What the report calls the observation's numbers.")
@click.option(
    "--action-names", metavar="A,B,...", default="", help="What it calls the options or the components of the action."
)
@options.data
@options.columns
@options.outcomes
@options.missing_reward
@options.gamma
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
def evaluate(source: str, env_kwargs: tuple[str, ...], wrappers: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Score a policy on fresh episodes, or estimate its score from a log.

    SOURCE is a run folder, an export in any format, a folder of versions, http://HOST:PORT/v1/models/NAME or
    grpc://HOST:PORT/NAME. With --env, it may also be random, a rule as module:function, or
    constant: the best single action.
    """
    given |= {
        "env_kwargs": options.assignments(env_kwargs, "--env-kwarg"),
        "wrappers": options.wrapper_entries(wrappers) or None,
    }
    # What an environment prints must not end up in the result.
    with redirect_stdout(sys.stderr):
        result = tfq.evaluate(source, **given)
    click.echo(json.dumps(result.to_dict()) if as_json else result)


@click.command()
@click.argument("env", required=False)
@click.option("--env", "env_option", metavar="ENV", help="The same as the argument.")
@options.data
@options.columns
@options.outcomes
@options.missing_reward
@options.env_kwarg
@options.wrapper
@options.choose_from
@options.max_items
def check(
    env: str | None, env_option: str | None, env_kwargs: tuple[str, ...], wrappers: tuple[str, ...], **table: Any
) -> None:
    """Find what is wrong with an environment, or with a log, before training on it."""
    if (env and env_option) or (env or env_option or table["data"]) is None:
        raise click.UsageError("Name the environment once, as ENV or with --env, or give --data.")
    kwargs = options.assignments(env_kwargs, "--env-kwarg")
    findings = tfq.check(env or env_option, env_kwargs=kwargs, wrappers=options.wrapper_entries(wrappers), **table)
    click.echo(findings)
    if not findings.ok:
        sys.exit(1)


@click.command()
@click.argument("source")
@click.option("--out", required=True, metavar="FILE", help="A new .parquet, .csv or .jsonl file.")
@click.option("--env", metavar="ENV", help=f"{options.ENV_HELP}  [default: the one it was trained on]")
@options.env_kwarg
@options.wrapper
@options.choose_from
@options.max_items
@click.option("--episodes", type=click.IntRange(1), default=100, show_default=True, help="How many episodes to play.")
@click.option("--epsilon", type=click.FloatRange(0, 1), default=0.0, help="The chance of a random legal action.")
@click.option(
    "--noise",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="SHARE",
    help="Draw each continuous action within this share of its range from the policy's own.",
)
@click.option("--stochastic", is_flag=True, help="Sample actions instead of taking the best.")
@options.episode_seed
@options.max_steps
@click.option(
    "--cost-key", metavar="KEY", help="The key of info with each step's cost.  [default: cost, if it is there]"
)
def record(source: str, env_kwargs: tuple[str, ...], wrappers: tuple[str, ...], **given: Any) -> None:
    """Write a policy's episodes as a table, with the probability of each action.

    SOURCE is anything that `tfq evaluate` takes.
    """
    kwargs = options.assignments(env_kwargs, "--env-kwarg")
    click.echo(tfq.record(source, env_kwargs=kwargs, wrappers=options.wrapper_entries(wrappers) or None, **given))
