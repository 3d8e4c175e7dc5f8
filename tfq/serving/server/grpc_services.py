"""TF Serving's gRPC services. They take and give bytes, so that a large message is not parsed on the event loop."""

from typing import Any

from tfq.serving.description import GREEDY
from tfq.serving.request_ids import ID_HEADER
from tfq.serving.server import proto_tensors
from tfq.serving.server.budget import Hold
from tfq.serving.server.calls import Call
from tfq.serving.server.common import Parts
from tfq.serving.server.ragged import served_lists
from tfq.serving.server.refusals import GRPC, UnknownSignature
from tfq.serving.server.repository import Target
from tfq.serving.server.tensors import size_of
from tfq.serving.wire import message

METHODS = {
    "tensorflow.serving.PredictionService": ("Predict", "GetModelMetadata"),
    "tensorflow.serving.ModelService": ("GetModelStatus",),
}


async def answer(parts: Parts, method: str, raw: bytes, hold: Hold, context: Any) -> bytes:
    if method == "Predict":
        call = Call()
        try:
            with parts.calls.watching(call, GRPC):
                call.take_id(dict(context.invocation_metadata() or ()).get(ID_HEADER))
                return await _predict(parts, raw, hold, call)
        finally:
            await context.send_initial_metadata(tuple(call.headers.items()))
    head, target = await _head(parts, method, raw, hold)
    if method == "GetModelStatus":
        return parts.repository.status(target).SerializeToString()
    number, signatures = parts.repository.signatures(target)
    spec = {"name": head.name, "version": {"value": number}}
    response = message("GetModelMetadataResponse", model_spec=spec)
    response.metadata["signature_def"].Pack(signatures)
    return response.SerializeToString()


async def _head(parts: Parts, method: str, raw: bytes, hold: Hold) -> tuple[proto_tensors.Head, Target]:
    hold(len(raw))
    head = await parts.workers.run(len(raw), proto_tensors.head, raw, method)
    return head, Target(head.name, head.version, head.label)


async def _predict(parts: Parts, raw: bytes, hold: Hold, call: Call) -> bytes:
    head, target = await _head(parts, "Predict", raw, hold)
    number, model = parts.repository.find(target)
    origin, signature = call.answered_by(number), head.signature or GREEDY
    if signature not in model.signatures:
        raise UnknownSignature(f'Serving signature key "{signature}" not found.')
    dtypes, names = model.input_dtypes(signature), sorted(model.signatures[signature].outputs)
    size, lists = max(len(raw), head.values), served_lists(model.description)
    inputs, wanted = await parts.workers.run(size, proto_tensors.decode, raw, dtypes, names, lists)
    hold(size_of(inputs))
    outputs = await parts.batcher.run(model, signature, inputs, origin)
    outputs = {name: outputs[name] for name in wanted}
    hold(size := size_of(outputs))
    spec = {"name": head.name, "version": {"value": number}, "signature_name": signature}
    return await parts.workers.run(size, proto_tensors.encode, outputs, spec)
