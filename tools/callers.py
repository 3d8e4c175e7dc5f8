"""Compares the actions of the C++ caller, and of the web page in Chromium, with those of `tfq.load`.

    micromamba create -y -p ./.venv-onnxruntime -c conda-forge onnxruntime-cpp
    npm install --prefix export/web
    python tools/callers.py runs/pole ./.venv-onnxruntime

It needs `c++` and Chromium on PATH, and a run whose only input is a float32 `observation`, without a frame stack.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

import tfq

EXAMPLES = Path(__file__).resolve().parent.parent / "export"
OBSERVATIONS = 500
TOLERANCE = 1e-5
PATIENCE_SECONDS = 120
_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]
_FILL_IN_THE_FORM = """async (lines) => {
    const [field, button, output] = ["input", "button", "output"].map((tag) => document.querySelector(tag));
    const answered = () => new Promise((resolve) => new MutationObserver((_, observer) => {
        observer.disconnect();
        resolve(output.textContent);
    }).observe(output, { childList: true }));
    if (output.textContent === "Loading…") await answered();
    if (button.disabled) return [output.textContent];
    const answers = [];
    for (const line of lines) {
        const answer = answered();
        field.value = line;
        button.click();
        answers.push(await answer);
    }
    return answers;
}"""


class Tab:
    """Chromium's DevTools protocol over a pipe, which needs neither a driver nor an open port."""

    def __init__(self, browser: subprocess.Popen[bytes]) -> None:
        assert browser.stdin and browser.stdout
        self._commands, self._messages = browser.stdin, browser.stdout
        self._session: dict[str, str] = {}
        self.requested: list[str] = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Network.enable")

    def call(self, method: str, **params: Any) -> dict[str, Any]:
        self._commands.write(json.dumps({"id": 1, "method": method, "params": params} | self._session).encode() + b"\0")
        self._commands.flush()
        reply = self._next_with("id", 1)
        if "error" in reply:
            raise SystemExit(f"Chromium refused {method}: {reply['error']}")
        return reply["result"]

    def open(self, url: str) -> None:
        self.call("Page.navigate", url=url)
        self._next_with("method", "Page.loadEventFired")

    def evaluate(self, function: str, argument: Any) -> Any:
        expression = f"({function})({json.dumps(argument)})"
        reply = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in reply:
            raise SystemExit(f"The script failed in the page: {reply['result']}")
        return reply["result"].get("value")

    def _next_with(self, key: str, value: Any) -> dict[str, Any]:
        while True:
            text = bytearray()
            while (byte := self._messages.read(1)) != b"\0":
                if not byte:
                    raise SystemExit(f"Chromium stopped, or did not finish in {PATIENCE_SECONDS} seconds.")
                text += byte
            message = json.loads(text)
            if message.get("method") == "Network.requestWillBeSent":
                self.requested.append(message["params"]["request"]["url"])
            if message.get(key) == value:
                return message


@contextmanager
def headless_tab(chromium: str) -> Iterator[Tab]:
    # Chromium does not start as root with its sandbox.
    flags = _CHROMIUM_FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It takes commands on descriptor 3 and answers on 4, which Popen cannot assign.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", chromium, f"--user-data-dir={profile}"]
        with subprocess.Popen(command + flags, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as browser:
            deadline = threading.Timer(PATIENCE_SECONDS, browser.kill)
            deadline.start()
            try:
                yield Tab(browser)
            finally:
                deadline.cancel()
                browser.terminate()


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        pass


@contextmanager
def served_page(model: Path) -> Iterator[str]:
    """From a folder of its own, so that a policy.onnx in export/web stays as it is."""
    with tempfile.TemporaryDirectory() as site:
        for each in (EXAMPLES / "web/index.html", EXAMPLES / "web/node_modules", model):
            Path(site, each.name).symlink_to(each.resolve())
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site)) as server:
            threading.Thread(target=server.serve_forever).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/"
            finally:
                server.shutdown()


