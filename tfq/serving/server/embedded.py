"""Runs both protocols on one event loop until SIGINT or SIGTERM."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

# gRPC reads this when it is imported. It would print its own report of a port in use beside ours.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from aiohttp import web

from tfq.errors import Interrupted, RunError
from tfq.serving.server.batching import Batcher
from tfq.serving.server.greeting import greeting
from tfq.serving.server.grpc_services import grpc_server
from tfq.serving.server.options import ServerOptions
from tfq.serving.server.repository import Repository, Target
from tfq.serving.server.rest import rest_application

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_GRACE_SECONDS = 2


def run_server(options: ServerOptions, show: Callable[[str], None]) -> None:
    # A full collection over TensorFlow's own objects would stall every request for a tenth of a second.
    gc.freeze()
    raise Interrupted("Stopped.", asyncio.run(_serve(options, Repository(options), show)))


async def _serve(options: ServerOptions, repository: Repository, show: Callable[[str], None]) -> int:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    batcher = Batcher()
    async with AsyncExitStack() as stack:
        rest = web.AppRunner(rest_application(repository, batcher), access_log=None, shutdown_timeout=_GRACE_SECONDS)
        await rest.setup()
        stack.push_async_callback(rest.cleanup)
        try:
            await web.TCPSite(rest, options.host, options.rest_port, backlog=1024).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise RunError(
                f"Cannot listen on {options.address(options.rest_port)}: {cause}. Change --rest-port or --host."
            ) from None
        server = grpc_server(repository, batcher)
        try:
            grpc_port = server.add_insecure_port(options.address(options.grpc_port))
        except RuntimeError:
            raise RunError(
                f"Cannot listen on {options.address(options.grpc_port)}. Choose another --grpc-port."
            ) from None
        await server.start()
        stack.push_async_callback(server.stop, _GRACE_SECONDS)

        if options.host not in ("127.0.0.1", "localhost", "::1"):
            log.warning(f"Anyone who can reach {options.host} can use this server. It has no authentication.")
        bound = replace(options, rest_port=rest.addresses[0][1], grpc_port=grpc_port)
        show(greeting(bound, repository.find(Target(options.name))[1].folder))
        while True:
            try:
                return await asyncio.wait_for(signals.get(), _POLL_SECONDS)
            except TimeoutError:
                await asyncio.to_thread(repository.poll)
