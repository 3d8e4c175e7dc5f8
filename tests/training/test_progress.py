"""tfq in a notebook's kernel, and its progress there and in a terminal."""

import asyncio
import io
import json
import os
import re
import sys
import tempfile
import threading
from pathlib import Path

import nbformat
import pytest
from helpers import CHILD_ENV, ROOT, small, wait_for
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from toys import Counter

import tfq

TOUR = ROOT / "docs/examples/tour.ipynb"
INTERRUPTED = """
from helpers import small

settings = small("a2c", steps=10**7, checkpoint_freq=0, vec_env="subprocess", wrappers=[StayCentred])
tfq.train("a2c", env, out="stopped", progress=False, **settings)
"""
RESUMED = """
from helpers import last_state

saved = last_state("stopped")["step"]
tfq.resume("stopped", steps=saved + 64, env=env, wrappers=[StayCentred]).steps - saved
"""


class OurKernel(AsyncKernelManager):
    """On this interpreter, whichever kernels are installed."""

    kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])


class Client(NotebookClient):
    updates = 0

    def process_message(self, message, cell, index):
        self.updates += message["msg_type"] == "update_display_data"
        return super().process_message(message, cell, index)


@pytest.mark.slow
def test_the_tour_and_an_interrupted_run_in_a_real_kernel():
    notebook = nbformat.read(TOUR, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(INTERRUPTED, metadata={"tags": ["raises-exception"]}))
    notebook.cells.append(nbformat.v4.new_code_cell(RESUMED))
    monitor = Path("stopped/monitor.csv").absolute()

    def interrupt():
        wait_for(lambda: monitor.exists() and len(monitor.read_text().splitlines()) > 2)
        asyncio.run(kernel.interrupt_kernel())

    def before(cell, **_):
        if cell.source == INTERRUPTED:
            threading.Thread(target=interrupt, daemon=True).start()

    # A socket's path has to be short.
    with tempfile.TemporaryDirectory() as sockets:
        kernel = OurKernel(transport="ipc", ip=f"{sockets}/kernel")
        client = Client(notebook, kernel, timeout=300, on_cell_execute=before)
        paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), CHILD_ENV["PYTHONPATH"]]), "IPYTHONDIR": sockets}
        client.execute(env=CHILD_ENV | paths, cleanup_kc=True)

    _, trained, scored, inside, stopped, resumed = (cell.outputs for cell in notebook.cells if "outputs" in cell)
    bar, run = trained
    assert client.updates > 1
    assert re.match(r"20,\d+/20,000  return \d.* steps/s", bar.data["text/plain"])
    assert '<progress value="20' in bar.data["text/html"]
    assert "stopped_by='steps'" in run.data["text/plain"]
    assert float(scored[-1].data["text/plain"]) > 50
    assert "encoder" in str(inside[:-1])

    (error,) = stopped
    assert (error.ename, error.evalue[:13]) == ("Interrupted", "Saved at step")
    assert [output.output_type for output in resumed] == ["display_data", "execute_result"]
    assert 64 <= int(resumed[1].data["text/plain"]) < 100
    assert json.loads(Path("stopped/run.json").read_text())["status"] == "finished"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("progress", [True, False])
def test_a_terminal_shows_progress_unless_it_is_switched_off(progress, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    tfq.train("a2c", Counter, progress=progress, **small("a2c", steps=12))
    assert ("/12" in sys.stderr.getvalue(), bool(sys.stderr.getvalue())) == (progress, progress)
