"""Environments that tell what their worker is like, or that trouble it."""

import ctypes
import os
import signal
import time
from pathlib import Path

from toys import Counter


class SeesGpus(Counter):
    """A step pays 1, unless GPUs are hidden from the process."""

    def __init__(self):
        super().__init__()
        self.are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == "-1"

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0 if self.are_hidden else 1.0, *rest


class Wanders(SeesGpus):
    """Goes down into `data`, which works only from where the command started."""

    def __init__(self):
        super().__init__()
        os.chdir("data")
        Path("prices.csv").read_text()


class Hangs(Counter):
    """On its `at`-th step, it writes its pid to `note` and hangs in native code, so no other thread runs either."""

    def __init__(self, note, at):
        super().__init__()
        self.note, self.left = Path(note), at

    def step(self, action):
        self.left -= 1
        if not self.left:
            self.note.write_text(str(os.getpid()))
            while True:
                ctypes.PyDLL(None).sleep(1000)
        return super().step(action)


class SavesSlowly(Counter):
    """From its first step on, each checkpoint of its process takes `seconds` longer."""

    def __init__(self, seconds):
        super().__init__(delay=0.01)
        self.seconds = seconds

    def step(self, action):
        replace, self.step = Path.replace, super().step

        def slow(path, target):
            time.sleep(self.seconds * (Path(target).suffix == ".zip"))
            return replace(path, target)

        Path.replace = slow
        return super().step(action)


def freeze_while_saving(step):
    """Suspends this process in the first checkpoint from `step` on, before the file gets its name."""
    replace = Path.replace

    def freezing(path, target):
        if Path(target).suffix == ".zip" and int(Path(target).stem.removeprefix("step_")) >= step:
            os.kill(os.getpid(), signal.SIGSTOP)
        return replace(path, target)

    Path.replace = freezing
