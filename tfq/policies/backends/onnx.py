"""An ONNX file in onnxruntime."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime

from tfq.policies.metadata import METADATA_KEY


class OnnxRuntime:
    def __init__(self, content: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        # Its errors are raised as well as logged.
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        # Idle threads would keep a core busy between two actions.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
        self.metadata: str | None = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)

    def run(self, inputs: Mapping[str, np.ndarray], outputs: Sequence[str]) -> list[np.ndarray]:
        return self._session.run(outputs, inputs)
