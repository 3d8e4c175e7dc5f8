"""Real processes that skip the wait for TensorFlow: they are forked from one that has imported it and done no more.

For a test of what happens to a running process. One of how a process starts needs `helpers.command`.
"""

import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerContext, ForkServerProcess
from multiprocessing.util import Finalize

multiprocessing.set_forkserver_preload(["preloaded"])


class Process(ForkServerProcess):
    """Gets the variables and outputs of this moment, as a spawned one does, and not those of the fork server."""

    outputs = (1, 2)

    def start(self):
        self._variables, self._copies = dict(os.environ), [Connection(os.dup(each)) for each in self.outputs]
        super().start()
        for copy in self._copies:
            copy.close()
        # What a failed test leaves running would hold up the end of the suite.
        Finalize(None, self.kill, exitpriority=0)

    def run(self):
        os.environ.clear()
        os.environ |= self._variables
        for number, copy in enumerate(self._copies, 1):
            os.dup2(copy.fileno(), number)
            copy.close()
        super().run()


class Context(ForkServerContext):
    Process = Process


def _run_command(arguments, prepare):
    from tfq.cli.main import main

    os.setsid()
    if prepare:
        prepare()
    sys.argv = ["tfq", *arguments]
    main()


class Command:
    """`tfq ARGUMENTS` in a session of its own, with the methods of `Popen`. `prepare` is called there first."""

    def __init__(self, *arguments, prepare=None):
        pipes = [os.pipe() for _ in range(2)]
        self._process = Process(target=_run_command, args=(list(map(str, arguments)), prepare))
        self._process.outputs = [theirs for _, theirs in pipes]
        self._process.start()
        for theirs in self._process.outputs:
            os.close(theirs)
        self.pid = self._process.pid
        self.stdout, self.stderr = (os.fdopen(ours) for ours, _ in pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.communicate()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=60):
        self._process.join(timeout)
        assert self.returncode is not None, "The command did not end."
        return self.returncode

    def communicate(self, timeout=60):
        """The outputs end only once every process that the command started has."""
        pool = ThreadPoolExecutor(2)
        outputs = tuple(pool.map(lambda pipe: pipe.read(), (self.stdout, self.stderr), timeout=timeout))
        pool.shutdown()
        self.wait(timeout)
        return outputs

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
