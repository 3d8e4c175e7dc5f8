"""Runs exports in a libtensorflow through its C API, as an older TF Serving would. It needs only the standard library.

    micromamba create -y -p ./.venv-old -c conda-forge "libtensorflow=2.19.1=cpu*"
    python tools/old_runtime.py ./.venv-old/lib/libtensorflow.so tests/stored/format_1/*/export/1

Each signature must answer the export's example request, and the graph must refuse an input of the wrong shape.
"""

import argparse
import ctypes
import json
import math
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

# TensorFlow's number for each dtype, and its C type.
_DTYPES: dict[str, tuple[int, Any]] = {
    "float32": (1, ctypes.c_float),
    "uint8": (4, ctypes.c_uint8),
    "int64": (9, c_int64),
}
Feed = tuple[list[int], str, list[Any]]


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t))


def fields(message: bytes, wanted: int) -> Iterator[bytes]:
    """The length-delimited protobuf fields with a given number."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = shift = 0
        while True:
            value |= (message[position] & 0x7F) << shift
            position, shift = position + 1, shift + 7
            if message[position - 1] < 0x80:
                return value

    while position < len(message):
        number, kind = divmod(varint(), 8)
        size = varint() if kind in (0, 2) else {1: 8, 5: 4}[kind]
        if kind == 2 and number == wanted:
            yield message[position : position + size]
        position += size if kind else 0


def mapping(message: bytes, number: int) -> dict[str, bytes]:
    return {next(fields(entry, 1)).decode(): next(fields(entry, 2)) for entry in fields(message, number)}


class Session:
    def __init__(self, library: ctypes.CDLL, folder: Path) -> None:
        self._library = library
        self._status, self._graph, meta_graph = (self._call(f"New{kind}") for kind in ("Status", "Graph", "Buffer"))
        tags, options = (c_char_p * 1)(b"serve"), self._call("NewSessionOptions")
        arguments = options, None, bytes(folder), tags, 1, self._graph, meta_graph, self._status
        self._session = self._call("LoadSessionFromSavedModel", *arguments)
        self._check()
        buffer = Buffer.from_address(meta_graph.value)
        signatures = mapping(ctypes.string_at(buffer.data, buffer.length), 5)
        self.signatures = {name: signature for name, signature in signatures.items() if not name.startswith("__")}

    def _call(self, name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
        function = getattr(self._library, f"TF_{name}")
        function.restype = returns
        return c_void_p(function(*arguments)) if returns is c_void_p else function(*arguments)

    def _check(self) -> None:
        if code := self._call("GetCode", self._status, returns=c_int):
            message = self._call("Message", self._status, returns=c_char_p).decode()
            raise (ValueError if code == 3 else RuntimeError)(message)

    def _outputs(self, infos: dict[str, bytes]) -> Any:
        names = [next(fields(info, 1)).split(b":") for info in infos.values()]
        found = [Output(self._call("GraphOperationByName", self._graph, name), int(index)) for name, index in names]
        return (Output * len(found))(*found)

    def _tensor(self, shape: list[int], dtype: str, values: list[Any]) -> c_void_p:
        data = (_DTYPES[dtype][1] * len(values))(*values)
        size = c_size_t(ctypes.sizeof(data))
        tensor = self._call("AllocateTensor", _DTYPES[dtype][0], (c_int64 * len(shape))(*shape), len(shape), size)
        ctypes.memmove(self._call("TensorData", tensor), data, size.value)
        return tensor

    def _values(self, tensor: c_void_p) -> list[Any] | str:
        c_type = dict(_DTYPES.values()).get(self._call("TensorType", tensor, returns=c_int))
        count = self._call("TensorElementCount", tensor, returns=c_int64)
        return list((c_type * count).from_address(self._call("TensorData", tensor).value)) if c_type else "text"

    def run(self, signature: str, feeds: dict[str, Feed]) -> dict[str, Any]:
        inputs, outputs = (mapping(self.signatures[signature], number) for number in (1, 2))
        given = (c_void_p * len(inputs))(*(self._tensor(*feeds[name]) for name in inputs))
        results = (c_void_p * len(outputs))()
        ports = self._outputs(inputs), given, len(inputs), self._outputs(outputs), results, len(outputs)
        self._call("SessionRun", self._session, None, *ports, None, 0, None, self._status)
        self._check()
        return {name: self._values(c_void_p(result)) for name, result in zip(outputs, results, strict=True)}


def flat(value: Any) -> list[Any]:
    return [number for item in value for number in flat(item)] if isinstance(value, list) else [value]


def check(library: ctypes.CDLL, folder: Path) -> None:
    inputs = json.loads((folder / "assets.extra/tfq.json").read_text())["inputs"]
    (row,) = json.loads((folder / "assets.extra/example_request.json").read_text())["instances"]
    row = row if isinstance(row, dict) else dict.fromkeys(inputs, row)
    feeds: dict[str, Feed] = {
        name: ([1, *spec["shape"]], spec["dtype"], flat(row[name])) for name, spec in inputs.items()
    }
    session = Session(library, folder)
    answers = {name: session.run(name, feeds | {"ignored": ([1], "float32", [0])}) for name in session.signatures}
    if not all(math.isfinite(number) for number in answers["serving_default"]["action"]):
        raise SystemExit(f"{folder} gave an action that is not finite.")
    for name, (shape, dtype, values) in feeds.items():
        try:
            session.run("serving_default", feeds | {name: ([*shape[:-1], 1, shape[-1]], dtype, values)})
        except ValueError:
            continue
        raise SystemExit(f"{folder} accepted a wrong shape for {name}.")
    print(f"{folder}: {', '.join(sorted(answers))} ran, and the action is {answers['serving_default']['action']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library")
    parser.add_argument("exports", nargs="+", type=Path)
    arguments = parser.parse_args()
    library = ctypes.CDLL(arguments.library)
    library.TF_Version.restype = c_char_p
    print(f"libtensorflow {library.TF_Version().decode()}")
    for folder in arguments.exports:
        check(library, folder)


if __name__ == "__main__":
    main()
