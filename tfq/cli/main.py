"""The command line. The package imports each function on first use, so that `--help` answers at once."""

import logging
import signal
import sys
from importlib.util import find_spec
from types import FrameType
from typing import Any

import click

from tfq.cli import deploy, evaluate, experiments, train
from tfq.utils.errors import Interrupted, TfqError
from tfq.utils.version import VERSION

_OPTION_HINTS = dict.fromkeys(("train", "config", "tune"), "A setting is given as --set KEY=VALUE.")
_OPTION_HINTS["resume"] = "The few settings that may change are edited in the run's config.yaml."


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up each time, because the progress bar replaces it while it is shown.
        print(f"{'Warning: ' * (record.levelno >= logging.WARNING)}{record.getMessage()}", file=sys.stderr, flush=True)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Interrupted("Stopped.", number)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("tfq"), _StderrHandler()
        log.addHandler(handler)
        level = log.level
        log.setLevel(logging.INFO)
        previous = signal.signal(signal.SIGTERM, _terminate)
        try:
            return super().invoke(ctx)
        except TfqError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)
        except MemoryError as error:
            click.echo(f"Error: Out of memory. {error} Lower batch_size, buffer_size, n_steps or n_envs.", err=True)
            ctx.exit(1)
        except ModuleNotFoundError as error:
            if find_spec("tensorflow"):
                raise
            click.echo(f"Error: This needs {error.name}, which an install without TensorFlow lacks.", err=True)
            ctx.exit(2)
        except click.NoSuchOption as error:
            if hint := _OPTION_HINTS.get(ctx.invoked_subcommand or ""):
                raise click.UsageError(f"{error.format_message()} {hint}", error.ctx) from None
            raise
        except KeyboardInterrupt as stop:
            click.echo(str(stop) or "Stopped.", err=True)
            ctx.exit(getattr(stop, "exit_code", 128 + signal.SIGINT))
        except (EOFError, BrokenPipeError) as error:
            # click would swallow these, though they may come from the user's environment.
            if getattr(error, "__notes__", None):
                raise RuntimeError("The environment failed.") from error
            raise
        finally:
            signal.signal(signal.SIGTERM, previous)
            log.removeHandler(handler)
            log.setLevel(level)


@click.group(
    cls=_Commands,
    commands=[
        train.train,
        train.resume,
        train.config,
        evaluate.evaluate,
        evaluate.check,
        evaluate.record,
        experiments.compare,
        experiments.plot,
        experiments.tune,
        deploy.export,
        deploy.serve,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION, prog_name="tfq")
def main() -> None:
    """Reinforcement learning on TensorFlow: from a Gymnasium environment, a log or a rule to a served policy."""