def page_actions(model: Path, lines: list[str], chromium: str) -> list[str]:
    with served_page(model) as url, headless_tab(chromium) as tab:
        tab.open(url)
        answers = tab.evaluate(_FILL_IN_THE_FORM, lines)
    if elsewhere := [each for each in tab.requested if not each.startswith((url, "data:"))]:
        raise SystemExit(f"The page asked another host for {elsewhere[0]}")
    if problems := [each for each in answers if not each.startswith("Action: ")]:
        raise SystemExit(f"The page says: {problems[0]}")
    return [each.removeprefix("Action: ") for each in answers]


def cpp_actions(model: Path, lines: list[str], prefix: Path, program: Path) -> list[str]:
    header = next(prefix.glob("include/**/onnxruntime_cxx_api.h"), None)
    if header is None:
        raise SystemExit(f"{prefix}/include has no onnxruntime_cxx_api.h.")
    flags = ["-std=c++17", f"-I{header.parent}", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lonnxruntime"]
    if subprocess.run(["c++", EXAMPLES / "device/act.cpp", "-o", program, *flags]).returncode:
        raise SystemExit("The C++ caller did not build.")
    played = subprocess.run([program, model], input="\n".join(lines), text=True, stdout=subprocess.PIPE)
    if played.returncode:
        raise SystemExit("The C++ caller failed.")
    return played.stdout.splitlines()


def drawn_observations(version: Path) -> np.ndarray:
    """Within the ranges seen in training, where the export has them."""
    told = json.loads((version / "assets.extra/tfq.json").read_text())
    if {name: each["dtype"] for name, each in told["inputs"].items()} != {"observation": "float32"}:
        raise SystemExit("The examples need a run whose only input is a float32 `observation`.")
    if told["frame_stack"] > 1:
        raise SystemExit("`tfq.load` stacks frames and the examples do not, so this run cannot be compared.")
    seen = told.get("ranges", {}).get("observation", {"low": -1, "high": 1})
    shape = (OBSERVATIONS, *told["inputs"]["observation"]["shape"])
    return np.random.default_rng(0).uniform(seen["low"], seen["high"], shape).astype(np.float32)


def agrees(caller: str, lines: list[str], expected: np.ndarray) -> bool:
    given = np.array([line.split() for line in lines], float)
    if given.shape != expected.shape:
        print(f"{caller}: the actions have the shape {given.shape}, and Python's {expected.shape}")
        return False
    # Runtimes round differently, so a continuous action may differ by a small part of its size, or of 1.
    allowed = TOLERANCE * np.maximum(np.abs(expected).max(axis=0), 1) if expected.dtype.kind == "f" else 0
    difference = np.abs(given - expected)
    agreeing = (difference <= allowed).all(axis=1)
    print(f"{caller}: {agreeing.sum()} of {len(lines)} actions agree. The largest difference is {difference.max():.2g}")
    return bool(agreeing.all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("prefix", type=Path, help="the folder with onnxruntime's include/ and lib/")
    arguments = parser.parse_args()
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium or not shutil.which("c++"):
        raise SystemExit("Both chromium and c++ must be on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        version = tfq.export(arguments.run, Path(folder, "models"), format="onnx")
        model, observations = version / "policy.onnx", drawn_observations(version)
        # The run's SavedModel, so that the reference shares no runtime with the callers.
        expected = tfq.load(arguments.run).act_batch(observations).reshape(OBSERVATIONS, -1)
        lines = [" ".join(map(str, each.ravel().tolist())) for each in observations]
        actions = {
            "C++": cpp_actions(model, lines, arguments.prefix.resolve(), Path(folder, "act")),
            "Chromium": page_actions(model, lines, chromium),
        }
    differing = [caller for caller, given in actions.items() if not agrees(caller, given, expected)]
    if differing:
        raise SystemExit(f"Not Python's actions: {', '.join(differing)}.")


if __name__ == "__main__":
    main()
