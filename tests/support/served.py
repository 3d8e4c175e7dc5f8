"""A real server in a process of its own. With TFQ_TEST_TF_SERVING=1 it is the installed tensorflow_model_server."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import forked
import numpy as np
import pytest
import requests
from helpers import CHILD_ENV, TFQ

IS_TF_SERVING = bool(os.environ.get("TFQ_TEST_TF_SERVING"))
embedded_only = pytest.mark.skipif(IS_TF_SERVING, reason="tests the embedded server's own behaviour")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(requests.ConnectionError):
            if condition():
                return
        assert time.monotonic() < deadline
        time.sleep(0.05)


def seed_draws():
    """For `prepare`. An export holds no seed, so the server is made to seed its draws as a forked worker does."""
    from tfq.policies.backends import saved_model as session

    session.is_forked = lambda: True
    session.own_generator = lambda: np.random.default_rng(4)


@contextmanager
def serving(base, *flags, program=None, prepare=None, **options):
    """`program` is started in place of a forked `tfq`, with these options of `Popen`. A forked one calls `prepare`."""
    rest_port, grpc_port = free_ports(2)
    arguments = ["serve", str(base), f"--rest-port={rest_port}", f"--grpc-port={grpc_port}", *flags]
    arguments += ["--tf-serving"] * IS_TF_SERVING
    if IS_TF_SERVING:
        # It writes more than a pipe that nobody reads would hold.
        program = program or TFQ
    with (
        subprocess.Popen([*program, *arguments], env=CHILD_ENV, stdout=subprocess.PIPE, text=True, **options)
        if program
        else forked.Command(*arguments, prepare=prepare)
    ) as process:
        try:
            greeting = [process.stdout.readline().strip() for _ in range(4)]
            rest, grpc = (line.split()[1] for line in greeting[:2])
            eventually(lambda: "AVAILABLE" in requests.get(rest).text)
            yield SimpleNamespace(
                process=process,
                rest=rest,
                grpc=grpc,
                address=f"127.0.0.1:{grpc_port}",
                curl=greeting[3],
                rest_port=rest_port,
                grpc_port=grpc_port,
            )
        finally:
            process.terminate()
