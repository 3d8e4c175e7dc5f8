"""Runs that trace the same graph share one compiled function.

TensorFlow never frees what XLA has compiled, and finds it again only by the function's name, which is new for every
trace. So a function is registered once more, under a name that follows from what it computes.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from tfq.nn.runtime.internals import FlatCall, add_function, call_by_name


def shared(concrete: Any) -> FlatCall:
    """The variables are arguments of the function, so each run keeps its own, and none outlives its run."""
    library = {each.signature.name: each for each in concrete.graph.as_graph_def().library.function}
    return call_by_name(concrete, lambda definition: _register(definition, library))


def called_functions(node: Any) -> Iterator[Any]:
    """The references to functions, such as a loop's body, among the attributes of a `NodeDef`."""
    for attribute in node.attr.values():
        if attribute.HasField("func"):
            yield attribute.func
        yield from attribute.list.func


def _register(original: Any, library: dict[str, Any]) -> str:
    function = _copy(original)
    for node in function.node_def:
        for called in called_functions(node):
            called.name = _register(library[called.name], library)
    digest = hashlib.sha256(_without_names(function).SerializeToString(deterministic=True)).hexdigest()
    function.signature.name = f"tfq_{digest}"
    add_function(function)
    return function.signature.name


def _without_names(original: Any) -> Any:
    """Keras and TensorFlow number their names through the whole process. Here a name is a position."""
    function = _copy(original)
    signature = function.signature
    places = {each.name: str(place) for place, each in enumerate((*signature.input_arg, *function.node_def))}

    def placed(source: str) -> str:
        """A source is `argument`, `node:output:index`, or `^node` for one that only has to run first."""
        name, colon, output = source.removeprefix("^").partition(":")
        return "^" * source.startswith("^") + places[name] + colon + output

    for node in function.node_def:
        data = [placed(source) for source in node.input if source[0] != "^"]
        node.input[:] = data + sorted(placed(source) for source in node.input if source[0] == "^")
        node.ClearField("experimental_debug_info")
        node.attr.pop("_gradient_op_type", None)
    for argument in function.arg_attr.values():
        argument.attr.pop("_user_specified_name", None)
    for each in (*signature.input_arg, *function.node_def):
        each.name = places[each.name]
    for result in signature.output_arg:
        result.name = placed(function.ret[result.name])
    signature.control_output[:] = sorted(places[name] for name in function.control_ret.values())
    signature.name = ""
    function.ret.clear()
    function.control_ret.clear()
    return function


def _copy(message: Any) -> Any:
    return type(message).FromString(message.SerializeToString())
