"""Importing TensorFlow on the idle core, while a large table is read."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# What is read or refused sooner than this never waits for TensorFlow.
_SECONDS_BEFORE_IMPORTING = 1.0


@contextmanager
def importing_tensorflow() -> Iterator[None]:
    """Only around tfq's own code: a user's may set TensorFlow up, or import it too. Stderr is held back meanwhile."""
    failures: list[Exception] = []

    def load() -> None:
        try:
            importlib.import_module("tfq.nn.backend")
        except Exception as error:
            failures.append(error)

    timer = threading.Timer(_SECONDS_BEFORE_IMPORTING, load)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
    if failures:
        raise failures[0]
