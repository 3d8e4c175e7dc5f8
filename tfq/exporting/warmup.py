"""The requests that TF Serving runs before it serves a version."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from tfq.nn.backend import tf
from tfq.serving.wire import message, predict_request


def write_warmup(path: Path, signatures: Iterable[str], inputs: Mapping[str, np.ndarray]) -> None:
    with tf.io.TFRecordWriter(str(path)) as records:
        for signature in signatures:
            request = predict_request({"signature_name": signature}, inputs)
            records.write(message("PredictionLog", predict_log={"request": request}).SerializeToString())
