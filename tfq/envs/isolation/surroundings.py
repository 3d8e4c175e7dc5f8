"""Keeping what the user's code does to its arguments and its process away from other copies, and from tfq."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from tfq.utils.errors import RunError


def own_copy(arguments: Any) -> Any:
    """Containers and writable arrays are copied at every depth. Other objects, such as a connection, stay shared."""
    if isinstance(arguments, dict):
        copied = arguments.copy()
        for key, value in arguments.items():
            copied[key] = own_copy(value)
        return copied
    if type(arguments) in (list, tuple, set):
        return type(arguments)(map(own_copy, arguments))
    if type(arguments) is np.ndarray and arguments.flags.writeable:
        return arguments.copy()
    return arguments


class Surroundings:
    """A block for the user's code. If that changes folder, it is back there in each later block, and only it is."""

    def __init__(self, folder: str | None = None) -> None:
        self.folder = folder

    def __enter__(self) -> None:
        self._our_folder, self._our_errors = os.getcwd(), np.geterr()
        if self.folder:
            # It may have been a temporary one.
            with suppress(FileNotFoundError):
                os.chdir(self.folder)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        np.seterr(**self._our_errors)
        self.folder = None
        with suppress(FileNotFoundError):
            self.folder = os.getcwd()
        if self.folder == self._our_folder:
            self.folder = None
        else:
            os.chdir(self._our_folder)
        if isinstance(error, SystemExit):
            raise exited(error) from error


def exited(error: SystemExit) -> RunError:
    """Left alone, an exit with code 0 would pass for a finished run."""
    return RunError(f"Your code called sys.exit({error.code!r}). It has to return, or raise an error.")
