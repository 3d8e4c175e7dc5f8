"""TF Serving's REST routes."""

import re
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToDict

from tfq.errors import TfqError, UsageError
from tfq.serving.description import GREEDY
from tfq.serving.server.batching import Batcher
from tfq.serving.server.json_tensors import decode, encode, parse_body
from tfq.serving.server.options import MAX_BODY_BYTES
from tfq.serving.server.refusals import NotFound, codes
from tfq.serving.server.repository import Repository, Target

_ROUTE = re.compile(r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(|/metadata|:predict)")


def rest_application(repository: Repository, batcher: Batcher) -> web.Application:
    async def answer(request: web.Request) -> web.Response:
        if not request.path.startswith("/v1/"):
            raise NotFound("Not found. The routes begin with /v1/models/.")
        if route := _ROUTE.fullmatch(request.path):
            name, version, label, action = route.groups()
            target = Target(name, None if version is None else int(version), label)
            if (request.method, action) == ("POST", ":predict"):
                return await predict(request, target)
            if (request.method, action, label) == ("GET", "", None):
                return web.json_response(_as_json(repository.status(target)))
            if (request.method, action) == ("GET", "/metadata"):
                number, signatures = repository.signatures(target)
                spec = {"name": name, "signature_name": "", "version": str(number)}
                return web.json_response({"model_spec": spec, "metadata": {"signature_def": _as_json(signatures)}})
        raise UsageError(f"Malformed request: {request.method} {request.path[:200]}")

    async def predict(request: web.Request, target: Target) -> web.Response:
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        try:
            raw = await request.read()
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise UsageError("The body could not be read to its end.") from None
        _, model = repository.find(target)
        body = parse_body(raw)
        signature = body.get("signature_name") or GREEDY
        outputs = await batcher.run(model, signature, decode(body, model.input_dtypes(signature)))
        return web.Response(text=encode(outputs, as_rows="instances" in body), content_type="application/json")

    async def handle(request: web.Request) -> web.Response:
        try:
            return await answer(request)
        except TfqError as error:
            return web.json_response({"error": str(error)}, status=codes(error)[0])
        except web.HTTPRequestEntityTooLarge:
            return web.json_response({"error": f"The body is over {MAX_BODY_BYTES} bytes."}, status=413)

    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.router.add_route("*", "/{path:.*}", handle)
    return application


def _as_json(message: Any) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
