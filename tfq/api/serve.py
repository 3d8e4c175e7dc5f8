"""`tfq.serve`: starting the embedded server, or TF Serving."""

import asyncio
import gc
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

from tfq.policies.sources import base_of
from tfq.serving.options import ServerOptions
from tfq.utils.arguments import Place, Port, checked, path_of
from tfq.utils.errors import UsageError, import_extra
from tfq.utils.processes import main_script_hidden

log = logging.getLogger(__name__)


@checked
def serve(
    base: Place,
    *,
    name: str = "policy",
    host: str | None = None,
    rest_port: Port = 8501,
    grpc_port: Port = 8500,
    models_config: str | Path | None = None,
    decision_log: str | Path | None = None,
    tf_serving: bool = False,
    on_ready: Callable[[str], None] = log.info,
) -> None:
    """Serves exports over TF Serving's REST and gRPC protocols, until a signal raises `Interrupted`.

    It needs the `serve` extra, and the main thread to itself.

    Args:
        base: A run, or a folder of versions. New versions in it are picked up as they come.
        name: The model's name in requests.
        host: The address to listen on. By default, it is 127.0.0.1.
        rest_port: The port for REST. With 0, a free one is picked.
        grpc_port: The port for gRPC. With 0, a free one is picked.
        models_config: A TF Serving `models.config` to take versions and labels from.
        decision_log: A folder to write a JSON line to for each decision, which `train` takes as `data`.
        tf_serving: Whether this process becomes an installed `tensorflow_model_server` instead.
        on_ready: A function that is called with a text that holds the addresses, once the server answers.
    """
    options = ServerOptions(
        base_of(path_of(base, "base")),
        name,
        "127.0.0.1" if host is None else host,
        rest_port,
        grpc_port,
        None if models_config is None else path_of(models_config, "models_config"),
        None if decision_log is None else path_of(decision_log, "decision_log"),
    )
    if threading.current_thread() is not threading.main_thread() or _has_event_loop():
        raise UsageError("A server needs the main thread to itself, so from a notebook or a thread, run `tfq serve`.")
    if tf_serving:
        if host is not None:
            raise UsageError("tensorflow_model_server listens on every interface, so it cannot honour --host.")
        if decision_log is not None:
            raise UsageError(
                "tensorflow_model_server writes no --decision-log. Log in its clients, with tfq.load(log=)."
            )
        from tfq.serving.tf_serving import become_tf_serving

        become_tf_serving(options, on_ready)
    # gRPC reads this when it is imported. It would print its own report of a port in use beside ours.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    for module in ("aiohttp", "prometheus_client", "grpc", *["tensorflow_serving"] * (models_config is not None)):
        import_extra(module, "serve", "tfq serve")
    from tfq.serving.server import run_server

    # For as long as it serves, since a worker that dies is started again.
    with main_script_hidden():
        try:
            run_server(options, on_ready)
        finally:
            gc.unfreeze()


def _has_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
