"""Size, start-up, memory and latency of a run's policy in each format. Each figure is the median of five processes.

python tools/formats.py runs/pole
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tfq

_PLAY = """
import pathlib, sys, time, numpy, tfq
from tfq.policies.policy import policy_behind
policy = tfq.load(sys.argv[1])
(leaf,) = policy_behind(policy).spec.observations.leaves
observation = numpy.ones(leaf.frame_shape, leaf.dtype)
policy.act(observation)
print(time.time())
calls = []
for _ in range(3000):
    start = time.perf_counter()
    policy.act(observation)
    calls.append(time.perf_counter() - start)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0], numpy.median(calls))
"""


def measure(version: Path) -> tuple[float, float, float]:
    started = time.time()
    first, kilobytes, call = map(float, subprocess.check_output([sys.executable, "-c", _PLAY, version]).split())
    return first - started, kilobytes * 1024 / 1e6, call * 1e6


def size_of(version: Path) -> int:
    files = list(version.glob("policy.*")) or [each for each in version.rglob("*") if each.is_file()]
    return sum(each.stat().st_size for each in files)


if __name__ == "__main__":
    print("| Format | Size, kB | First action, s | Memory, MB | An action, us |\n|---|--:|--:|--:|--:|")
    for format, quantize in [("savedmodel", False), ("onnx", False), ("litert", False), ("litert", True)]:
        with tempfile.TemporaryDirectory() as base:
            version = tfq.export(sys.argv[1], base, format=format, quantize=quantize)
            first, memory, call = map(statistics.median, zip(*(measure(version) for _ in range(5)), strict=True))
            name = format + ", quantized" * quantize
            print(f"| {name} | {size_of(version) / 1e3:,.0f} | {first:.2f} | {memory:.0f} | {call:,.0f} |")
