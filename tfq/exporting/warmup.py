"""The requests that TF Serving runs before it serves a version."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tfq.nn.backend import tf

# The fields that we fill of tensorflow_serving/apis/prediction_log.proto, whose module comes only with the serve
# extra. On the wire, a map is a list of pairs, and a nested TensorProto is its bytes.
_SCHEMA = """
name: "warmup.proto"
message_type { name: "PredictionLog" field { name: "predict_log" number: 6 type_name: "PredictLog" } }
message_type { name: "PredictLog" field { name: "request" number: 1 type_name: "PredictRequest" } }
message_type {
  name: "PredictRequest"
  field { name: "model_spec" number: 1 type_name: "ModelSpec" }
  field { name: "inputs" number: 2 type_name: "Input" label: LABEL_REPEATED }
}
message_type { name: "ModelSpec" field { name: "signature_name" number: 3 type: TYPE_STRING } }
message_type {
  name: "Input"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_BYTES }
}
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_PredictionLog = message_factory.GetMessageClass(_pool.FindMessageTypeByName("PredictionLog"))


def write_warmup(path: Path, signatures: Iterable[str], inputs: Mapping[str, np.ndarray]) -> None:
    pairs = [{"key": name, "value": tf.make_tensor_proto(rows).SerializeToString()} for name, rows in inputs.items()]
    with tf.io.TFRecordWriter(str(path)) as records:
        for signature in signatures:
            request = {"model_spec": {"signature_name": signature}, "inputs": pairs}
            records.write(_PredictionLog(predict_log={"request": request}).SerializeToString())
