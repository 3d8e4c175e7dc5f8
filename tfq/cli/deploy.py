"""`tfq export` and `tfq serve`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource


def _typed(given: dict[str, Any]) -> dict[str, Any]:
    """Without click's defaults, since the function refuses some options where they would have no effect."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in given.items() if source(name) is not ParameterSource.DEFAULT}


@click.command()
@click.argument("run", type=Path)
@click.option("--to", type=Path, required=True, metavar="BASE", help="The folder of versions to add one to.")
@click.option("--checkpoint", type=click.Choice(["best", "last"]), help="[default: best, or last with evaluation off]")
@click.option("--min-return", type=float, metavar="R", help="Publish only if the export scores this on fresh seeds.")
@click.option("--episodes", type=click.IntRange(1), default=100, show_default=True, help="For --min-return.")
@click.option("--env", metavar="ENV", help="For --min-return, if the run was started from a Python function.")
def export(**given: Any) -> None:
    """Publish a run's policy as the next version of a SavedModel, and print its folder."""
    from tfq.training.promotion import export

    click.echo(export(**_typed(given)))


@click.command()
@click.argument("base", type=Path)
@click.option("--name", default="policy", show_default=True, help="The model's name in requests.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--rest-port", type=click.IntRange(0, 65535), default=8501, show_default=True, help="0 picks a free one.")
@click.option("--grpc-port", type=click.IntRange(0, 65535), default=8500, show_default=True, help="0 picks a free one.")
@click.option(
    "--models-config", type=Path, metavar="FILE", help="Take versions and labels from a TF Serving models.config."
)
@click.option("--tf-serving", is_flag=True, help="Start an installed tensorflow_model_server instead.")
def serve(**given: Any) -> None:
    """Serve a folder of versions over TF Serving's REST and gRPC protocols."""
    from tfq.serving.hosting import serve

    serve(**_typed(given), on_ready=click.echo)
