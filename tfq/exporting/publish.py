"""Build under a hidden name, verify in a graph session, and only then publish under a number."""

import json
import logging
import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from tfq.exporting.anonymising import invented_example
from tfq.exporting.cpu import on_cpu, without_cudnn
from tfq.exporting.portable import staged_file
from tfq.exporting.saved_model import save_model
from tfq.exporting.servable import require_servable_layers
from tfq.exporting.verify_limits import verify_limits, warn_of_tight_limits
from tfq.exporting.verify_saved_model import verify, verifying
from tfq.nn.policy import Policy
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.global_settings import default_settings
from tfq.nn.served_policy import as_served
from tfq.policies.backends.adapters import with_indices
from tfq.policies.backends.base import StoredModel
from tfq.policies.backends.protos import PredictionLog, predict_request
from tfq.policies.backends.saved_model import SessionModel
from tfq.policies.checksums import write_checksums
from tfq.policies.export_folder import SAVED_MODEL, format_of, publish, versions
from tfq.policies.metadata import (
    EXAMPLE_REQUEST,
    FILE,
    GREEDY,
    INSPECT,
    LEARNED_ROWS,
    SAMPLE,
    WARMUP_REQUESTS,
    Description,
)
from tfq.policies.policy import InferencePolicy
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.observations import STATE, Observation
from tfq.spaces.propensities import require_explorable
from tfq.utils.files import writing

log = logging.getLogger(__name__)


Gate = Callable[[InferencePolicy, InferencePolicy | None], None]
"""Takes the policy that is to be published, and for a quantized one that of the float model."""


def write_warmup(path: Path, signatures: Iterable[str], inputs: Mapping[str, np.ndarray]) -> None:
    with tf.io.TFRecordWriter(str(path)) as records:
        for signature in signatures:
            request = predict_request({"signature_name": signature}, inputs)
            records.write(PredictionLog(predict_log={"request": request}).SerializeToString())


def export(
    policy: Policy,
    units: ValueUnits,
    description: Description,
    observations: Observation,
    base: Path,
    gate: Gate | None = None,
    format: str = SAVED_MODEL,
    quantize: bool = False,
    learned_rows: bytes | None = None,
) -> Path:
    """`observations` is a batch of real ones, which serve only to verify. The policy's variables must be on the CPU.

    `gate` may raise to keep a verified model from being published.
    """
    policy = as_served(policy)
    if description.explore:
        description.require_free_actions("--explore")
        require_explorable(policy.spec.actions)
    with on_cpu(), without_cudnn(policy), default_settings():
        require_servable_layers(policy.network)
    staged = base / f".staged-{uuid.uuid4().hex}"
    inputs = {leaf.name: observations[leaf.name] for leaf in policy.spec.observations.leaves}
    if limits := description.limits:
        warn_of_tight_limits(limits, description, inputs)
        inputs = limits.clipped(inputs, policy.spec.observations)
    if policy.state_size:
        inputs[STATE] = policy.initial_state(len(next(iter(observations.values()))))
    try:
        with writing(base):
            (staged / FILE).parent.mkdir(parents=True)
            if learned_rows:
                (staged / LEARNED_ROWS).write_bytes(learned_rows)
        model: StoredModel
        with on_cpu(), without_cudnn(policy):
            if format == SAVED_MODEL:
                model, unquantized = _staged_saved_model(policy, units, description, inputs, staged), None
            else:
                model, unquantized = staged_file(policy, units, description, inputs, staged, format, quantize)
                with writing(base):
                    _write_assets(staged, model.description)
        with closing(model):
            # A server does not take a version whose warm-up fails.
            with verifying():
                model.run(GREEDY, invented_example(description))
                if limits:
                    verify_limits(with_indices(model), limits, inputs)
            if gate:
                loaded = partial(InferencePolicy, folder=staged)
                gate(loaded(with_indices(model)), loaded(with_indices(unquantized)) if unquantized else None)
        _warn_of_mixture(base, format)
        with writing(base):
            write_checksums(staged)
            return publish(staged)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _staged_saved_model(
    policy: Policy, units: ValueUnits, description: Description, inputs: Observation, staged: Path
) -> SessionModel:
    with writing(staged.parent), default_settings():
        try:
            save_model(policy, units, description, staged)
            _write_assets(staged, description)
            example = invented_example(description)
            write_warmup(staged / WARMUP_REQUESTS, (GREEDY, INSPECT, *[SAMPLE] * description.can_sample), example)
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
    with ExitStack() as on_failure:
        model = on_failure.enter_context(closing(SessionModel(staged, cpu_only=True)))
        with verifying(), default_settings():
            verify(model, policy, units, description, inputs)
        on_failure.pop_all()
    return model


def _warn_of_mixture(base: Path, format: str) -> None:
    if SAVED_MODEL in (formats := {format, *map(format_of, versions(base).values())} - {None}) and len(formats) > 1:
        log.warning(f"{base} now holds several formats. tfq serves them all, and TF Serving only a SavedModel.")


def _write_assets(folder: Path, description: Description) -> None:
    (folder / FILE).write_text(description.to_text())
    row = {name: rows.tolist()[0] for name, rows in invented_example(description).items()}
    (folder / EXAMPLE_REQUEST).write_text(
        json.dumps({"instances": [row if len(row) > 1 else next(iter(row.values()))]})
    )
