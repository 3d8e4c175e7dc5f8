"""Joining a Ray cluster that the user has started."""

import itertools
import logging
import os
import signal
import socket
import time
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from tfq.config.settings import Settings
from tfq.envs.transforms import Transform
from tfq.training.ray.file_transfer import UserCode, users_code
from tfq.utils.errors import RunError, UsageError, import_extra

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_HINTS = 120
_START = "Start a cluster with `ray start --head`, and give its HOST:PORT, or auto."


class Cluster:
    """`code` holds the user's modules that the settings name, for workers that share no files with us."""

    def __init__(self, address: str, settings: Settings, transforms: Sequence[Transform] = ()) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self.ray: Any = import_extra("ray", "ray", "--ray")
        self._address = address
        if self.ray.is_initialized():
            self._require_joined()
        else:
            self._join()
        self.code: UserCode = users_code(settings, transforms)
        if not self._nodes():
            self._wait_for_workers(settings)
        nodes = self._nodes()
        self._cpus_by_node = [node["CPU"] for node in nodes]
        self.cpus: float = sum(self._cpus_by_node)
        self.gpus: float = sum(node.get("GPU", 0.0) for node in nodes)

    def places_for(self, threads: int) -> int:
        """Counts the jobs that fit at once. A job cannot span nodes, and one that fits none would wait for ever."""
        places = sum(int(cpus // threads) for cpus in self._cpus_by_node)
        if not places:
            raise UsageError(
                f"threads={threads} needs that many CPUs on one node, and the largest of the Ray cluster at "
                f"{self._address} has {max(self._cpus_by_node):g}. Lower threads, or add a larger node."
            )
        return places

    def _nodes(self) -> list[dict[str, float]]:
        """The resources of each node that can take work."""
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]

    def _join(self) -> None:
        if self._address != "auto":
            _require_listening(self._address)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            self.ray.init(self._address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError, self.ray.exceptions.RayError) as error:
            raise RunError(f"Cannot join the Ray cluster at {self._address}: {error} {_START}") from error
        # Ray puts in a handler of its own, which exits without a word.
        if signal.getsignal(signal.SIGTERM) != on_sigterm:
            signal.signal(signal.SIGTERM, on_sigterm or signal.SIG_DFL)

    def _require_joined(self) -> None:
        """A process can be part of one cluster only."""
        if self._address == "auto":
            return
        joined = self.ray.get_runtime_context().gcs_address
        if self._endpoints(self._address).isdisjoint(self._endpoints(joined)):
            raise UsageError(
                f"This process has already joined the Ray cluster at {joined}, so it cannot use {self._address}. "
                'Give ray="auto" for the one that it has joined, or call ray.shutdown() first.'
            )

    def _endpoints(self, address: str) -> set[tuple[str, int]]:
        """Ray takes a loopback address for this node's own."""
        host, port = _host_and_port(address)
        try:
            found = [str(each[4][0]) for each in socket.getaddrinfo(host, port)]
        except OSError:
            return {(host, port)}
        return {(self.ray.util.get_node_ip_address() if ip_address(ip).is_loopback else ip, port) for ip in found}

    def _wait_for_workers(self, settings: Settings) -> None:
        """An autoscaler starts workers only for work that is waiting, so one empty task of a job's size is queued."""
        size = {"num_cpus": 1}
        if not settings.actors:
            size = {"num_cpus": settings.threads or 1, "num_gpus": int(settings.device == "gpu")}
        demand = self.ray.remote(**size)(lambda: None).remote()
        try:
            for waited in itertools.count():
                if self._nodes():
                    return
                if waited % _SECONDS_BETWEEN_HINTS == 0:
                    log.warning(
                        f"The Ray cluster at {self._address} has no CPU yet. Waiting for a worker with "
                        f"{size['num_cpus']}: `ray status` shows whether one is coming, and Ctrl-C ends the wait."
                    )
                time.sleep(1)
        finally:
            self.ray.cancel(demand)


def _host_and_port(address: str) -> tuple[str, int]:
    """Ray would start a cluster of its own for `local`."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if "/" in address or not (host and port):
        raise UsageError(f"--ray {address} is not the address of a cluster, and tfq starts none. {_START}")
    return host, port


def _require_listening(address: str) -> None:
    """Ray would wait for minutes at a wrong port."""
    try:
        socket.create_connection(_host_and_port(address), timeout=10).close()
    except OSError as error:
        raise RunError(f"No Ray cluster answers at {address}: {error.strerror or error}. {_START}") from error
