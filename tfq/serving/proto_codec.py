"""TF Serving's gRPC requests and the predict reply, from and to bytes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tfq.policies.backends.protos import (
    GetModelMetadataRequest,
    GetModelStatusRequest,
    ModelSpec,
    PredictRequest,
    PredictResponse,
    dtype_of,
    fill,
    to_array,
)
from tfq.serving.limits import MAX_BODY_BYTES, MAX_DEPTH, MAX_PADDED_BYTES
from tfq.serving.ragged import ServedList
from tfq.serving.tensors import Dtypes, Tensors, require_inputs, require_rows, type_name, without_absent
from tfq.utils.errors import UsageError

_REQUESTS = {
    "Predict": PredictRequest,
    "GetModelMetadata": GetModelMetadataRequest,
    "GetModelStatus": GetModelStatusRequest,
}


class RequestHeader(NamedTuple):
    """What a request says before its model is known."""

    name: str
    version: int | None
    label: str | None
    signature: str
    values: int


def _parse(raw: bytes, method: str) -> Any:
    try:
        return _REQUESTS[method].FromString(raw)
    except DecodeError:
        raise UsageError(f"The message is not a {method}Request.") from None


def head(raw: bytes, method: str) -> RequestHeader:
    request = _parse(raw, method)
    if method == "GetModelMetadata" and set(request.metadata_field) != {"signature_def"}:
        raise UsageError("metadata_field must name signature_def, the one field that is supported.")
    spec = request.model_spec
    version = spec.version.value if spec.HasField("version") else None
    values = sum(abs(math.prod(_shape(each))) for each in request.inputs.values()) if method == "Predict" else 0
    return RequestHeader(spec.name, version, spec.version_label or None, spec.signature_name, values)


def _shape(tensor: Any) -> list[int]:
    return [dimension.size for dimension in tensor.tensor_shape.dim[: MAX_DEPTH + 1]]


def decode(
    raw: bytes, dtypes: Dtypes, outputs: list[str], lists: Sequence[ServedList] = ()
) -> tuple[Tensors, list[str]]:
    """The inputs, and the outputs that are asked for."""
    request = _parse(raw, "Predict")
    counted = {each.counter: next(iter(each.members)) for each in lists if each.counter in dtypes}
    require_inputs(request.inputs, dtypes := without_absent(dtypes, counted, request.inputs))
    wanted: list[str] = []
    for name in request.output_filter:
        if name not in outputs:
            raise UsageError(f"output tensor alias not found in signature: {name[:200]}")
        if name in wanted:
            raise UsageError(f"duplicate output tensor alias: {name}")
        wanted.append(name)
    tensors = [(request.inputs[name], name, np.dtype(dtype)) for name, dtype in dtypes.items()]
    # A tensor with few values is padded to its shape, so a tiny message could ask for any amount of memory.
    if sum(_checked_size(*each) for each in tensors) > MAX_PADDED_BYTES:
        raise UsageError(f"The inputs would take over {MAX_PADDED_BYTES} bytes.")
    inputs = {name: _array(tensor, name) for tensor, name, _ in tensors}
    for count, member in counted.items():
        rows, length = (*inputs[member].shape, 1, 1)[:2]
        inputs.setdefault(count, np.full(rows, length, np.int64))
    return inputs, wanted or outputs


def _checked_size(tensor: Any, name: str, dtype: np.dtype) -> int:
    if (given := dtype_of(tensor)) is None or given != dtype:
        raise UsageError(f"{name} must have the type {type_name(dtype)}.")
    shape = _shape(tensor)
    padding = max(math.prod(shape) - len(tensor.string_val), 0)
    size = math.prod(shape) * dtype.itemsize + padding * sum(map(len, tensor.string_val[-1:]))
    if len(shape) > MAX_DEPTH or min(shape, default=1) < 1 or size > MAX_BODY_BYTES:
        raise UsageError(f"{name} is empty, or would take over {MAX_BODY_BYTES} bytes.")
    require_rows(shape[0] if shape else 0)
    return size


def _array(tensor: Any, name: str) -> np.ndarray:
    try:
        return to_array(tensor)
    except (ValueError, OverflowError):
        raise UsageError(f"The values of {name} do not match its shape and type.") from None


def encode(outputs: Tensors, spec: ModelSpec) -> bytes:
    response = PredictResponse(model_spec=spec)
    for name, array in outputs.items():
        fill(response.outputs[name], array)
    return response.SerializeToString()
