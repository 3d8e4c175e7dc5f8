"""A Ray cluster on this machine that stays on loopback. The tests and `actors.py` use it.

Left to itself, a Ray head binds a routable address and asks cloud metadata services where it runs, even with usage
statistics off. It does neither only with all of the settings here.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

ON_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray reads its token once in a process, so a second cluster must have the same.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_cluster(cpus: int) -> Iterator[str]:
    """Yields the address. Meanwhile, this process and its children have the settings that joining it needs."""
    if getattr(sys.modules.get("ray._private.ray_constants"), "ENABLE_RAY_CLUSTER", False):
        raise RuntimeError("Ray reads ON_LOOPBACK when it is imported, and was imported without it.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = ON_LOOPBACK | {"RAY_AUTH_TOKEN": _TOKEN}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, mock.patch.dict(os.environ, variables):
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        log = Path(home, "head.log")
        options = [f"--port={port}", f"--num-cpus={cpus}", f"--temp-dir={home}/ray", "--object-store-memory=300000000"]
        with log.open("w") as output:
            head = psutil.Popen(
                [
                    Path(sys.executable).with_name("ray"),
                    "start",
                    "--head",
                    "--block",
                    "--include-dashboard=false",
                    *options,
                ],
                env=os.environ | {"HOME": home, "PYTHONPATH": "", "PYTHONUNBUFFERED": "1"},
                cwd=home,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        try:
            deadline = time.monotonic() + 120
            while "Ray runtime started" not in log.read_text():
                if head.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield f"127.0.0.1:{port}"
        finally:
            with suppress(psutil.Error):
                for process in [*head.children(recursive=True), head]:
                    with suppress(psutil.Error):
                        process.kill()
            head.wait()
