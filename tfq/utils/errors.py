"""The errors that tfq expects. Each names its cause, and the command line shows it without a traceback."""

import difflib
import importlib.util
import traceback
from collections.abc import Iterable
from types import ModuleType


class TfqError(Exception):
    """Every expected error is one of these. Its message names the cause."""

    exit_code = 1


class UsageError(TfqError, ValueError):
    """An argument or a setting is wrong."""

    exit_code = 2


class UnfitEnvironment(UsageError):
    """An environment has a space or an API that tfq cannot work with."""


class UnfitData(UsageError):
    """A log cannot be read, or contradicts itself."""


class RunError(TfqError, RuntimeError):
    """Training, a stored file, an export or a server failed."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped a run, which was saved first. Its `exit_code` is 128 plus the signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class Stuck(Interrupted):
    """A signal stopped a run that could not be saved, because its environment hung."""


def portable(error: Exception, who: str) -> TfqError:
    """Returns an error that another process can unpickle. One from the user's code keeps its traceback, as text."""
    if isinstance(error, TfqError):
        return error
    return RunError(f"{who} raised:\n{''.join(traceback.format_exception(error)).rstrip()}")


# On a machine that only plays, installing an extra would bring TensorFlow along.
_FOR_PLAYING = {
    "onnx": "onnxruntime",
    "litert": "ai-edge-litert",
    "serve": "aiohttp grpcio prometheus-client && pip install --no-deps tensorflow-serving-api",
}


def missing_extra(extra: str, purpose: str) -> UsageError:
    if extra in _FOR_PLAYING and importlib.util.find_spec("tensorflow") is None:
        return UsageError(f"{purpose} needs more packages. Install them with: pip install {_FOR_PLAYING[extra]}")
    return UsageError(f'{purpose} needs the {extra} extra. Install it with: pip install "tfq[{extra}]"')


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(extra, purpose) from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known word, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
