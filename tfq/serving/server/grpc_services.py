"""TF Serving's gRPC services."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
import numpy as np

from tfq.backend import tf
from tfq.errors import TfqError, UsageError
from tfq.serving.description import GREEDY
from tfq.serving.protos import get_model_metadata_pb2, model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc
from tfq.serving.server.batching import Batcher
from tfq.serving.server.json_tensors import require_inputs
from tfq.serving.server.options import MAX_BODY_BYTES, MAX_DEPTH
from tfq.serving.server.refusals import codes
from tfq.serving.server.repository import Repository, Target


def grpc_server(repository: Repository, batcher: Batcher) -> grpc.aio.Server:
    # gRPC would otherwise share a port that is in use, and split the requests with whatever listens there.
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_BODY_BYTES)])
    services = _Services(repository, batcher)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, server)
    return server


class _Services:
    def __init__(self, repository: Repository, batcher: Batcher) -> None:
        self._repository, self._batcher = repository, batcher

    async def Predict(self, request: Any, context: Any) -> Any:
        async with _refusing(context):
            number, model = self._repository.find(_target(request))
            signature = request.model_spec.signature_name or GREEDY
            dtypes = model.input_dtypes(signature)
            require_inputs(request.inputs, dtypes)
            if unknown := set(request.output_filter) - set(model.signatures[signature].outputs):
                raise UsageError(f"output tensor alias not found in signature: {min(unknown)}")
            inputs = {name: _array(request.inputs[name], name, dtype) for name, dtype in dtypes.items()}
            outputs = await self._batcher.run(model, signature, inputs)
            spec = {"name": request.model_spec.name, "version": {"value": number}, "signature_name": signature}
            response = predict_pb2.PredictResponse(model_spec=spec)
            for name in request.output_filter or outputs:
                _fill(response.outputs[name], outputs[name])
            return response

    async def GetModelMetadata(self, request: Any, context: Any) -> Any:
        async with _refusing(context):
            if set(request.metadata_field) != {"signature_def"}:
                raise UsageError("metadata_field must name signature_def, the one field that is supported.")
            number, signatures = self._repository.signatures(_target(request))
            spec = {"name": request.model_spec.name, "version": {"value": number}}
            response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=spec)
            response.metadata["signature_def"].Pack(signatures)
            return response

    async def GetModelStatus(self, request: Any, context: Any) -> Any:
        async with _refusing(context):
            return self._repository.status(_target(request))

    def __getattr__(self, method: str) -> Any:
        async def unimplemented(request: Any, context: Any) -> None:
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"{method} is not supported.")

        return unimplemented


@asynccontextmanager
async def _refusing(context: Any) -> AsyncIterator[None]:
    try:
        yield
    except TfqError as error:
        await context.abort(codes(error)[1], str(error)[:1000])


def _target(request: Any) -> Target:
    spec = request.model_spec
    return Target(spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label or None)


def _array(tensor: Any, name: str, dtype: np.dtype) -> np.ndarray:
    if tensor.dtype != tf.as_dtype(dtype).as_datatype_enum:
        raise UsageError(f"{name} must have the type {np.dtype(dtype)}.")
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    # A tensor with few values is padded to its shape, so a tiny message could ask for any amount of memory.
    if (
        len(shape) > MAX_DEPTH
        or min(shape, default=1) < 1
        or math.prod(shape) * np.dtype(dtype).itemsize > MAX_BODY_BYTES
    ):
        raise UsageError(f"{name} is empty, or would take over {MAX_BODY_BYTES} bytes.")
    try:
        return tf.make_ndarray(tensor)
    except (ValueError, OverflowError):
        raise UsageError(f"The values of {name} do not match its shape and type.") from None


def _fill(tensor: Any, array: np.ndarray) -> None:
    """TF Serving answers in the typed fields and not in `tensor_content`, and clients rely on that."""
    tensor.dtype = tf.as_dtype(array.dtype).as_datatype_enum
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    {"f": tensor.float_val, "i": tensor.int64_val, "O": tensor.string_val}[array.dtype.kind].extend(
        array.ravel().tolist()
    )
