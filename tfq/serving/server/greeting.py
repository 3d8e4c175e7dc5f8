"""What a server prints once it is up."""

import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tfq.serving.description import EXAMPLE_REQUEST
from tfq.serving.server.choices import ServerOptions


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
