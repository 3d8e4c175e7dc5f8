"""A model behind TF Serving's REST protocol."""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import requests

from tfq.policies.backends.base import Model
from tfq.policies.backends.request_ids import ID_HEADER, request_id
from tfq.policies.limits import FELL_BACK
from tfq.policies.metadata import DESCRIBE, DESCRIBE_INPUT, INSPECT, Description
from tfq.spaces.categories import numpy_dtype
from tfq.utils.errors import RunError, UsageError
from tfq.utils.processes import PerProcess

_URL = re.compile(r"(https?://[^/]+(?:/.*)?/v1/models/[^/:]+)(/versions/\d+|/labels/[^/:]+)?(?::predict|/)?")


def _session() -> requests.Session:
    session = requests.Session()
    # Reading proxy settings from the environment again for each request would double its time.
    session.trust_env = False
    return session


class RestModel(Model):
    def __init__(self, url: str, timeout: float) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise UsageError(f"{url} must have the form http://HOST:PORT/v1/models/NAME[/versions/N].")
        self._timeout = timeout
        # Workers that shared a connection would read each other's replies.
        self._sessions = PerProcess(_session)
        self._settings = requests.Session().merge_environment_settings(url, {}, None, None, None)
        self._find_version(parts[1], parts[2] or "")
        while True:
            try:
                text = self._predict(DESCRIBE, {DESCRIBE_INPUT: [0]})["description"][0]
                break
            except RunError:
                # A release or a rollback may have come between the two requests.
                gone = self._url
                self._find_version(parts[1], parts[2] or "")
                if self._url == gone:
                    raise
        super().__init__(Description.parse(str(text), url))

    def _find_version(self, model: str, choice: str) -> None:
        try:
            metadata = self._request(f"{model}{choice}/metadata")
            # One version for as long as this lives, so that a release cannot change the policy in mid-episode.
            self.version = int(metadata["model_spec"]["version"])
            self._url = f"{model}/versions/{self.version}:predict"
            signatures = metadata["metadata"]["signature_def"]["signature_def"]
            self._outputs = {name: list(signature.get("outputs", ())) for name, signature in signatures.items()}
        except (KeyError, TypeError, ValueError, AttributeError):
            raise RunError(f"{model}{choice} does not answer as TF Serving does.") from None
        if not self._outputs.keys() >= {DESCRIBE, INSPECT}:
            raise RunError(f"{model}{choice} is not a tfq export: it has no describe signature.")

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = self._predict(signature, {name: rows.tolist() for name, rows in inputs.items()})
        actions = self.description.spec.actions
        floats = (actions.box or actions).served_dtype
        dtypes = {part.name: "int64" if part.is_whole else floats for part in actions.parts} | {
            "action": actions.served_dtype
        }
        dtypes |= {name: categories.dtype for name, categories in actions.categories_by_output.items()}
        dtypes[FELL_BACK] = "bool"
        return {name: np.array(rows, numpy_dtype(dtypes.get(name, "float32"))) for name, rows in outputs.items()}

    def _predict(self, signature: str, inputs: dict[str, Any]) -> dict[str, Any]:
        reply = self._request(self._url, json.dumps({"signature_name": signature, "inputs": inputs}).encode())
        if not isinstance(reply, dict) or "outputs" not in reply:
            raise RunError(f"{self._url} answered without outputs.")
        # A single output comes without its name.
        return (
            reply["outputs"] if isinstance(reply["outputs"], dict) else {self._outputs[signature][0]: reply["outputs"]}
        )

    def _request(self, url: str, body: bytes | None = None) -> Any:
        try:
            response = self._send(url, body)
        except requests.Timeout:
            raise RunError(f"{url} did not answer within {self._timeout:g} seconds.") from None
        except requests.RequestException as error:
            if "BadStatusLine" in str(error):
                raise RunError(f"{url} does not answer in HTTP. For a gRPC port, use grpc://HOST:PORT/NAME.") from None
            cause = re.search(r"\[Errno -?\d+\] ([\w ]+)", str(error))
            raise RunError(f"Cannot reach {url}: {cause[1] if cause else error}. Is the server running?") from None
        try:
            reply = response.json()
        except ValueError:
            raise RunError(f"{url} answered {response.status_code}, and not in JSON: {response.text[:200]!r}") from None
        if not response.ok:
            cause = reply.get("error", reply) if isinstance(reply, dict) else reply
            raise RunError(f"{url} answered {response.status_code}: {cause}")
        return reply

    def _send(self, url: str, body: bytes | None) -> requests.Response:
        method = "POST" if body else "GET"
        session = self._sessions.get()
        headers = {ID_HEADER: request_id()}
        send = partial(
            session.request, method, url, data=body, headers=headers, timeout=self._timeout, **self._settings
        )
        try:
            return send()
        except requests.ConnectionError as error:
            if isinstance(error, requests.Timeout):
                raise
            # A server may close an idle connection just as it is used. Under the same id, its log knows the retry.
            return send()

    def close(self) -> None:
        self._sessions.get().close()
