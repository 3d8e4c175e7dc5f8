"""Writing and verifying an ONNX, LiteRT or C file."""

import logging
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tfq.exporting.portable_graph import PortableGraph, portable_graph
from tfq.exporting.probes import PROBES
from tfq.exporting.servable import marked_layer
from tfq.exporting.verify_portable import agreement
from tfq.exporting.verify_saved_model import verifying
from tfq.nn.encoders import users_encoder
from tfq.nn.policy import Policy
from tfq.nn.runtime.global_settings import default_settings
from tfq.policies.backends.portable import PortableModel, runtime_of
from tfq.policies.checksums import sealed
from tfq.policies.export_folder import FORMATS, LITERT, C
from tfq.policies.metadata import Description
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.observations import Observation
from tfq.utils.errors import RunError, UsageError
from tfq.utils.files import writing

log = logging.getLogger(__name__)


@default_settings()
def staged_file(
    policy: Policy,
    units: ValueUnits,
    description: Description,
    real: Observation,
    staged: Path,
    format: str,
    quantize: bool,
) -> tuple[PortableModel, PortableModel | None]:
    """The model in `staged`, and if that is quantized, the float one."""
    runtime_of(format, f"--format {format}")
    _require_fitting_format(policy, format)
    graph, path = portable_graph(policy, units, description, format), staged / FORMATS[format].file
    if description.can_sample and not graph.description.can_sample:
        log.warning(f"This export only plays greedily: sampling from {policy.kind.__name__} needs a SavedModel.")
    exact = _written(graph, policy, path, format)
    with verifying():
        agreement(exact, policy, units, real)
    if not quantize:
        return exact, None
    assert graph.description.file
    before = path.stat().st_size
    quantized = replace(graph.description, file=replace(graph.description.file, quantized=True))
    small = _written(graph._replace(description=quantized), policy, path, format)
    with verifying():
        share = agreement(small, policy, units, real)
    after = path.stat().st_size
    # Continuous actions always differ a little, so only the returns say whether that matters.
    same = "" if policy.spec.actions.box else f" Their actions are the same on {share:.1%} of {PROBES:,} observations."
    log.info(f"The quantized file takes {after / 1e3:,.1f} kB, and the float one {before / 1e3:,.1f} kB.{same}")
    if after >= before:
        log.warning("Quantizing has saved nothing. It leaves out each layer of under 1,024 weights.")
    return small, exact


def _require_fitting_format(policy: Policy, format: str) -> None:
    """Refuses by name what a converter would only know as an operation."""
    spec, box = policy.spec, policy.spec.actions.box
    if format == LITERT and box and box.served_dtype == "float64" and not spec.is_table:
        raise UsageError("LiteRT computes in float32, which cannot resolve these actions' bounds. Use --format onnx.")
    remedy = "Use --format onnx or --format litert."
    if format == C and (lists := spec.observations.lists):
        raise UsageError(f"--format c takes inputs of a fixed size, and {lists[0].label} is a list. {remedy}")
    if format == C and policy.network.has_convolutions:
        raise UsageError(f"--format c has no convolutions, which this policy's encoder needs. {remedy}")


def _written(graph: PortableGraph, policy: Policy, path: Path, format: str) -> PortableModel:
    converter = import_module(f"tfq.exporting.{format}")
    whole = "The policy with your encoder" if users_encoder(policy.network.model) else "The policy"
    try:
        content = sealed(converter.convert(graph))
        headers = {name: converter.header(graph) for name in FORMATS[format].headers}
        # An operation may exist in the format, and lack a kernel for its type in the runtime.
        runtime_of(format, "")(content, 1, *headers.values())
    # A converter may raise anything.
    except Exception as error:
        culprit = marked_layer(policy.network, str(error)) or whole
        cause = " ".join(re.sub(r" \(at \S+\)", "", str(error)).split())[:600]
        raise RunError(
            f"{culprit} cannot be converted to {FORMATS[format].title}, so nothing was published. {cause}"
        ) from error
    with writing(path):
        for name, each in ({path.name: content} | headers).items():
            path.with_name(name).write_bytes(each)
    return PortableModel(path, format)
