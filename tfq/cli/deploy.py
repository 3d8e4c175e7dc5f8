"""`tfq export` and `tfq serve`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import tfq
from tfq.cli import options
from tfq.policies.export_folder import FORMATS, SAVED_MODEL


def _typed(given: dict[str, Any]) -> dict[str, Any]:
    """Leaves out click's defaults, since the function refuses some options where they would have no effect."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in given.items() if source(name) is not ParameterSource.DEFAULT}


@click.command()
@click.argument("run", type=Path)
@click.option("--to", type=Path, required=True, metavar="BASE", help="The folder of versions to add one to.")
@click.option(
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    default=SAVED_MODEL,
    show_default=True,
    help="The format to write.",
)
@click.option(
    "--quantize", is_flag=True, help="Give a litert file int8 weights. It is refused if it clearly loses return."
)
@click.option(
    "--checkpoint",
    type=click.Choice(["best", "last"]),
    help="Which policy to export.  [default: best, or last with evaluation off]",
)
@click.option("--min-return", type=float, metavar="R", help="Publish only if the export scores this on fresh seeds.")
@click.option(
    "--beat",
    metavar="SOURCE",
    help="Publish only if it is clearly better than this. With --data, `logged` is the log's policy.",
)
@click.option(
    "--require",
    multiple=True,
    metavar="KEY<=NUMBER",
    help="Publish only if it keeps this bound, with <= or >=. KEY is return, terminated or a form of --info.",
)
@click.option("--scenarios", metavar="FILE", help="A YAML grid of scenarios, in each of which the gate has to hold.")
@click.option(
    "--episodes",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="How many episodes the gate plays, in each scenario.",
)
@click.option("--env", metavar="ENV", help="The environment to play them in, if the run has none with a name.")
@options.env_kwarg
@options.data
@options.columns
@options.outcomes
@options.missing_reward
@options.gamma
@click.option(
    "--explore",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="E",
    help="Let the signature sample take a random legal action with this chance.",
)
@click.option("--limits", metavar="FILE", help="A YAML file of the inputs that it may act on, and its action outside.")
def export(env_kwargs: tuple[str, ...], **given: Any) -> None:
    """Publish a run's policy as the next version in a folder, and print its path."""
    click.echo(tfq.export(**_typed(given), env_kwargs=options.assignments(env_kwargs, "--env-kwarg")))


@click.command()
@click.argument("base", type=Path)
@click.option("--name", default="policy", show_default=True, help="The model's name in requests.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--rest-port",
    type=click.IntRange(0, 65535),
    default=8501,
    show_default=True,
    help="The port for REST. 0 picks a free one.",
)
@click.option(
    "--grpc-port",
    type=click.IntRange(0, 65535),
    default=8500,
    show_default=True,
    help="The port for gRPC. 0 picks a free one.",
)
@click.option(
    "--models-config", type=Path, metavar="FILE", help="Take versions and labels from a TF Serving models.config."
)
@click.option("--decision-log", type=Path, metavar="DIR", help="Write a JSON line for each decision to this folder.")
@click.option("--tf-serving", is_flag=True, help="Start an installed tensorflow_model_server instead.")
def serve(**given: Any) -> None:
    """Serve a folder of versions over TF Serving's REST and gRPC protocols."""
    tfq.serve(**_typed(given), on_ready=click.echo)
