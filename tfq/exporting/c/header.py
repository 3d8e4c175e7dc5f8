"""`policy.h`: the structs and functions that a caller sees, with what it has to know of them."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from string import Template

from tfq.exporting.c.syntax import TYPES, Names, commented
from tfq.exporting.portable_graph import PortableGraph
from tfq.policies.backends.c import Field, Layout
from tfq.policies.limits import FELL_BACK
from tfq.policies.metadata import Description
from tfq.spaces.observations import MASK
from tfq.utils.version import VERSION

_HEADER = Template("""\
/* A policy of $algo, written by tfq $version.
 * Compile policy.c as C99, and link the maths library. It has no heap and no variables outside a call. */

#ifndef POLICY_H
#define POLICY_H

#ifdef __cplusplus
extern "C" {
#endif

/* It changes whenever the structs do, so that policy.c refuses the header of another export. */
#define POLICY_INTERFACE $interface

$categories/* Raw observations, in their own units.$duties */
typedef struct {
$inputs
} policy_inputs;

typedef struct {
$outputs
} policy_outputs;

$state/* Takes one step, and returns 1.
 * It returns 0 and writes nothing for an input that is NaN, infinite or outside its space, or a mask of zeros. */
$signature;

#ifdef __cplusplus
}
#endif

#endif
""")
_STATE = Template("""\
/* What the policy remembers of an episode. policy_act moves it on. */
#define POLICY_STATE_SIZE $size
typedef struct {
    float values[POLICY_STATE_SIZE];
} policy_state;

/* Call it at the start of each episode. */
void policy_reset(policy_state *state);

""")


def identifiers(names: Iterable[str]) -> list[str]:
    """Returns the names of a struct's members."""
    return list(map(Names().take, names))


def header(graph: PortableGraph) -> bytes:
    description = graph.description
    layout = Layout.of(description.to_text())
    actions = [part.name for part in description.spec.actions.parts] or ["action"]
    head = {each.name: "the network's own output" for each in layout.outputs}
    meanings = head | dict.fromkeys(actions, "what to do")
    meanings[FELL_BACK] = "1 if an input lay outside its limits, so that the action is the fallback"
    duties = [line for duty in description.duties_before_a_call() for line in textwrap.wrap(commented(duty), 114)]
    return _HEADER.substitute(
        algo=commented(description.algo),
        version=VERSION,
        interface=layout.fingerprint,
        categories="".join(_enums([*layout.inputs, *layout.outputs])),
        duties="".join(f"\n * {line}" for line in duties),
        inputs=_members(layout.inputs, _input_meanings(description)),
        outputs=_members(layout.outputs, meanings),
        state=_STATE.substitute(size=layout.state_size) if layout.state_size else "",
        signature=layout.signature,
    ).encode()


def _input_meanings(description: Description) -> dict[str, str]:
    meanings = {}
    for leaf in description.spec.observations.leaves:
        if leaf.name == MASK:
            meanings[MASK] = "1 for each legal action, and 0 for the others"
        elif leaf.categories:
            meanings[leaf.name] = f"one of {leaf.categories}"
        elif leaf.span or leaf.may_lack:
            meanings[leaf.name] = ", or ".join(
                ["days since 1970"] * bool(leaf.span) + ["NAN if missing"] * leaf.may_lack
            )
        elif leaf.kind != "box" and all(leaf.shape):
            meanings[leaf.name] = "from {!s:.60} to {!s:.60}".format(*(end.tolist() for end in leaf.limits))
    return meanings


def _members(fields: list[Field], meanings: dict[str, str]) -> str:
    lines = []
    for field, name in zip(fields, identifiers(each.name for each in fields), strict=True):
        # C has no empty arrays.
        size = f"[{max(1, math.prod(field.shape))}]" if field.shape else ""
        remarks = [
            field.name if name != field.name.lower() else "",
            f"shape {list(field.shape)}, row by row" if len(field.shape) > 1 else "",
            "a constant from above" if field.categories else meanings.get(field.name, ""),
        ]
        remark = commented("; ".join(filter(None, remarks)))
        lines.append(f"    {TYPES[field.dtype]} {name}{size};" + f" /* {remark} */" * bool(remark))
    return "\n".join(lines)


def _enums(fields: list[Field]) -> Iterator[str]:
    """Text goes in and comes out as an index, and each index gets a name."""
    names = Names(["policy_h", "policy_interface", "policy_state_size"])
    for field in (each for each in fields if each.categories):
        lines = [
            f"    {names.take(f'policy {field.name} {text}').upper()} = {index}, /* {commented(text)} */\n"
            for index, text in enumerate("(missing)" if each is None else each for each in field.categories)
        ]
        yield f"/* The values of {commented(field.name)}. */\nenum {{\n{''.join(lines)}}};\n\n"
