"""The gRPC port: how many connections and calls there may be, how long a client may take, and how they end."""

import asyncio
import time
from functools import partial
from typing import Any

import grpc

from tfq.serving.errors import codes, message
from tfq.serving.grpc_services import METHODS, answer
from tfq.serving.limits import (
    CLIENT_SECONDS,
    GRACE_SECONDS,
    HANDSHAKE_SECONDS,
    MAX_BODY_BYTES,
    MAX_UNREAD_CALLS,
    UNREAD_SECONDS,
)
from tfq.serving.requests import Components
from tfq.utils.errors import TfqError

_QUIET_SECONDS = 0.1
_STAGE_SECONDS = 1


class GrpcPort:
    def __init__(self, components: Components, connections: int) -> None:
        self._components = components
        self._calls, self._is_refusing = 0, False
        options = {
            # gRPC would otherwise share a port that is in use, and split the requests with whatever listens there.
            "so_reuseport": 0,
            "max_receive_message_length": MAX_BODY_BYTES,
            "max_allowed_incoming_connections": connections,
            "server_handshake_timeout_ms": 1000 * HANDSHAKE_SECONDS,
            "max_connection_idle_ms": 1000 * CLIENT_SECONDS,
            # Past these, gRPC cancels calls before we see them. Our own queue refuses with a code that says to retry.
            "server.max_pending_requests": MAX_UNREAD_CALLS,
            "server.max_pending_requests_hard_limit": MAX_UNREAD_CALLS,
            "server_max_unrequested_time_in_server": UNREAD_SECONDS,
        }
        self.server = grpc.aio.server(options=[(f"grpc.{name}", int(value)) for name, value in options.items()])
        for service, methods in METHODS.items():
            # A stream of one message is the same on the wire, and lets us time its arrival.
            handlers = {name: grpc.stream_unary_rpc_method_handler(partial(self._handle, name)) for name in methods}
            self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])

    async def _handle(self, method: str, _: Any, context: Any) -> bytes:
        self._calls += 1
        if self._is_refusing:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The server is stopping.")
        try:
            async with asyncio.timeout(CLIENT_SECONDS):
                raw = await context.read()
            with self._components.budget.request() as hold:
                return await answer(self._components, method, b"" if raw is grpc.aio.EOF else raw, hold, context)
        except TimeoutError:
            refusal = grpc.StatusCode.DEADLINE_EXCEEDED, f"The request took over {CLIENT_SECONDS:g} seconds to arrive."
        except TfqError as error:
            refusal = codes(error)[1], message(error)
            # Its frames hold the message, and would wait for the garbage collector.
            error.__traceback__ = None
        context.set_code(refusal[0])
        context.set_details(refusal[1])
        return b""

    async def drain(self) -> None:
        """`stop` cancels calls that gRPC has received and not yet handed over. So those are answered first."""
        await self._until_quiet()
        self._is_refusing = True
        await self._until_quiet()
        await self.server.stop(GRACE_SECONDS)

    async def close(self) -> None:
        await self.server.stop(None)
        # Calls that were cut short end a few turns later. If the loop cancels them first, gRPC prints a traceback.
        await asyncio.sleep(_QUIET_SECONDS)

    async def _until_quiet(self) -> None:
        deadline, seen = time.monotonic() + _STAGE_SECONDS, -1
        while seen != self._calls and time.monotonic() < deadline:
            seen = self._calls
            await asyncio.sleep(_QUIET_SECONDS)
