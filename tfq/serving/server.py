"""Runs both protocols on one event loop until SIGINT or SIGTERM, and then answers what is in flight."""

import asyncio
import gc
import logging
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from tfq.datasets.decisions.write import DecisionWriter
from tfq.policies.metadata import EXAMPLE_REQUEST
from tfq.serving.batching import Batcher
from tfq.serving.codec_workers import CodecPool, stop_signals
from tfq.serving.connections import Listener, connections_per_port, listen
from tfq.serving.decision_log import DecisionRecorder
from tfq.serving.grpc import GrpcPort
from tfq.serving.limits import GRACE_SECONDS, MemoryBudget
from tfq.serving.metrics import Metrics
from tfq.serving.options import ServerOptions
from tfq.serving.repository import ModelSelector, Repository
from tfq.serving.requests import Components, RequestMonitor
from tfq.serving.rest import rest_application
from tfq.utils.errors import Interrupted, RunError

log = logging.getLogger(__name__)


def greeting(options: ServerOptions, version: Path) -> str:
    reachable = replace(options, host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host))
    url = f"http://{reachable.address(options.rest_port)}/v1/models/{options.name}"
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return (
        f"REST  {url}\n"
        f"gRPC  grpc://{reachable.address(options.grpc_port)}/{options.name}\n"
        "Try it:\n"
        f"  {join(['curl', '-d', f'@{(version / EXAMPLE_REQUEST).resolve()}', f'{url}:predict'])}"
    )


def run_server(options: ServerOptions, show: Callable[[str], None]) -> None:
    # A full collection over TensorFlow's own objects would stall every request for a tenth of a second.
    gc.freeze()
    repository = Repository(options)
    with closing(DecisionWriter(options.decision_log)) if options.decision_log else nullcontext() as writer:
        raise Interrupted("Stopped.", asyncio.run(_serve(options, repository, DecisionRecorder(writer), show)))


async def _serve(
    options: ServerOptions, repository: Repository, decisions: DecisionRecorder, show: Callable[[str], None]
) -> int:
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(_caught_signals())
        connections = connections_per_port()
        workers, metrics = await stack.enter_async_context(CodecPool()), Metrics(repository, decisions)
        components = Components(
            repository, workers, Batcher(decisions), MemoryBudget(), RequestMonitor(metrics), metrics, decisions
        )
        if decisions.writer:
            stack.callback(asyncio.create_task(_each_second(decisions.writer.sync)).cancel)
        rest = await _open_rest(options, components, connections)
        stack.callback(rest.close)
        grpc = GrpcPort(components, connections)
        try:
            grpc_port = grpc.server.add_insecure_port(options.address(options.grpc_port))
        except RuntimeError:
            raise RunError(
                f"Cannot listen on {options.address(options.grpc_port)}. Choose another --grpc-port."
            ) from None
        await grpc.server.start()
        stack.push_async_callback(grpc.close)

        if options.host not in ("127.0.0.1", "localhost", "::1"):
            log.warning(f"Anyone who can reach {options.host} can use this server. It has no authentication.")
        bound = replace(options, rest_port=rest.port, grpc_port=grpc_port)
        show(greeting(bound, repository.find(ModelSelector(options.name))[1].folder))
        stop, polling = asyncio.create_task(signals.get()), asyncio.create_task(_each_second(repository.poll))
        await asyncio.wait([stop, polling], return_when=asyncio.FIRST_COMPLETED)
        if polling.done():
            polling.result()
        polling.cancel()

        drains, again = asyncio.create_task(_drain(rest, grpc)), asyncio.create_task(signals.get())
        await asyncio.wait([drains, again], timeout=GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not drains.done():
            log.warning("Some requests were not answered before the server stopped.")
        return stop.result()


async def _each_second(chore: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(1)
        await asyncio.to_thread(chore)


async def _drain(rest: Listener, grpc: GrpcPort) -> None:
    await asyncio.gather(rest.drain(), grpc.drain())


async def _open_rest(options: ServerOptions, components: Components, connections: int) -> Listener:
    runner = web.AppRunner(rest_application(components))
    await runner.setup()
    assert runner.server
    try:
        return await listen(runner.server, options.host, options.rest_port, connections)
    except OSError as error:
        cause = str(error.strerror or error).rpartition(": ")[2].rstrip(".")
        raise RunError(
            f"Cannot listen on {options.address(options.rest_port)}: {cause}. Change --rest-port or --host."
        ) from None


@contextmanager
def _caught_signals() -> Iterator[asyncio.Queue[int]]:
    """Windows has no `loop.add_signal_handler`."""
    loop = asyncio.get_running_loop()
    caught: asyncio.Queue[int] = asyncio.Queue()
    previous = {
        number: signal.signal(number, lambda number, _: loop.call_soon_threadsafe(caught.put_nowait, number))
        for number in stop_signals()
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
