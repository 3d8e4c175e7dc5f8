"""TF Serving's gRPC services. They take and give bytes, so that a large message is not parsed on the event loop."""

from typing import Any

from tfq.policies.backends.protos import GetModelMetadataResponse, ModelSpec
from tfq.policies.backends.request_ids import ID_HEADER
from tfq.policies.metadata import GREEDY
from tfq.serving import proto_codec as proto_tensors
from tfq.serving.errors import GRPC, UnknownSignature
from tfq.serving.limits import Hold
from tfq.serving.ragged import served_lists
from tfq.serving.repository import ModelSelector
from tfq.serving.requests import Components, RequestContext
from tfq.serving.tensors import size_of

METHODS = {
    "tensorflow.serving.PredictionService": ("Predict", "GetModelMetadata"),
    "tensorflow.serving.ModelService": ("GetModelStatus",),
}


async def answer(components: Components, method: str, raw: bytes, hold: Hold, context: Any) -> bytes:
    if method == "Predict":
        call = RequestContext()
        try:
            with components.calls.watching(call, GRPC):
                call.take_id(dict(context.invocation_metadata() or ()).get(ID_HEADER))
                return await _predict(components, raw, hold, call)
        finally:
            await context.send_initial_metadata(tuple(call.headers.items()))
    head, target = await _head(components, method, raw, hold)
    if method == "GetModelStatus":
        return components.repository.status(target).SerializeToString()
    number, signatures = components.repository.signatures(target)
    spec = {"name": head.name, "version": {"value": number}}
    response = GetModelMetadataResponse(model_spec=spec)
    response.metadata["signature_def"].Pack(signatures)
    return response.SerializeToString()


async def _head(
    components: Components, method: str, raw: bytes, hold: Hold
) -> tuple[proto_tensors.RequestHeader, ModelSelector]:
    hold(len(raw))
    head = await components.workers.run(len(raw), proto_tensors.head, raw, method)
    return head, ModelSelector(head.name, head.version, head.label)


async def _predict(components: Components, raw: bytes, hold: Hold, call: RequestContext) -> bytes:
    head, target = await _head(components, "Predict", raw, hold)
    number, model = components.repository.find(target)
    origin, signature = call.answered_by(number), head.signature or GREEDY
    if signature not in model.signatures:
        raise UnknownSignature(f'Serving signature key "{signature}" not found.')
    dtypes, names = model.input_dtypes(signature), sorted(model.signatures[signature].outputs)
    size, lists = max(len(raw), head.values), served_lists(model.description)
    inputs, wanted = await components.workers.run(size, proto_tensors.decode, raw, dtypes, names, lists)
    hold(size_of(inputs))
    outputs = await components.batcher.run(model, signature, inputs, origin)
    outputs = {name: outputs[name] for name in wanted}
    hold(size := size_of(outputs))
    spec = ModelSpec(name=head.name, version={"value": number}, signature_name=signature)
    return await components.workers.run(size, proto_tensors.encode, outputs, spec)
