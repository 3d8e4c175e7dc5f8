"""Errors of a request, with TF Serving's code for each protocol."""

from grpc import StatusCode

from tfq.errors import TfqError, UsageError


class NotFound(TfqError):
    pass


class Overloaded(TfqError):
    pass


def codes(error: TfqError) -> tuple[int, StatusCode]:
    if isinstance(error, UsageError):
        return 400, StatusCode.INVALID_ARGUMENT
    if isinstance(error, NotFound):
        return 404, StatusCode.NOT_FOUND
    return (503, StatusCode.UNAVAILABLE) if isinstance(error, Overloaded) else (500, StatusCode.INTERNAL)
