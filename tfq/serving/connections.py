"""The REST port's connections: how many there may be, how long a client may take, and how they end.

asyncio's own listener accepts until the files run out, and aiohttp's shutdown drops requests that are still arriving.
"""

import asyncio
import selectors
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tfq.serving.limits import CLIENT_SECONDS, CROWDED_SECONDS, MAX_CONNECTIONS

_TICK_SECONDS = 0.1
_PROGRESS_BYTES = 16 * 2**10
# For the process itself, its workers' pipes, and loading a version.
_SPARE_FILES = 128


def connections_per_port() -> int:
    """Raises the limit on open files as far as it is needed and allowed, and halves it between the ports."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    needed, limits = 2 * MAX_CONNECTIONS + _SPARE_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (needed if each == resource.RLIM_INFINITY else min(each, needed) for each in limits)
    if soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, limits[1]))
    return max(hard - _SPARE_FILES, hard // 2) // 2


class Connection(web.RequestHandler):
    def __init__(self, listener: "Listener", server: web.Server) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self.listener = listener
        # Counted in ticks and not by the clock, so that a busy server does not blame its clients.
        self.waited = 0.0
        self.has_request = self.is_servers_turn = False
        self._moved = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.listener.open[self] = transport

    def connection_lost(self, error: BaseException | None) -> None:
        super().connection_lost(error)
        self.listener.open.pop(self, None)

    def log_exception(self, *arguments: Any, **keywords: Any) -> None:
        # A client that does not speak HTTP gets a 400, and needs no traceback here.
        if not isinstance(keywords.get("exc_info"), HttpProcessingError | web.RequestPayloadError):
            super().log_exception(*arguments, **keywords)

    def moved(self, size: int) -> None:
        """A slow transfer earns more time, and a trickle does not."""
        self._moved += size
        if self._moved >= _PROGRESS_BYTES:
            self.waited, self._moved = 0, 0

    @contextmanager
    def request(self) -> Iterator[None]:
        self.has_request, self.waited = True, 0
        try:
            yield
        finally:
            self.has_request, self.waited = False, 0

    @contextmanager
    def servers_turn(self) -> Iterator[None]:
        self.is_servers_turn = True
        try:
            yield
        finally:
            self.is_servers_turn, self.waited = False, 0


class Listener:
    def __init__(self, server: web.Server, sockets: list[socket.socket], limit: int) -> None:
        self._server, self._sockets, self._limit = server, sockets, limit
        self.port: int = sockets[0].getsockname()[1]
        self.open: dict[Connection, asyncio.Transport] = {}
        self._is_stopping = self._is_full = False
        self._accepting = asyncio.create_task(self._accept())
        self._timing = asyncio.create_task(self._time_out())

    @property
    def keeps_alive(self) -> bool:
        return not (self._is_stopping or self._is_full)

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        with selectors.DefaultSelector() as selector:
            for listening in self._sockets:
                selector.register(listening, selectors.EVENT_READ)
            while True:
                accepted = self._take(self._limit - len(self.open))
                # Clients in the system's queue have sent their requests, so it is emptied before the port closes.
                self._is_full = bool(selector.select(0)) and len(self.open) + len(accepted) >= self._limit
                if is_last := self._is_stopping and not self._is_full:
                    self._close_port()
                starting = (loop.connect_accepted_socket(self._connection, each) for each in accepted)
                await asyncio.gather(*starting, return_exceptions=True)
                if is_last:
                    return
                if self._is_full:
                    await asyncio.sleep(_TICK_SECONDS / 10)
                elif not accepted:
                    # Not `sock_accept`, which can lose a client when it is cancelled.
                    await asyncio.to_thread(selector.select, _TICK_SECONDS)

    def _connection(self) -> Connection:
        return Connection(self, self._server)

    def _take(self, room: int) -> list[socket.socket]:
        accepted: list[socket.socket] = []
        for listening in self._sockets:
            with suppress(OSError):
                while len(accepted) < room:
                    accepted.append(listening.accept()[0])
        return accepted

    async def _time_out(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for connection, transport in list(self.open.items()):
                if not connection.is_servers_turn:
                    connection.waited += _TICK_SECONDS
                    is_in_the_way = self._is_full or (self._is_stopping and not connection.has_request)
                    if connection.waited > (CROWDED_SECONDS if is_in_the_way else CLIENT_SECONDS):
                        transport.abort()

    async def drain(self) -> None:
        """Closes the port, and waits until every connection has had its last reply or has stayed silent."""
        self._is_stopping = True
        await self._accepting
        while self.open:
            await asyncio.sleep(_TICK_SECONDS / 10)

    def close(self) -> None:
        self._accepting.cancel()
        self._timing.cancel()
        self._close_port()
        for transport in list(self.open.values()):
            transport.abort()

    def _close_port(self) -> None:
        for listening in self._sockets:
            listening.close()


async def listen(server: web.Server, host: str, port: int, limit: int) -> Listener:
    # asyncio knows how to bind every address of a host name on each system.
    bound = await asyncio.get_running_loop().create_server(asyncio.Protocol, host, port, start_serving=False)
    sockets = [each.dup() for each in bound.sockets]
    bound.close()
    for listening in sockets:
        listening.setblocking(False)
        listening.listen(socket.SOMAXCONN)
    return Listener(server, sockets, limit)
