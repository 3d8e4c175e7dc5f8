"""`policy.c` as a shared library, which the machine's C compiler builds."""

import ctypes
import functools
import hashlib
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tfq.policies.checksums import BLANK_CHECKSUM
from tfq.policies.metadata import VALID
from tfq.spaces.observations import STATE
from tfq.utils.errors import RunError, UsageError

_TRAILER = re.compile(rb"^header-sha256:(\w{64})\n(\{\n.*\n\})\n\*/\n\Z", re.DOTALL | re.MULTILINE)
_DRIVER = """
#include "policy.c"

const long tfq_sizes[] = {sizeof(policy_inputs), sizeof(policy_outputs)};

void tfq_run(long rows, void *states, const policy_inputs *in, policy_outputs *out, unsigned char *valid)
{
    for (long row = 0; row < rows; row++)
#ifdef POLICY_STATE_SIZE
        valid[row] = policy_act((policy_state *)states + row, in + row, out + row);
#else
        valid[row] = policy_act(in + row, out + row);
#endif
}
"""


class Field(NamedTuple):
    """A member of a struct."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    categories: Sequence[str]  # where it holds their indices


class Layout(NamedTuple):
    """The structs of `policy.h`. The state has one of its own, and `valid` is what a call returns."""

    inputs: list[Field]
    outputs: list[Field]
    state_size: int

    @classmethod
    def of(cls, description: str) -> Self:
        told = json.loads(description)
        inputs, outputs = (
            [
                Field(name, each["dtype"], tuple(each["shape"]), each.get("categories", ()))
                for name, each in declared.items()
                if name not in apart
            ]
            for declared, apart in ((told["inputs"], [STATE]), (told["file"]["outputs"], [STATE, VALID]))
        )
        return cls(inputs, outputs, told["state_size"])

    @property
    def signature(self) -> str:
        state = "policy_state *state, " * bool(self.state_size)
        return f"int policy_act({state}const policy_inputs *in, policy_outputs *out)"

    @property
    def fingerprint(self) -> str:
        return f"0x{zlib.crc32(json.dumps(self).encode()):08x}UL"


def trailer(description: str, header: bytes) -> bytes:
    """Returns the comment that ends `policy.c`. In it, no text can end a comment or form a trigraph."""
    escaped = description.replace("*", r"\u002a").replace("?", r"\u003f")
    lines = ["/* For tfq.load", BLANK_CHECKSUM, f"header-sha256:{hashlib.sha256(header).hexdigest()}", escaped, "*/\n"]
    return "\n".join(lines).encode()


def compiler(purpose: str) -> list[str]:
    """Returns the command of the machine's C compiler."""
    named = shlex.split(os.environ.get("CC", ""))
    if found := next(filter(None, map(shutil.which, named[:1] or ["cc", "gcc", "clang"])), None):
        return [found, *named[1:]]
    missing = f"CC names {named[0]}, which was not found" if named else "found none of cc, gcc and clang"
    raise UsageError(f"{purpose} needs a C compiler, and {missing}. Install one, or name it in the variable CC.")


class CRuntime:
    def __init__(self, content: bytes, threads: int, header: bytes) -> None:
        self.metadata: str | None = None
        # No other C file is to be compiled, since loading a library runs its code.
        if not (found := _TRAILER.search(content)):
            return
        if found[1].decode() != hashlib.sha256(header).hexdigest():
            raise RunError("the policy.h beside it has been changed, or belongs to another export.")
        self.metadata = found[2].decode()
        self._layout = Layout.of(self.metadata)
        self._names = {each["name"]: name for name, each in json.loads(self.metadata)["file"]["outputs"].items()}
        self._inputs = _struct(self._layout.inputs)
        self._outputs = _struct(self._layout.outputs)
        self._library = _compiled(content, header, tuple(compiler("It")))
        if [*(ctypes.c_long * 2).in_dll(self._library, "tfq_sizes")] != [self._inputs.itemsize, self._outputs.itemsize]:
            raise RunError("the compiler lays its structs out otherwise than this machine does.")

    def run(self, inputs: Mapping[str, np.ndarray], outputs: Sequence[str]) -> list[np.ndarray]:
        rows = len(next(iter(inputs.values())))
        given, answered, valid = np.zeros(rows, self._inputs), np.zeros(rows, self._outputs), np.zeros(rows, bool)
        for field in self._layout.inputs:
            given[field.name] = inputs[field.name]
        state = np.array(inputs.get(STATE, ()), np.float32, order="C").reshape(rows, self._layout.state_size)
        self._library.tfq_run(rows, *(each.ctypes.data for each in (state, given, answered, valid)))
        apart = {STATE: state, VALID: valid}
        return [
            apart[name] if name in apart else answered[name].copy() for name in map(self._names.__getitem__, outputs)
        ]


def _struct(fields: list[Field]) -> np.dtype:
    """As a C compiler lays it out, with one element in the place of an empty array."""
    padded = np.dtype([("", each.dtype, (max(1, math.prod(each.shape)),)) for each in fields], align=True)
    assert padded.fields
    return np.dtype(
        {
            "names": [each.name for each in fields],
            "formats": [(each.dtype, each.shape) for each in fields],
            "offsets": [each[1] for each in padded.fields.values()],
            "itemsize": padded.itemsize,
        }
    )


# An export opens its file several times.
@functools.lru_cache(maxsize=1)
def _compiled(source: bytes, header: bytes, command: tuple[str, ...]) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (("policy.c", source), ("policy.h", header), ("driver.c", _DRIVER.encode())):
            Path(folder, name).write_bytes(content)
        options = ["-std=c99", "-O2", "-shared", "-fPIC", "driver.c", "-o", "policy.so", "-lm"]
        result = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True, errors="replace")
        try:
            if result.returncode:
                raise OSError(result.stderr)
            library = ctypes.CDLL(str(Path(folder, "policy.so")))
        except OSError as error:
            raise RunError(f"{command[0]} built no library for this machine. CC may name another. {error}") from None
    library.tfq_run.argtypes = [ctypes.c_long, *[ctypes.c_void_p] * 4]
    library.tfq_run.restype = None
    return library
