"""Errors of a request, with TF Serving's code for each protocol."""

from grpc import StatusCode

from tfq.utils.errors import TfqError, UsageError

REST, GRPC = "rest", "grpc"


class NotFound(TfqError):
    pass


class Overloaded(TfqError):
    pass


class UnknownSignature(TfqError):
    pass


class TooLarge(TfqError):
    pass


def message(error: TfqError) -> str:
    """It may quote a name of any length, and a gRPC client refuses a status over 8 KiB, after escaping."""
    return str(error)[:600]


# The first that fits counts.
_CODES: dict[type[Exception], tuple[int, StatusCode]] = {
    UnknownSignature: (400, StatusCode.FAILED_PRECONDITION),
    TooLarge: (413, StatusCode.RESOURCE_EXHAUSTED),
    UsageError: (400, StatusCode.INVALID_ARGUMENT),
    NotFound: (404, StatusCode.NOT_FOUND),
    Overloaded: (503, StatusCode.UNAVAILABLE),
    Exception: (500, StatusCode.INTERNAL),
}


def codes(error: Exception) -> tuple[int, StatusCode]:
    return next(found for kind, found in _CODES.items() if isinstance(error, kind))


def code_of(error: Exception | None, protocol: str) -> str:
    """As the metrics name it. Without an error, it is that of success."""
    status, code = (200, StatusCode.OK) if error is None else codes(error)
    return str(status) if protocol == REST else code.name


def every_code(protocol: str) -> list[str]:
    return [code_of(None, protocol), *(code_of(kind(), protocol) for kind in _CODES)]
