"""The id that a client sends with a request, by which the server's log knows the decision."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tfq.datasets.decisions.write import new_id

ID_HEADER = "x-request-id"

_decision: ContextVar[str | None] = ContextVar("tfq_decision", default=None)


@contextmanager
def deciding(decision_id: str) -> Iterator[None]:
    """A client that logs too gives its own id, so that the two lines are known as one decision."""
    token = _decision.set(decision_id)
    try:
        yield
    finally:
        _decision.reset(token)


def request_id() -> str:
    return _decision.get() or new_id()
