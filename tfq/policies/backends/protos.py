"""The messages of TF Serving's protocol, as far as tfq uses them. The official classes would import TensorFlow."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any, TypedDict

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Generated classes would register in the default pool, where TensorFlow Serving's own have the same names. So protoc
# compiles serving.proto to descriptors, and their classes live in a pool of their own.
_DESCRIPTORS = descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "serving.binpb").read_bytes())
MESSAGES = message_factory.GetMessages(_DESCRIPTORS.file, descriptor_pool.DescriptorPool())

GetModelMetadataRequest = MESSAGES["tensorflow.serving.GetModelMetadataRequest"]
GetModelMetadataResponse = MESSAGES["tensorflow.serving.GetModelMetadataResponse"]
GetModelStatusRequest = MESSAGES["tensorflow.serving.GetModelStatusRequest"]
GetModelStatusResponse = MESSAGES["tensorflow.serving.GetModelStatusResponse"]
PredictRequest = MESSAGES["tensorflow.serving.PredictRequest"]
PredictResponse = MESSAGES["tensorflow.serving.PredictResponse"]
PredictionLog = MESSAGES["tensorflow.serving.PredictionLog"]
SignatureDef = MESSAGES["tensorflow.serving.SignatureDef"]
SignatureDefMap = MESSAGES["tensorflow.serving.SignatureDefMap"]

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


class ModelSpec(TypedDict, total=False):
    """It holds the fields of the message of that name. `version` is `{"value": number}`."""

    name: str
    version: dict[str, int] | None
    version_label: str | None
    signature_name: str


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
    """As in `tf.make_ndarray`, the last value is repeated to fill the shape, and no value at all means zeros."""
    dtype, shape = dtype_of(tensor), [dimension.size for dimension in tensor.tensor_shape.dim]
    if dtype is None:
        raise ValueError(f"No export has a tensor of the type numbered {tensor.dtype}.")
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    values, array = getattr(tensor, TYPES[dtype][1]), np.empty(shape, dtype)
    array.fill(values[-1] if values else b"" if dtype.kind == "O" else 0)
    array.reshape(-1)[: len(values)] = np.fromiter(values, dtype, len(values))
    return array


def predict_request(spec: ModelSpec, inputs: Mapping[str, np.ndarray]) -> Any:
    request = PredictRequest(model_spec=spec)
    for name, rows in inputs.items():
        fill(request.inputs[name], rows, packed=True)
    return request


def signature_def(
    inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray], lists: tuple[list[str], list[str]]
) -> Any:
    """Declares a signature with such arrays. `lists` names those of each side that have any number of items."""

    def info(name: str, rows: np.ndarray, is_list: bool) -> dict[str, object]:
        sizes = (-1, -1, *rows.shape[2:]) if is_list else (-1, *rows.shape[1:])
        shape = {"dim": [{"size": size} for size in sizes]}
        return {"name": f"{name}:0", "dtype": TYPES[rows.dtype][0], "tensor_shape": shape}

    taken, given = (
        {name: info(name, rows, name in names) for name, rows in each.items()}
        for each, names in zip((inputs, outputs), lists, strict=True)
    )
    return SignatureDef(inputs=taken, outputs=given, method_name="tensorflow/serving/predict")
