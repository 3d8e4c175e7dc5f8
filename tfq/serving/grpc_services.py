"""TF Serving's gRPC services. They take and give bytes, so that a large message is not parsed on the event loop."""

from typing import Any

from tfq.policies.backends.protos import message
from tfq.policies.backends.request_ids import ID_HEADER
from tfq.policies.metadata import GREEDY
from tfq.serving import proto_codec as proto_tensors
from tfq.serving.errors import GRPC, UnknownSignature
from tfq.serving.limits import Hold
from tfq.serving.ragged import served_lists
from tfq.serving.repository import Target
from tfq.serving.requests import Call, Parts
from tfq.serving.tensors import size_of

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
