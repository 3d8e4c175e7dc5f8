"""TF Serving's JSON forms of a predict request and its reply, with its strictness about types."""

import json
import re
from itertools import chain
from typing import Any

import numpy as np

from tfq.errors import UsageError
from tfq.serving.server.batching import Tensors
from tfq.serving.server.options import MAX_DEPTH

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def parse_body(raw: bytes) -> dict[str, Any]:
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
        outside_text = b"".join(re.sub(rb"\\.", b"", raw).split(b'"')[::2])
        changes = np.frombuffer(outside_text.translate(_DEPTH_CHANGE, _NOT_BRACKETS), np.int8)
        if changes.cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
            raise UsageError(f"The JSON nests more than {MAX_DEPTH} deep.")
    try:
        body = json.loads(raw.decode())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"JSON Parse error: {error}") from None
    if not isinstance(body, dict):
        raise UsageError("The JSON body must be an object.")
    if ("instances" in body) == ("inputs" in body):
        raise UsageError("The body must have exactly one of the keys 'instances' and 'inputs'.")
    if not isinstance(body.get("signature_name", ""), str):
        raise UsageError("'signature_name' must be a string.")
    return body


def decode(body: dict[str, Any], dtypes: dict[str, np.dtype]) -> Tensors:
    if "inputs" in body:
        columns = _named(body["inputs"], dtypes)
    else:
        instances = body["instances"]
        if not isinstance(instances, list) or not instances:
            raise UsageError("'instances' must be a list with at least one row.")
        if len({isinstance(instance, dict) for instance in instances}) > 1:
            raise UsageError("Either every instance names its inputs, or none does.")
        rows = [_named(instance, dtypes) for instance in instances]
        columns = {name: [row[name] for row in rows] for name in dtypes}
    return {name: _tensor(columns[name], name, np.dtype(dtype)) for name, dtype in dtypes.items()}


def require_inputs(given: Any, dtypes: dict[str, np.dtype]) -> None:
    if set(given) != dtypes.keys():
        raise UsageError(f"The inputs must be exactly {sorted(dtypes)}, not {str(sorted(given))[:200]}.")


def _named(value: Any, dtypes: dict[str, np.dtype]) -> dict[str, Any]:
    if isinstance(value, dict):
        require_inputs(value, dtypes)
        return value
    if len(dtypes) > 1:
        raise UsageError(f"The signature has several inputs, so each must be named: {sorted(dtypes)}.")
    return dict.fromkeys(dtypes, value)


def _tensor(value: Any, name: str, dtype: np.dtype) -> np.ndarray:
    shape, level = [], [value]
    while (kinds := set(map(type, level))) == {list}:
        sizes = set(map(len, level))
        if len(sizes) > 1 or 0 in sizes:
            raise UsageError(f"{name} holds an empty list, or lists of different lengths.")
        shape.append(sizes.pop())
        level = list(chain.from_iterable(level))
    if not kinds <= ({int, float} if dtype.kind == "f" else {int}):
        raise UsageError(f"{name} holds a value that is not of the expected type, {dtype}.")
    try:
        with np.errstate(over="ignore"):
            return np.array(level, dtype).reshape(shape)
    except OverflowError:
        raise UsageError(f"{name} holds a number outside the range of {dtype}.") from None


def encode(outputs: Tensors, as_rows: bool) -> str:
    columns = {
        name: [text.decode() for text in rows] if rows.dtype == object else rows.tolist()
        for name, rows in outputs.items()
    }
    content: Any = columns
    if len(columns) == 1:
        (content,) = columns.values()
    elif as_rows:
        content = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return json.dumps({"predictions" if as_rows else "outputs": content})
