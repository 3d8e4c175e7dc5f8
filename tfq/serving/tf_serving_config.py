"""`tensorflow_model_server` takes the folder from `models.config` alone. So it reads a copy that names BASE.

Run as a program, this keeps the copy in step with the user's file for as long as the server lives.
"""

import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf import text_format

from tfq.serving.models_config import model_named, read_models_config
from tfq.utils.errors import TfqError
from tfq.utils.files import write_text

_POLL_SECONDS = 0.5


def keep_copy(source: Path, name: str, base: Path) -> Path:
    """The copy is kept until this process ends, whatever program it has become by then."""
    base = base.resolve()
    text = _rebased(source, name, base)
    copy = Path(tempfile.mkdtemp(prefix="tfq-serve-"), "models.config")
    write_text(copy, text)
    # Nothing is written to this pipe. It closes when the server ends, even by SIGKILL.
    watched, held = os.pipe()
    os.set_inheritable(held, True)
    command = [sys.executable, "-P", "-m", __name__, str(source), name, str(base), str(copy)]
    subprocess.Popen(command, stdin=watched, stdout=subprocess.DEVNULL, start_new_session=True)
    os.close(watched)
    return copy


def _rebased(source: Path, name: str, base: Path) -> str:
    configs = read_models_config(source)
    model_named(name, configs, source).base_path = str(base)
    return text_format.MessageToString(configs, as_utf8=False)


def _follow(source: Path, name: str, base: Path, copy: Path) -> None:
    written = complaint = ""
    while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        try:
            if (text := _rebased(source, name, base)) != written:
                write_text(copy, text)
            written, complaint = text, ""
        except TfqError as error:
            if str(error) != complaint:
                print(f"Warning: {error} Serving goes on as before.", file=sys.stderr, flush=True)
            complaint = str(error)
    shutil.rmtree(copy.parent, ignore_errors=True)


if __name__ == "__main__":
    _follow(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
