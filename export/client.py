"""A client for a served policy, on Python's standard library alone.

python client.py http://127.0.0.1:8501/v1/models/policy '{"observation": [0.0, 0.1, 0.0, -0.1]}'
"""

import json
import sys
import urllib.error
import urllib.request
from typing import Any


class Policy:
    """One for each episode in progress, since it carries a recurrent policy's state."""

    def __init__(self, url: str, timeout: float = 5.0) -> None:
        self._url, self._timeout = url, timeout
        self.description = json.loads(self._predict("describe", 0))
        self.reset()

    def reset(self) -> None:
        size = self.description["state_size"]
        self._state = {"recurrent_state": [0.0] * size} if size else {}

    def act(self, inputs: dict[str, Any]) -> Any:
        """`inputs` has plain lists and numbers under the names in `description["inputs"]`."""
        prediction = self._predict("serving_default", inputs | self._state)
        if not self._state:
            return prediction
        self._state = {"recurrent_state": prediction["recurrent_state"]}
        return prediction["action"]

    def _predict(self, signature: str, instance: Any) -> Any:
        body = json.dumps({"signature_name": signature, "instances": [instance]}).encode()
        try:
            with urllib.request.urlopen(f"{self._url}:predict", body, self._timeout) as response:
                return json.load(response)["predictions"][0]
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"The server answered {error.code}: {error.read().decode()}") from None


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(json.dumps(Policy(sys.argv[1]).act(json.loads(sys.argv[2]))))
