"""A SavedModel in a graph session, which is how TF Serving runs it."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfq.backend import config_pb2, quiet_absl, tf
from tfq.errors import RunError, UsageError
from tfq.serving.description import FILE, Description

_PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class SessionModel:
    def __init__(self, folder: Path, threads: int = 1) -> None:
        self.folder = folder
        try:
            self.description = Description.parse((folder / FILE).read_bytes(), str(folder))
        except OSError as error:
            raise RunError(f"{folder} is not a tfq export: cannot read {FILE} ({error.strerror}).") from None
        # -1 runs the operations on the caller's thread. Waking another one takes longer than a small network does.
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=threads)
        config.gpu_options.allow_growth = True
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            with self._session.graph.as_default(), _without_wildcards(folder) as plain, quiet_absl():
                self._meta_graph = tf.compat.v1.saved_model.loader.load(self._session, ["serve"], str(plain))
        except (OSError, RuntimeError, ValueError, KeyError, DecodeError, tf.errors.OpError) as error:
            self.close()
            raise RunError(f"{folder} does not load as a SavedModel: {_cause(error)}") from error
        self.signatures = {name: each for name, each in self._meta_graph.signature_def.items() if name[:2] != "__"}
        self._callables = {name: self._callable(signature) for name, signature in self.signatures.items()}

    def _callable(self, signature: Any) -> tuple[Any, dict[str, np.dtype], list[str]]:
        options = config_pb2.CallableOptions()
        dtypes = {name: tf.as_dtype(info.dtype).as_numpy_dtype for name, info in sorted(signature.inputs.items())}
        outputs = sorted(signature.outputs)
        options.feed.extend(signature.inputs[name].name for name in dtypes)
        options.fetch.extend(signature.outputs[name].name for name in outputs)
        # Unlike `Session.run`, this compares no shapes in Python, so the graph meets what it would in the server.
        return self._session._make_callable_from_options(options), dtypes, outputs

    def input_dtypes(self, signature: str) -> dict[str, np.dtype]:
        if not self._callables:
            raise UsageError("This policy has been closed. Load it again.")
        if signature not in self._callables:
            raise UsageError(f'Serving signature name: "{signature}" not found in signature def')
        return self._callables[signature][1]

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        feeds = [np.asarray(inputs[name], dtype, order="C") for name, dtype in self.input_dtypes(signature).items()]
        call, _, outputs = self._callables[signature]
        try:
            return dict(zip(outputs, call(*feeds), strict=True))
        except tf.errors.InvalidArgumentError as error:
            raise UsageError(_cause(error)) from None
        except tf.errors.OpError as error:
            raise RunError(f"The model failed: {_cause(error)}") from error

    def unservable_parts(self) -> list[str]:
        """What runs here and would fail in TF Serving, which has neither Python nor XLA."""
        graph = self._meta_graph.graph_def
        functions = list(graph.library.function)
        nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
        found = {"a Python function" for node in nodes if node.op in _PYTHON_OPERATIONS}
        if any("_XlaMustCompile" in each.attr and each.attr["_XlaMustCompile"].b for each in (*nodes, *functions)):
            found.add("a function with jit_compile=True")
        return sorted(found)

    def close(self) -> None:
        self._callables = {}
        self._session.close()


@contextmanager
def _without_wildcards(folder: Path) -> Iterator[Path]:
    """TensorFlow reads the path of the variables as a pattern, so a folder such as `run [1]` is reached by a link."""
    if not set(folder.absolute().as_posix()) & set("*?[\\"):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "model")).symlink_to(folder.resolve())
        yield link


def _cause(error: Exception) -> str:
    message = getattr(error, "message", None) or str(error)
    if assertion := re.search(r"assertion failed: \[(.*?)\](?: (\[[\d ]*\]))?\n", message + "\n"):
        return assertion[1] + (assertion[2] or "")
    return " ".join(message.split())[:400]
