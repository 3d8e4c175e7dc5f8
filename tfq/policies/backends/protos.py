"""The messages of TF Serving's protocol, as far as tfq uses them. The official classes would import TensorFlow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2

_Field = descriptor_pb2.FieldDescriptorProto

# Each field is `name number type`. `*type` is repeated, `{type` is a map from text, and `|type` is one of a choice.
MESSAGES = {
    "Dim": "size 1 int64, name 2 string",
    "TensorShapeProto": "dim 2 *Dim, unknown_rank 3 bool",
    "TensorProto": "dtype 1 DataType, tensor_shape 2 TensorShapeProto, tensor_content 4 bytes, float_val 5 *float, "
    "double_val 6 *double, int_val 7 *int32, string_val 8 *bytes, int64_val 10 *int64, bool_val 11 *bool",
    "TensorInfo": "name 1 |string, dtype 2 DataType, tensor_shape 3 TensorShapeProto",
    "SignatureDef": "inputs 1 {TensorInfo, outputs 2 {TensorInfo, method_name 3 string, defaults 4 {TensorProto",
    "SignatureDefMap": "signature_def 1 {SignatureDef",
    "ModelSpec": "name 1 string, version 2 |.google.protobuf.Int64Value, version_label 4 |string, "
    "signature_name 3 string",
    "PredictRequest": "model_spec 1 ModelSpec, inputs 2 {TensorProto, output_filter 3 *string",
    "PredictResponse": "outputs 1 {TensorProto, model_spec 2 ModelSpec",
    "PredictLog": "request 1 PredictRequest",
    "PredictionLog": "predict_log 6 |PredictLog",
    "GetModelMetadataRequest": "model_spec 1 ModelSpec, metadata_field 2 *string",
    "GetModelMetadataResponse": "model_spec 1 ModelSpec, metadata 2 {.google.protobuf.Any",
    "GetModelStatusRequest": "model_spec 1 ModelSpec",
    "StatusProto": "error_code 1 Code, error_message 2 string",
    "ModelVersionStatus": "version 1 int64, state 2 State, status 3 StatusProto",
    "GetModelStatusResponse": "model_version_status 1 *ModelVersionStatus",
}
_ENUMS = {
    "DataType": "DT_INVALID 0, DT_FLOAT 1, DT_DOUBLE 2, DT_INT32 3, DT_UINT8 4, DT_STRING 7, DT_INT64 9, DT_BOOL 10",
    "Code": "OK 0, UNKNOWN 2",
    "State": "UNKNOWN 0, AVAILABLE 30, END 50",
}
# The name of each dtype, and the field that holds its values.
TYPES: dict[np.dtype, tuple[str, str]] = {
    np.dtype(np.float32): ("DT_FLOAT", "float_val"),
    np.dtype(np.float64): ("DT_DOUBLE", "double_val"),
    np.dtype(np.int64): ("DT_INT64", "int64_val"),
    np.dtype(np.int32): ("DT_INT32", "int_val"),
    np.dtype(np.uint8): ("DT_UINT8", "int_val"),
    np.dtype(bool): ("DT_BOOL", "bool_val"),
    np.dtype(object): ("DT_STRING", "string_val"),
}


def _add_field(owner: Any, name: str, number: str, kind: str) -> None:
    mark, kind = (kind[0], kind[1:]) if kind[0] in "*{|" else ("", kind)
    if mark == "{":
        entry = owner.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
        _add_field(entry, "key", "1", "string")
        _add_field(entry, "value", "2", kind)
        kind = entry.name
    field = owner.field.add(name=name, number=int(number))
    field.label = _Field.LABEL_REPEATED if mark in ("*", "{") else _Field.LABEL_OPTIONAL
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    elif kind in _ENUMS:
        field.type, field.type_name = _Field.TYPE_ENUM, f"{kind}Scope.{kind}"
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    if mark == "|":
        field.oneof_index = 0
        if not owner.oneof_decl:
            owner.oneof_decl.add(name="choice")


def _classes() -> dict[str, Any]:
    """In a pool of their own, so that they can live beside the official ones."""
    pool = descriptor_pool.DescriptorPool()
    file = descriptor_pb2.FileDescriptorProto(name="serving.proto", package="tensorflow.serving", syntax="proto3")
    for module in (any_pb2, wrappers_pb2):
        file.dependency.append(pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb).name)
    for name, values in _ENUMS.items():
        # Two of them have a value of the same name, so each needs a scope.
        pairs = [{"name": value, "number": int(number)} for value, number in map(str.split, values.split(", "))]
        file.message_type.add(name=f"{name}Scope", enum_type=[{"name": name, "value": pairs}])
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split(", "):
            _add_field(message, *field.split())
    messages = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(messages[name]) for name in MESSAGES}


_CLASSES = _classes()


def message(kind: str, /, **fields: Any) -> Any:
    return _CLASSES[kind](**fields)


def parsed(kind: str, raw: bytes) -> Any:
    return _CLASSES[kind].FromString(raw)


def dtype_of(tensor: Any) -> np.dtype | None:
    known = tensor.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_name
    return next((dtype for dtype, (name, _) in TYPES.items() if known[name].number == tensor.dtype), None)


def fill(tensor: Any, array: np.ndarray, packed: bool = False) -> None:
    """TF Serving answers in the typed fields, and clients rely on that. A request may be `packed`, which is faster."""
    tensor.dtype, field = TYPES[array.dtype]
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    if array.dtype == object:
        tensor.string_val.extend(each.encode() if isinstance(each, str) else each for each in array.flat)
    elif packed:
        tensor.tensor_content = array.tobytes()
    else:
        getattr(tensor, field).extend(array.ravel().tolist())


def to_array(tensor: Any) -> np.ndarray:
    """As `tf.make_ndarray`: the last value is repeated to fill the shape, and no value at all means zeros."""
    dtype, shape = dtype_of(tensor), [dimension.size for dimension in tensor.tensor_shape.dim]
    if dtype is None:
        raise ValueError(f"No export has a tensor of the type numbered {tensor.dtype}.")
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    values, array = getattr(tensor, TYPES[dtype][1]), np.empty(shape, dtype)
    array.fill(values[-1] if values else b"" if dtype.kind == "O" else 0)
    array.reshape(-1)[: len(values)] = np.fromiter(values, dtype, len(values))
    return array


def predict_request(spec: Mapping[str, Any], inputs: Mapping[str, np.ndarray]) -> Any:
    request = message("PredictRequest", model_spec=spec)
    for name, rows in inputs.items():
        fill(request.inputs[name], rows, packed=True)
    return request


def signature_def(
    inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray], lists: tuple[list[str], list[str]]
) -> Any:
    """Of a signature that takes and gives such arrays. `lists` names those of each side with any number of items."""

    def info(name: str, rows: np.ndarray, is_list: bool) -> dict[str, Any]:
        sizes = (-1, -1, *rows.shape[2:]) if is_list else (-1, *rows.shape[1:])
        shape = {"dim": [{"size": size} for size in sizes]}
        return {"name": f"{name}:0", "dtype": TYPES[rows.dtype][0], "tensor_shape": shape}

    taken, given = (
        {name: info(name, rows, name in names) for name, rows in each.items()}
        for each, names in zip((inputs, outputs), lists, strict=True)
    )
    return message("SignatureDef", inputs=taken, outputs=given, method_name="tensorflow/serving/predict")
