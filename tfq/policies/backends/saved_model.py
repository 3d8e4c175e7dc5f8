"""A SavedModel in a graph session, which is how TF Serving runs it."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tfq.nn.runtime.backend import quiet_logger, session_config, tf
from tfq.nn.runtime.global_settings import unseeded_draws_allowed
from tfq.nn.runtime.internals import has_started, session_call
from tfq.policies.backends.base import StoredModel
from tfq.policies.backends.protos import PredictionLog, to_array
from tfq.policies.backends.reseeding import reseeded
from tfq.policies.metadata import FILE, GREEDY, SAMPLE, WARMUP_REQUESTS, Description
from tfq.utils.errors import RunError, UsageError
from tfq.utils.processes import PerProcess, is_forked, own_generator


class _Callable(NamedTuple):
    call: Callable[..., list[np.ndarray]]
    outputs: list[str]
    session: Any  # the call does not keep it open


class SessionModel(StoredModel):
    def __init__(self, folder: Path, threads: int = 1, meta_graph: Any = None, cpu_only: bool = False) -> None:
        """`meta_graph` is run in place of the stored one, on the stored weights."""
        self.folder = folder
        self._callables = PerProcess(dict[str, _Callable])
        try:
            super().__init__(Description.parse((folder / FILE).read_bytes(), str(folder)))
        except OSError as error:
            raise RunError(f"{folder} is not a tfq export: cannot read {FILE} ({error.strerror}).") from None
        self._config = config = session_config(threads, has_started())
        if cpu_only:
            config.device_count["GPU"] = 0
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            with self._session.graph.as_default(), _without_wildcards(folder) as plain, quiet_logger("absl"):
                self.meta_graph = self._load(plain, meta_graph)
        except (OSError, RuntimeError, ValueError, KeyError, DecodeError, tf.errors.OpError) as error:
            self.close()
            raise RunError(f"{folder} does not load as a SavedModel: {_cause(error)}") from error
        self._signatures = {name: each for name, each in self.meta_graph.signature_def.items() if name[:2] != "__"}
        self._dtypes = {
            name: {key: tf.as_dtype(info.dtype).as_numpy_dtype for key, info in sorted(each.inputs.items())}
            for name, each in self.signatures.items()
        }
        # TensorFlow optimises the whole graph anew for each signature, so the others wait for their first use.
        if meta_graph is None and GREEDY in self.signatures:
            self._callable(GREEDY)

    @property
    def signatures(self) -> Mapping[str, Any]:
        return self._signatures

    def _load(self, folder: Path, meta_graph: Any) -> Any:
        if meta_graph is None:
            return tf.compat.v1.saved_model.loader.load(self._session, ["serve"], str(folder))
        tf.compat.v1.train.import_meta_graph(meta_graph).restore(self._session, str(folder / "variables/variables"))
        return meta_graph

    def _callable(self, name: str) -> _Callable:
        if name not in (callables := self._callables.get()):
            signature, outputs = self.signatures[name], sorted(self.signatures[name].outputs)
            feeds = [signature.inputs[key].name for key in self._dtypes[name]]
            with unseeded_draws_allowed():
                session = self._session
                if name == SAMPLE and is_forked():
                    session = reseeded(session, self.meta_graph.graph_def, self._config, own_generator())
                call = session_call(session, feeds, [signature.outputs[key].name for key in outputs])
            callables[name] = _Callable(call, outputs, session)
        return callables[name]

    def input_dtypes(self, signature: str) -> dict[str, np.dtype]:
        if not self._dtypes:
            raise UsageError("This policy has been closed. Load it again.")
        if signature not in self._dtypes:
            raise UsageError(f'Serving signature name: "{signature}" not found in signature def')
        return self._dtypes[signature]

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        feeds = [np.asarray(inputs[name], dtype, order="C") for name, dtype in self.input_dtypes(signature).items()]
        try:
            found = self._callable(signature)
            return dict(zip(found.outputs, found.call(*feeds), strict=True))
        except tf.errors.InvalidArgumentError as error:
            raise UsageError(_cause(error)) from None
        except tf.errors.OpError as error:
            raise RunError(f"The model failed: {_cause(error)}") from error

    def warm_up(self) -> None:
        """Runs the export's own requests, as TF Serving does."""
        for record in tf.compat.v1.io.tf_record_iterator(str(self.folder / WARMUP_REQUESTS)):
            request = PredictionLog.FromString(record).predict_log.request
            self.run(request.model_spec.signature_name, {name: to_array(each) for name, each in request.inputs.items()})

    def close(self) -> None:
        self._callables.get().clear()
        self._dtypes = {}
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
