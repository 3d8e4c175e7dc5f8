"""From a portable graph to a LiteRT file, of built-in operations only."""

import io
import re
import warnings
from contextlib import redirect_stdout

import flatbuffers
import numpy as np

from tfq.exporting.portable_graph import PortableGraph
from tfq.nn.runtime.backend import quiet_logger, tf
from tfq.policies.checksums import BLANK_CHECKSUM, CHECKSUM_KEY
from tfq.policies.metadata import GREEDY, METADATA_KEY
from tfq.utils.errors import import_extra
from tfq.utils.stderr import native_stderr_held_back

schema = import_extra("ai_edge_litert.schema_py_generated", "litert", "--format litert")


def convert(graph: PortableGraph) -> bytes:
    assert graph.description.file
    with (
        quiet_logger("absl"),
        native_stderr_held_back(False),
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        converter = tf.lite.TFLiteConverter.from_concrete_functions([graph.function.get_concrete_function()])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        # Weights become int8. Inputs and outputs keep their types.
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * graph.description.file.quantized
        try:
            return _described(converter.convert(), graph)
        # The converter's error has no public class.
        except Exception as error:
            if found := re.search(r"'tf\.(\w+)' op is neither a custom op", str(error)):
                at = _place_of(found[1], graph)
                raise NotImplementedError(f"LiteRT has no built-in operation for {found[1]}{at}.") from None
            if "'tf.TensorListReserve' op" in str(error):
                at = _place_of("TensorListReserve", graph)
                raise NotImplementedError(f"It holds a loop{at}. Give a recurrent layer unroll=True.") from None
            raise


def _place_of(kind: str, graph: PortableGraph) -> str:
    """The converter tells only the kind. Where LiteRT has that for float32, one of another type is the culprit."""
    operations = [each for each in graph.function.get_concrete_function().graph.get_operations() if each.type == kind]
    operations.sort(key=lambda each: all(tensor.dtype == tf.float32 for tensor in each.inputs))
    return f" (at {operations[0].name})" if operations else ""


def _described(content: bytes, graph: PortableGraph) -> bytes:
    """With the names of the description on its tensors and in a signature, and the description in its metadata."""
    model = schema.ModelT.InitFromPackedBuf(content)
    main, signature = model.subgraphs[0], schema.SignatureDefT()
    for tensor in main.tensors:
        if b"tfq_layer_" in tensor.name and tensor.shape is not None and 0 in tensor.shape[:1]:
            raise NotImplementedError(
                f"The converter has made a constant without rows of it (at {tensor.name.decode()})."
            )

    def named(indices: np.ndarray, names: list[str]) -> list[object]:
        for index, name in zip(indices, names, strict=True):
            main.tensors[index].name = name
        return [schema.TensorMapT(name, int(index)) for index, name in zip(indices, names, strict=True)]

    signature.inputs = named(main.inputs, list(graph.description.inputs))
    signature.outputs, signature.signatureKey = named(main.outputs, graph.output_names), GREEDY
    model.signatureDefs = [signature]
    for key, text in ((METADATA_KEY, graph.description.to_text()), (CHECKSUM_KEY, BLANK_CHECKSUM)):
        model.metadata = [*(model.metadata or ()), schema.MetadataT(key, len(model.buffers))]
        model.buffers.append(schema.BufferT(np.frombuffer(text.encode(), np.uint8)))
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
