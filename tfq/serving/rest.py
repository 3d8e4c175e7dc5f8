"""TF Serving's REST routes."""

import asyncio
import json
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToDict

from tfq.policies.backends.request_ids import ID_HEADER
from tfq.policies.metadata import GREEDY
from tfq.serving import metrics
from tfq.serving.connections import Connection
from tfq.serving.errors import REST, NotFound, TooLarge, codes, message
from tfq.serving.json_codec import decode, encode
from tfq.serving.limits import MAX_BODY_BYTES, Hold
from tfq.serving.ragged import padded_size, served_lists
from tfq.serving.repository import ModelSelector
from tfq.serving.requests import Components, RequestContext
from tfq.serving.tensors import size_of
from tfq.utils.errors import TfqError, UsageError

_ROUTE = re.compile(r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(|/metadata|:predict)")
_PIECE_BYTES = 64 * 2**10
# A float32 takes about 20 characters.
_TEXT_PER_BYTE = 5


def rest_application(components: Components) -> web.Application:
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", partial(_handle, components))
    return application


async def _handle(components: Components, request: web.Request) -> web.StreamResponse:
    headers = {"Content-Type": "application/json; charset=utf-8"}
    with _connection(request).request(), components.budget.request() as hold:
        try:
            status, body = 200, await _answer(components, request, hold, headers)
        except TfqError as error:
            status, body = codes(error)[0], json.dumps({"error": message(error)}).encode()
            # Its frames hold the request's body, and would wait for the garbage collector.
            error.__traceback__ = None
        return await _send(request, status, body, headers)


def _connection(request: web.Request) -> Connection:
    return cast(Connection, request.protocol)


async def _answer(components: Components, request: web.Request, hold: Hold, headers: dict[str, str]) -> bytes:
    if request.path == metrics.PATH and request.method == "GET":
        headers["Content-Type"] = metrics.CONTENT_TYPE
        return await asyncio.to_thread(components.metrics.text)
    if request.path == "/healthz" and request.method in ("GET", "HEAD"):
        return json.dumps(_health(components)).encode()
    if not request.path.startswith("/v1/"):
        raise NotFound("Not found. The routes begin with /v1/models/.")
    if route := _ROUTE.fullmatch(request.path):
        name, version, label, action = route.groups()
        target = ModelSelector(name, None if version is None else int(version), label)
        if (request.method, action) == ("POST", ":predict"):
            call = RequestContext()
            try:
                with components.calls.watching(call, REST):
                    return await _predict(components, target, request, hold, call)
            finally:
                headers |= call.headers
        if (request.method, action) == ("GET", ""):
            return json.dumps(_as_json(components.repository.status(target))).encode()
        if (request.method, action) == ("GET", "/metadata"):
            number, signatures = components.repository.signatures(target)
            spec = {"name": name, "signature_name": "", "version": str(number)}
            return json.dumps({"model_spec": spec, "metadata": {"signature_def": _as_json(signatures)}}).encode()
    raise UsageError(f"Malformed request: {request.method} {request.path[:200]}")


class _LogHealth(TypedDict):
    status: str
    lost: int


class _Health(TypedDict):
    status: str
    versions: list[int]
    decision_log: NotRequired[_LogHealth]


def _health(components: Components) -> _Health:
    """A log that cannot be written is no reason to restart a server that answers."""
    health: _Health = {"status": "ok", "versions": sorted(components.repository.served.models)}
    if writer := components.decisions.writer:
        health["decision_log"] = {"status": writer.failure or "ok", "lost": writer.lost}
    return health


async def _predict(
    components: Components, target: ModelSelector, request: web.Request, hold: Hold, call: RequestContext
) -> bytes:
    call.take_id(request.headers.get(ID_HEADER))
    raw = await _receive(request, hold)
    call.started = time.perf_counter()
    with _connection(request).servers_turn():
        number, model = components.repository.find(target)
        origin, signatures = call.answered_by(number), {name: model.input_dtypes(name) for name in model.signatures}
        lists = served_lists(model.description)
        signature, inputs, as_rows = await components.workers.run(
            padded_size(raw, lists), decode, raw, signatures, GREEDY, lists, model.description.spec.observations.dates
        )
        hold(size_of(inputs))
        outputs = await components.batcher.run(model, signature, inputs, origin)
        hold(size := _TEXT_PER_BYTE * size_of(outputs))
        return await components.workers.run(size, encode, outputs, as_rows)


async def _receive(request: web.Request, hold: Hold) -> bytes:
    pieces: list[bytes] = []
    size = 0
    try:
        # The declared length may be absent, or that of a compressed body.
        while max(size, request.content_length or 0) <= MAX_BODY_BYTES:
            if not (piece := await request.content.readany()):
                return b"".join(pieces)
            pieces.append(piece)
            size += len(piece)
            hold(len(piece))
            _connection(request).moved(len(piece))
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise UsageError("The body could not be read to its end.") from None
    raise TooLarge(f"The body is over {MAX_BODY_BYTES} bytes.")


async def _send(request: web.Request, status: int, body: bytes, headers: dict[str, str]) -> web.StreamResponse:
    is_long = len(body) > _PIECE_BYTES
    response = web.StreamResponse(status=status) if is_long else web.Response(status=status, body=body)
    response.headers.update(headers)
    if not _connection(request).listener.keeps_alive:
        response.force_close()
    if is_long:
        response.content_length = len(body)
        with suppress(ConnectionError):
            await response.prepare(request)
            for start in range(0, len(body), _PIECE_BYTES):
                await response.write(body[start : start + _PIECE_BYTES])
                _connection(request).moved(_PIECE_BYTES)
            await response.write_eof()
    return response


def _as_json(proto: Any) -> dict[str, Any]:
    return MessageToDict(proto, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
