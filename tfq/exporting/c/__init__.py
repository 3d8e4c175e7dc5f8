"""From a portable graph to `policy.c` and `policy.h`, in C99 without a heap.

`operations.py` translates the traced step, `program.py` collects its loops and constants, and `header.py` declares
what a caller sees. Since the source is the graph, a new kind of input or action needs no code here.
"""

import math
from string import Template

from tfq.exporting.c.header import header, identifiers
from tfq.exporting.c.operations import translate
from tfq.exporting.c.program import Program
from tfq.exporting.c.values import Array, Value
from tfq.exporting.portable_graph import PortableGraph
from tfq.policies.backends.c import Field, Layout, trailer
from tfq.policies.metadata import VALID
from tfq.spaces.observations import STATE
from tfq.utils.version import VERSION

MOST_WEIGHTS = 2_000_000
MOST_ACTIVATION_BYTES = 256 * 1024

_SOURCE = Template("""\
/* A trained policy, written by tfq $version. policy.h says how to call it. */

#include <math.h>

#include "policy.h"

#if POLICY_INTERFACE != $interface
#error "This policy.h belongs to another export."
#endif
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math, which would remove the checks for NaN."
#endif

$definitions$reset$signature
{
$body
    return 1;
}

""")
_RESET = """\
void policy_reset(policy_state *state)
{
    for (int i = 0; i < POLICY_STATE_SIZE; i++)
        state->values[i] = 0.0f;
}

"""


def convert(graph: PortableGraph) -> bytes:
    description, text = graph.description, graph.description.to_text()
    assert description.file
    layout, program = Layout.of(text), Program(graph.constants)
    given = _members("in", layout.inputs) | {STATE: Array("state->values", "float32", description.state_size)}
    inputs = [Value.of(given[name], (1, *shape)) for name, (shape, _) in description.inputs.items()]
    results = dict(zip(description.file.outputs, translate(graph, inputs, program), strict=True))
    if STATE in results:
        # The new state may be made of the old one's parts, in other places.
        results[STATE] = program.copied(results[STATE])
    program.return_unless(results[VALID])
    # The state comes last, since an output may read it.
    for name, target in (_members("out", layout.outputs) | {STATE: given[STATE]}).items():
        if name in results:
            program.assign(Value.of(target, results[name].shape), results[name])
    _require_small(program)
    declarations = header(graph)
    source = _SOURCE.substitute(
        version=VERSION,
        interface=layout.fingerprint,
        definitions=program.definitions(),
        reset=_RESET * bool(description.state_size),
        signature=layout.signature,
        body=program.body(),
    )
    return source.encode() + trailer(text, declarations)


def _members(pointer: str, fields: list[Field]) -> dict[str, Array]:
    return {
        field.name: Array(f"{pointer}->{name}", field.dtype, math.prod(field.shape), is_scalar=not field.shape)
        for field, name in zip(fields, identifiers(each.name for each in fields), strict=True)
    }


def _require_small(program: Program) -> None:
    if program.weights > MOST_WEIGHTS:
        raise NotImplementedError(f"It has {program.weights:,} weights, and the limit is {MOST_WEIGHTS:,}.")
    if (size := program.activation_bytes) > MOST_ACTIVATION_BYTES:
        raise NotImplementedError(f"It needs {size:,} bytes of stack, and the limit is {MOST_ACTIVATION_BYTES:,}.")
