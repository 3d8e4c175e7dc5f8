"""Latency and throughput of `tfq serve` on loopback, and errors across a version swap. Run nothing else meanwhile.

python tools/serving_load.py runs/pole
"""

import argparse
import asyncio
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import requests


async def client(url: str, body: bytes, until: float, results: list[tuple[float, bool]]) -> None:
    """Bare HTTP on one connection, so that the load takes as little of the machine as it can."""
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    request = f"POST {address.path}:predict HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {len(body)}\r\n\r\n"
    while (started := time.perf_counter()) < until:
        writer.write(request.encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"Content-Length: (\d+)", head)[0]))
        results.append((time.perf_counter() - started, head.startswith(b"HTTP/1.1 200")))
    writer.close()


async def measure(name: str, url: str, body: bytes, clients: int, seconds: float) -> None:
    results: list[tuple[float, bool]] = []
    await asyncio.gather(*(client(url, body, time.perf_counter() + seconds, results) for _ in range(clients)))
    latencies, succeeded = np.array(results).T
    median, p99 = 1000 * np.percentile(latencies, [50, 99])
    print(f"| {name} | {len(results) / seconds:,.0f} | {median:.2f} | {p99:.2f} | {int((succeeded == 0).sum())} |")


async def run(url: str, base: Path, seconds: float) -> None:
    body = (base / "1/assets.extra/example_request.json").read_bytes()
    print("| Load | Requests/s | Median, ms | p99, ms | Errors |\n|---|--:|--:|--:|--:|")
    await measure("1 client", url, body, 1, seconds)
    await measure("32 clients", url, body, 32, seconds)
    asyncio.get_running_loop().call_later(seconds / 4, shutil.copytree(base / "1", base / "next").rename, base / "2")
    await measure("32 clients, across a swap", url, body, 32, seconds)
    if requests.get(f"{url}/metadata").json()["model_spec"]["version"] != "2":
        raise SystemExit("The swap did not happen during the measurement.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seconds", type=float, default=8.0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(arguments.run / "export/1", Path(folder, "1"))
        command = [sys.executable, "-m", "tfq", "serve", folder, "--rest-port=0", "--grpc-port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                asyncio.run(run(server.stdout.readline().split()[1], Path(folder), arguments.seconds))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
