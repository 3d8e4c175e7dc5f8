"""A request's arrays, and what both protocols ask of them."""

from collections.abc import Collection
from itertools import islice

import numpy as np

from tfq.serving.limits import MAX_ROWS
from tfq.utils.errors import UsageError

Tensors = dict[str, np.ndarray]
Dtypes = dict[str, np.dtype]


def require_inputs(given: Collection[str], dtypes: Dtypes) -> None:
    if len(given) != len(dtypes) or set(given) != dtypes.keys():
        raise UsageError(f"The inputs must be exactly {sorted(dtypes)}, not {str(sorted(islice(given, 50)))[:200]}.")


def without_absent(dtypes: Dtypes, optional: Collection[str], given: Collection[str]) -> Dtypes:
    return {name: dtype for name, dtype in dtypes.items() if name in given or name not in optional}


def type_name(dtype: np.dtype) -> str:
    return "string" if dtype.kind == "O" else str(dtype)


def require_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise UsageError(f"A request may hold at most {MAX_ROWS} rows, not {rows}.")


def count_rows(inputs: Tensors) -> int:
    rows = {len(tensor) if tensor.ndim else 0 for tensor in inputs.values()}
    if len(rows) > 1 or 0 in rows:
        raise UsageError("Every input needs a leading batch dimension of the same size, at least 1.")
    return rows.pop()


def size_of(tensors: Tensors) -> int:
    """In bytes."""
    return sum(sum(map(len, each.flat)) if each.dtype == object else each.nbytes for each in tensors.values())
