"""Errors of a request, with TF Serving's code for each protocol."""

from grpc import StatusCode

from tfq.core.errors import TfqError, UsageError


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


def codes(error: Exception) -> tuple[int, StatusCode]:
    if isinstance(error, UnknownSignature):
        return 400, StatusCode.FAILED_PRECONDITION
    if isinstance(error, TooLarge):
        return 413, StatusCode.RESOURCE_EXHAUSTED
    if isinstance(error, UsageError):
        return 400, StatusCode.INVALID_ARGUMENT
    if isinstance(error, NotFound):
        return 404, StatusCode.NOT_FOUND
    return (503, StatusCode.UNAVAILABLE) if isinstance(error, Overloaded) else (500, StatusCode.INTERNAL)
