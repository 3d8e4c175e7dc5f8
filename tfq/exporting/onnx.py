"""From a portable graph to an ONNX file."""

import logging
from typing import Any

from tfq.exporting.portable_graph import PortableGraph
from tfq.nn.runtime.backend import quiet_logger
from tfq.policies.checksums import BLANK_CHECKSUM, CHECKSUM_KEY
from tfq.policies.metadata import METADATA_KEY
from tfq.spaces.categories import NONE, Categories
from tfq.utils.errors import import_extra
from tfq.utils.version import VERSION

onnx, tf2onnx = (import_extra(module, "onnx", "--format onnx") for module in ("onnx", "tf2onnx"))

_OPSET, _ML_DOMAIN, _ML_OPSET = 17, "ai.onnx.ml", 2


def convert(graph: PortableGraph) -> bytes:
    with quiet_logger("tf2onnx", logging.CRITICAL):
        model, _ = tf2onnx.convert.from_function(
            graph.function, graph.function.input_signature, opset=_OPSET, custom_rewriter=[_keep_selections]
        )
    _replace_erfc(model.graph)
    # tf2onnx leaves what it does not know in the graph.
    if strangers := [node for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain)]:
        raise NotImplementedError(f"ONNX has no operation for {strangers[0].op_type} (at {strangers[0].name}).")
    description = graph.description
    _rename(model.graph, [*description.inputs, *graph.output_names])
    del model.opset_import[:]
    model.opset_import.add(domain="", version=_OPSET)
    for value, leaf in zip(model.graph.input, description.spec.observations.leaves, strict=False):
        _speak_text(model, value, leaf.categories, is_input=True)
    assert description.file
    for value, name in zip(model.graph.output, description.file.outputs, strict=True):
        _speak_text(model, value, description.spec.actions.categories_by_output.get(name, NONE), is_input=False)
    model.producer_name, model.producer_version, model.graph.doc_string = "tfq", VERSION, ""
    model.metadata_props.add(key=METADATA_KEY, value=description.to_text())
    model.metadata_props.add(key=CHECKSUM_KEY, value=BLANK_CHECKSUM)
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _keep_selections(graph: Any, nodes: list[Any]) -> list[Any]:
    """tf2onnx would turn `where` into a sum of products, through which a NaN on the side not taken gets out."""
    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) == onnx.TensorProto.FLOAT:
            node.set_attr("handles_nan", True)
    return nodes


def _replace_erfc(graph: Any) -> None:
    """GELU uses it, and ONNX has only `Erf`."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            result, erf, one = node.output[0], f"{node.name}/erf", f"{node.name}/one"
            node.op_type, node.output[0] = "Erf", erf
            node.ClearField("attribute")
            graph.initializer.append(onnx.helper.make_tensor(one, onnx.TensorProto.FLOAT, (), [1]))
            graph.node.insert(place + 1, onnx.helper.make_node("Sub", [one, erf], [result]))


def _rename(graph: Any, names: list[str]) -> None:
    ends = [*graph.input, *graph.output]
    _rewire(graph, {value.name: name for value, name in zip(ends, names, strict=True)})
    for value, name in zip(ends, names, strict=True):
        value.name, value.type.tensor_type.shape.dim[0].dim_param = name, "rows"


def _rewire(graph: Any, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(each, each) for each in side] for side in (node.input, node.output))
        for attribute in node.attribute:
            _rewire(attribute.g, names)


def _speak_text(model: Any, value: Any, categories: Categories, is_input: bool) -> None:
    """tf2onnx cannot compare text, so it is translated outside the converted graph."""
    if not categories or categories.dtype != "string":
        return
    inner, codes = f"{value.name}/index", categories.lookup
    _rewire(model.graph, {value.name: inner})
    value.type.tensor_type.elem_type = onnx.TensorProto.STRING
    if is_input:
        ends = [value.name], [inner]
        table = {"keys_strings": [*codes], "values_int64s": [*codes.values()], "default_int64": categories.other_code}
    else:
        ends = [inner], [value.name]
        table = {"keys_int64s": [*range(len(categories))], "values_strings": [*categories]}
    node = onnx.helper.make_node("LabelEncoder", *ends, domain=_ML_DOMAIN, **table)
    model.graph.node.insert(0 if is_input else len(model.graph.node), node)
    if len(model.opset_import) == 1:
        model.opset_import.add(domain=_ML_DOMAIN, version=_ML_OPSET)
