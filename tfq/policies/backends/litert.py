"""A LiteRT file in its interpreter."""

import threading
from collections.abc import Mapping, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tfq.policies.metadata import METADATA_KEY
from tfq.utils.machine import machine_cores
from tfq.utils.stderr import native_stderr_held_back


class LiteRtRuntime:
    def __init__(self, content: bytes, threads: int) -> None:
        self._content, self._threads = content, threads or machine_cores()
        # An interpreter holds its inputs and outputs, so two threads cannot share one.
        self._own = threading.local()
        # The first one in a process announces its delegate.
        with native_stderr_held_back(shown_on_failure=False):
            self._own.call = _Call(content, self._threads)
        model = schema.Model.GetRootAs(content)
        places = {each.Name(): each.Buffer() for each in map(model.Metadata, range(model.MetadataLength()))}
        place = places.get(METADATA_KEY.encode())
        self.metadata: str | None = place and model.Buffers(place).DataAsNumpy().tobytes().decode()

    def run(self, inputs: Mapping[str, np.ndarray], outputs: Sequence[str]) -> list[np.ndarray]:
        if not hasattr(self._own, "call"):
            self._own.call = _Call(self._content, self._threads)
        return self._own.call(inputs, outputs)


class _Call:
    """LiteRT's own signature runner sizes and allocates every tensor anew for each call."""

    def __init__(self, content: bytes, threads: int) -> None:
        self._interpreter = Interpreter(model_content=content, num_threads=threads)
        self._interpreter.allocate_tensors()
        runner = self._interpreter.get_signature_runner()
        self._inputs = {name: each["index"] for name, each in runner.get_input_details().items()}
        self._outputs = {name: each["index"] for name, each in runner.get_output_details().items()}
        self._shapes: list[tuple[int, ...]] | None = None

    def __call__(self, inputs: Mapping[str, np.ndarray], outputs: Sequence[str]) -> list[np.ndarray]:
        interpreter, shapes = self._interpreter, [each.shape for each in inputs.values()]
        if shapes != self._shapes:
            self._shapes = None
            for name, index in self._inputs.items():
                interpreter.resize_tensor_input(index, inputs[name].shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for name, index in self._inputs.items():
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        return [interpreter.get_tensor(self._outputs[name]) for name in outputs]
