"""Joining a Ray cluster that the user has started."""

import logging
import os
import signal
import socket
from typing import Any
from urllib.parse import urlsplit

from tfq.config.settings import Settings
from tfq.core.errors import RunError, UsageError, import_extra
from tfq.training.cluster.parcels import Parcel, users_code

_START = "Start a cluster with `ray start --head`, and give its HOST:PORT, or auto."


class Cluster:
    """`code` holds the user's modules that the settings name, for workers that share no files with us."""

    def __init__(self, address: str, settings: Settings) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self.ray: Any = import_extra("ray", "ray", "--ray")
        _require_listening(address)
        if not self.ray.is_initialized():
            on_sigterm = signal.getsignal(signal.SIGTERM)
            try:
                self.ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError, self.ray.exceptions.RayError) as error:
                raise RunError(f"Cannot join the Ray cluster at {address}: {error} {_START}") from error
            # Ray puts in a handler of its own, which exits without a word.
            if signal.getsignal(signal.SIGTERM) != on_sigterm:
                signal.signal(signal.SIGTERM, on_sigterm or signal.SIG_DFL)
        self.gpus: float = self.ray.cluster_resources().get("GPU", 0.0)
        self.cpus: float = self.ray.cluster_resources().get("CPU", 0.0)
        if not self.cpus:
            raise RunError(f"The Ray cluster at {address} offers no CPU, so nothing would ever run on it.")
        self.code: Parcel = users_code(settings)


def _require_listening(address: str) -> None:
    """Ray would start a cluster of its own for `local`, and would wait for minutes at a wrong port."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if "/" in address or not (host and port):
        raise UsageError(f"--ray {address} is not the address of a cluster, and tfq starts none. {_START}")
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise RunError(f"No Ray cluster answers at {address}: {error.strerror or error}. {_START}") from error
