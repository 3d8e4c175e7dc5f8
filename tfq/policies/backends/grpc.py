"""A model behind TF Serving's gRPC protocol."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import grpc
import numpy as np

from tfq.policies.backends.base import Model
from tfq.policies.backends.protos import ModelSpec, PredictResponse, predict_request, to_array
from tfq.policies.backends.request_ids import ID_HEADER, request_id
from tfq.policies.metadata import DESCRIBE, DESCRIBE_INPUT, Description
from tfq.spaces.categories import numpy_dtype
from tfq.utils.errors import RunError, UsageError
from tfq.utils.processes import PerProcess

_URL = re.compile(r"grpc://([^/]+:\d+)/([^/]+)(?:/versions/(\d{1,18})|/labels/([^/]+))?/?")
# The default of 4 MiB is less than a server may answer to a request that it accepts.
_ANY_REPLY = ("grpc.max_receive_message_length", -1)
# Channels share their connections otherwise, and a forked worker would use its parent's.
_OWN_CONNECTION = ("grpc.use_local_subchannel_pool", 1)


class GrpcModel(Model):
    def __init__(self, url: str, timeout: float) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise UsageError(f"{url} must have the form grpc://HOST:PORT/NAME[/versions/N].")
        address, name, version, label = parts.groups()
        self._url, self._timeout = url, timeout
        # The channel lets go of an idle connection before the server does, which gRPC would report on stderr.
        options = [("grpc.client_idle_timeout_ms", 10_000), _ANY_REPLY, _OWN_CONNECTION]
        self._channels = PerProcess(partial(grpc.insecure_channel, address, options))
        number = {"value": int(version)} if version else None
        self._model_spec = ModelSpec(name=name, version=number, version_label=label)
        reply = self._predict(DESCRIBE, {DESCRIBE_INPUT: np.zeros(1, np.float32)})
        # One version for as long as this lives, so that a release cannot change the policy in mid-episode.
        self.version: int = reply.model_spec.version.value
        self._model_spec = {"name": name, "version": {"value": self.version}}
        super().__init__(Description.parse(to_array(reply.outputs["description"])[0], url))

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        typed = {name: inputs[name].astype(numpy_dtype(dtype)) for name, (_, dtype) in self.description.inputs.items()}
        return {name: to_array(tensor).copy() for name, tensor in self._predict(signature, typed).outputs.items()}

    def _predict(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Any:
        request = predict_request(self._model_spec | {"signature_name": signature}, inputs)
        call = self._channels.get().unary_unary("/tensorflow.serving.PredictionService/Predict")
        try:
            reply = call(request.SerializeToString(), self._timeout, [(ID_HEADER, request_id())])
            return PredictResponse.FromString(reply)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise RunError(f"{self._url} did not answer within {self._timeout:g} seconds.") from None
            raise RunError(f"{self._url} failed with {error.code().name}: {error.details()}") from None

    def close(self) -> None:
        self._channels.get().close()
