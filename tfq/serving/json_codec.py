"""TF Serving's JSON forms of a predict request and its reply, with its strictness about types."""

import json
import math
import statistics
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from tfq.policies.signatures import in_row
from tfq.serving.limits import MAX_DEPTH
from tfq.serving.ragged import ServedList, padded
from tfq.serving.tensors import Dtypes, Tensors, require_inputs, require_rows, type_name, without_absent
from tfq.spaces.days import as_days
from tfq.utils.errors import UsageError

_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
# A quote becomes 0.
_DEPTH_CHANGE = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")
# Only a category is float64, and it may be one of switches that can be missing.
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "d": {int, float, bool}, "?": {bool}, "O": {str}}
# What null stands for. The model refuses it in an input that may not be missing.
_MISSING = {"f": math.nan, "d": math.nan, "O": ""}


class Request(NamedTuple):
    signature: str
    inputs: Tensors
    as_rows: bool


def decode(
    raw: bytes,
    signatures: dict[str, Dtypes],
    default_signature: str,
    lists: Sequence[ServedList] = (),
    dates: Collection[str] = (),
) -> Request:
    """The inputs that `dates` names may be sent as ISO text too."""
    body = _parse(raw)
    signature = body.get("signature_name") or default_signature
    if signature not in signatures:
        raise UsageError(f'Serving signature name: "{signature[:200]}" not found in signature def')
    dtypes = signatures[signature]
    lists = [each for each in lists if each.members.keys() <= dtypes.keys()]
    columns = _columns(body, dtypes, {each.counter for each in lists})
    for each in lists:
        columns |= padded(columns, each)
    inputs = {name: _tensor(columns[name], name, np.dtype(dtype), name in dates) for name, dtype in dtypes.items()}
    return Request(signature, inputs, "instances" in body)


def _depth(raw: bytes) -> int:
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    changes = np.frombuffer(unescaped.translate(_DEPTH_CHANGE, _NOT_MARKS), np.int8)
    in_text = np.logical_xor.accumulate(changes == 0)
    return changes[~in_text].cumsum(dtype=np.int32).max(initial=0)


class _Body(TypedDict, total=False):
    """A predict request has either `instances`, by row, or `inputs`, by column."""

    signature_name: str
    instances: Any
    inputs: Any


def _parse(raw: bytes) -> _Body:
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH and _depth(raw) > MAX_DEPTH:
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
    return cast(_Body, body)


def _columns(body: _Body, dtypes: Dtypes, optional: set[str]) -> dict[str, Any]:
    first = body["inputs"] if "inputs" in body else body["instances"][0] if _has_rows(body["instances"]) else None
    dtypes = without_absent(dtypes, optional, first if isinstance(first, dict) else ())
    if "inputs" in body:
        given = body["inputs"]
        # TF Serving passes over other keys here, though not in an instance.
        if isinstance(given, dict) and given.keys() >= dtypes.keys():
            given = {name: given[name] for name in dtypes}
        columns = _named(given, dtypes)
        require_rows(max(len(column) if isinstance(column, list) else 0 for column in columns.values()))
        return columns
    if not _has_rows(instances := body["instances"]):
        raise UsageError("'instances' must be a list with at least one row.")
    require_rows(len(instances))
    if len({isinstance(instance, dict) for instance in instances}) > 1:
        raise UsageError("Either every instance names its inputs, or none does.")
    rows = []
    for row, instance in enumerate(instances):
        try:
            rows.append(_named(instance, dtypes))
        except UsageError as error:
            raise _fault(str(error).removesuffix("."), row, len(instances)) from None
    return {name: [row[name] for row in rows] for name in dtypes}


def _has_rows(instances: Any) -> bool:
    return isinstance(instances, list) and bool(instances)


def _named(value: Any, dtypes: Dtypes) -> dict[str, Any]:
    if isinstance(value, dict):
        require_inputs(value, dtypes)
        return value
    if len(dtypes) > 1:
        raise UsageError(f"The signature has several inputs, so each must be named: {sorted(dtypes)}.")
    return dict.fromkeys(dtypes, value)


def _fault(problem: str, row: int, rows: int) -> UsageError:
    return UsageError(f"{problem}{in_row(row, rows)}.")


def _tensor(value: Any, name: str, dtype: np.dtype, is_date: bool) -> np.ndarray:
    shape, level = list[int](), [value]

    def fault(problem: str, is_wrong: list[bool]) -> UsageError:
        place = is_wrong.index(True)
        return _fault(f"{name} {problem}", place // math.prod(shape[1:]), shape[0] if shape else 1)

    while (kinds := set(map(type, level))) == {list}:
        sizes = set(map(len, level))
        if len(sizes) > 1 or 0 in sizes:
            usual = statistics.mode(map(len, level))
            raise fault(
                "holds an empty list, or lists of different lengths", [len(each) != (usual or -1) for each in level]
            )
        shape.append(sizes.pop())
        level = list(chain.from_iterable(level))
    if type(None) in kinds and dtype.char in _MISSING:
        level = [_MISSING[dtype.char] if each is None else each for each in level]
        kinds = set(map(type, level))
    if is_date and str in kinds:
        level = list(map(_days_if_a_date, level))
        kinds = set(map(type, level))
    if not kinds <= (allowed := _JSON_TYPES.get(dtype.char, {int})):
        wanted = "a date such as 2025-01-31" if is_date else type_name(dtype)
        if list in kinds and statistics.mode(map(type, level)) is list:
            allowed = {list}
        raise fault(
            f"holds a value that is not of the expected type, {wanted}", [type(each) not in allowed for each in level]
        )
    if dtype.kind == "O":
        level = [text.encode(errors="replace") for text in level]
    if (array := _array(level, dtype)) is None:
        raise fault(f"holds a number outside the range of {dtype}", [_array(each, dtype) is None for each in level])
    return array.reshape(shape)


def _days_if_a_date(value: Any) -> Any:
    try:
        return as_days(value)
    except ValueError:
        return value


def _array(values: Any, dtype: np.dtype) -> np.ndarray | None:
    try:
        with np.errstate(over="ignore"):
            return np.array(values, dtype)
    except OverflowError:
        return None


def encode(outputs: Tensors, as_rows: bool) -> bytes:
    columns = {
        name: [text.decode() for text in rows] if rows.dtype == object else rows.tolist()
        for name, rows in outputs.items()
    }
    content: Any = columns
    if len(columns) == 1:
        (content,) = columns.values()
    elif as_rows:
        content = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return json.dumps({"predictions" if as_rows else "outputs": content}).encode()
