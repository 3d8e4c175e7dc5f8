"""Latency and throughput of `tfq serve` on loopback, across a version swap, or beside large messages.

Run nothing else meanwhile.

python tools/serving_load.py runs/pole [--decision-log]
python tools/serving_load.py runs/pole --large
"""

import argparse
import asyncio
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import numpy as np
import psutil
import requests

LARGE = 8_000_000


async def client(url: str, body: bytes, until: float, results: list[tuple[float, bool]], interval: float = 0) -> None:
    """Bare HTTP on one connection, so that the load takes as little of the machine as it can.

    With an interval, each request is timed from when it was due, so a stall counts for all that it held up.
    """
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    request = f"POST {address.path}:predict HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {len(body)}\r\n\r\n"
    started = time.perf_counter()
    while started < until:
        writer.write(request.encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"Content-Length: (\d+)", head)[0]))
        results.append((time.perf_counter() - started, head.startswith(b"HTTP/1.1 200")))
        started = started + interval if interval else time.perf_counter()
        if (early := started - time.perf_counter()) > 0:
            await asyncio.sleep(early)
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


def large_requests(url: str, address: str, example: bytes) -> dict[str, Callable[[], object]]:
    """Each sends one request, and gives its status. The first sends none, and shows how quiet the machine is."""
    from tensorflow_serving.apis import predict_pb2

    def post(body: str) -> Callable[[], object]:
        data = body.encode()
        return lambda: requests.post(f"{url}:predict", data).status_code

    def call(message: bytes) -> str:
        with grpc.insecure_channel(address) as channel:
            return channel.unary_unary("/tensorflow.serving.PredictionService/Predict").future(message).code().name

    def repeated(item: str) -> str:
        return f"[{','.join([item] * (LARGE // (len(item) + 1)))}]"

    row = json.loads(example)["instances"][0]
    rows = json.dumps([row] * min(4096, LARGE // len(example)))
    name = next(iter(row)) if isinstance(row, dict) else "observation"
    shape = {"dim": [{"size": 4000}, {"size": 500}]}
    tensor = {"dtype": "DT_FLOAT", "tensor_shape": shape, "float_val": [0.5] * 2_000_000}
    message = partial(predict_pb2.PredictRequest, model_spec={"name": "policy"})
    return {
        "Nothing": lambda: time.sleep(0.5),
        "A flat list of 8 MB": post(f'{{"instances": {repeated("0")}}}'),
        "Nested lists of 8 MB": post(f'{{"inputs": [{repeated("[0]")}]}}'),
        "Strings of 8 MB": post(f'{{"instances": [{repeated(json.dumps("["))}]}}'),
        "The most rows": post(f'{{"instances": {rows}}}'),
        "A long reply": post(json.dumps({"signature_name": "describe", "instances": [0] * 4096})),
        "gRPC, 8 MB of floats": partial(call, message(inputs={name: tensor}).SerializeToString()),
    }


async def run_beside_large(url: str, address: str, base: Path, seconds: float, server: psutil.Process) -> None:
    body = (base / "1/assets.extra/example_request.json").read_bytes()

    def keep_sending(send: Callable[[], object], until: float) -> list[object]:
        statuses = []
        while time.perf_counter() < until:
            if status := send():
                statuses.append(status)
        return statuses

    print(
        "| Beside | Sent | Their status | Median, ms | p99, ms | Errors | Peak memory, MB |\n|---|--:|---"
        + "|--:" * 4
        + "|"
    )
    processes = [server, *server.children()]
    for name, send in large_requests(url, address, body).items():
        results: list[tuple[float, bool]] = []
        until, peak = time.perf_counter() + seconds, 0
        load = asyncio.gather(asyncio.to_thread(keep_sending, send, until), client(url, body, until, results, 0.01))
        while not (await asyncio.wait([load], timeout=0.05))[0]:
            peak = max(peak, sum(each.memory_info().rss for each in processes))
        statuses, (latencies, succeeded) = load.result()[0], np.array(results).T
        median, p99 = 1000 * np.percentile(latencies, [50, 99])
        print(
            f"| {name} | {len(statuses)} | {', '.join(sorted(set(map(str, statuses))))} | {median:.1f} | {p99:.1f} "
            f"| {int((succeeded == 0).sum())} | {peak / 1e6:,.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seconds", type=float, default=8.0)
    parser.add_argument("--large", action="store_true", help="time 100 small requests a second beside large ones")
    parser.add_argument("--decision-log", action="store_true", help="have the server write one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(arguments.run / "export/1", Path(folder, "1"))
        command = [sys.executable, "-m", "tfq", "serve", folder, "--rest-port=0", "--grpc-port=0"]
        command += [f"--decision-log={folder}/decisions"] * arguments.decision_log
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url, grpc_url = (server.stdout.readline().split()[1] for _ in range(2))
                if arguments.large:
                    address, process = urlsplit(grpc_url).netloc, psutil.Process(server.pid)
                    asyncio.run(run_beside_large(url, address, Path(folder), arguments.seconds, process))
                else:
                    asyncio.run(run(url, Path(folder), arguments.seconds))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
