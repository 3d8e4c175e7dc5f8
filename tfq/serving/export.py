"""Build under a hidden name, verify in a graph session, and only then publish under a number."""

import json
import shutil
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from tfq.backend import tf
from tfq.envs.actions import DiscreteActions
from tfq.envs.observations import STATE, Observation
from tfq.errors import RunError, TfqError
from tfq.files import writing
from tfq.policy import Policy
from tfq.serving.description import (
    DESCRIBE,
    DESCRIBE_INPUT,
    EXAMPLE_REQUEST,
    FILE,
    GREEDY,
    INSPECT,
    SAMPLE,
    WARMUP_REQUESTS,
    Description,
)
from tfq.serving.session import SessionModel
from tfq.serving.signatures import details, save_model
from tfq.serving.versions import publish

_TOLERANCE = 1e-3


def export(
    policy: Policy,
    reward_scale: float,
    description: Description,
    observations: Observation,
    base: Path,
    gate: Callable[[SessionModel], None] | None = None,
) -> Path:
    """`observations` is a batch of real ones. `gate` may raise to keep a verified model from being published."""
    staged = base / f".staged-{uuid.uuid4().hex}"
    inputs = dict(observations)
    if policy.state_size:
        inputs[STATE] = policy.initial_state(len(next(iter(observations.values()))))
    try:
        with writing(base):
            (staged / FILE).parent.mkdir(parents=True)
            try:
                save_model(policy, reward_scale, description, staged)
                _write_assets(staged, description, {name: rows[:1] for name, rows in inputs.items()})
            except tf.errors.OpError as error:
                raise OSError(error.message) from error
        with closing(SessionModel(staged)) as model:
            try:
                verify(model, policy, reward_scale, inputs)
            except TfqError as error:
                raise RunError(f"The export failed its verification, so nothing was published: {error}") from error
            if gate:
                gate(model)
        with writing(base):
            return publish(staged)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def verify(model: SessionModel, policy: Policy, reward_scale: float, inputs: Observation) -> None:
    if parts := model.unservable_parts():
        raise RunError(f"the graph holds {' and '.join(parts)}, which TF Serving cannot run.")
    model.run(DESCRIBE, {DESCRIBE_INPUT: np.zeros(1)})
    if policy.can_sample:
        model.run(SAMPLE, inputs)
    state = _compare(model, policy, reward_scale, inputs)
    if state is not None:
        # A state of zeros would hide a fault in the recurrent weights.
        _compare(model, policy, reward_scale, inputs | {STATE: state})


def _compare(model: SessionModel, policy: Policy, reward_scale: float, inputs: Observation) -> np.ndarray | None:
    served = model.run(INSPECT, inputs) | model.run(GREEDY, inputs)
    live = policy.decide(inputs, inputs.get(STATE), np.zeros(len(served["action"]), bool))
    choice, actions = live.distribution.greedy(), policy.spec.actions
    pairs = {name: (served[name], expected) for name, expected in details(live, reward_scale).items()}
    if live.state is not None:
        pairs[STATE] = served[STATE], live.state
    if isinstance(actions, DiscreteActions):
        # Rounding may break a tie either way, so the test is that the served action is as good.
        rate = live.distribution.preference
        pairs["action"] = rate(actions.to_choice(served["action"])), rate(choice)
    else:
        pairs["action"] = served["action"], policy.to_env(choice)
    for name, (got, expected) in pairs.items():
        allowed = _TOLERANCE * max(1.0, np.abs(expected).max()) + (expected.dtype.kind == "i")
        if got.shape != expected.shape or not np.abs(got - expected).max() <= allowed:
            raise RunError(f"its {name} differs from the live policy's.")
    return live.state


def _write_assets(folder: Path, description: Description, example: Observation) -> None:
    (folder / FILE).write_text(description.to_text())
    row = {name: rows[0].tolist() for name, rows in example.items()}
    (folder / EXAMPLE_REQUEST).write_text(
        json.dumps({"instances": [row if len(row) > 1 else next(iter(row.values()))]})
    )
    tensors = {
        name: tf.make_tensor_proto(example[name].astype(dtype)) for name, (_, dtype) in description.inputs.items()
    }
    inputs = b"".join(
        _field(2, _field(1, name.encode()) + _field(2, tensor.SerializeToString())) for name, tensor in tensors.items()
    )
    with tf.io.TFRecordWriter(str(folder / WARMUP_REQUESTS)) as records:
        for signature in (GREEDY, INSPECT, *[SAMPLE] * description.can_sample):
            # PredictionLog.predict_log.request, by field number, since its protos come only with the serve extra.
            records.write(_field(6, _field(1, _field(1, _field(3, signature.encode())) + inputs)))


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field."""
    length, header = len(payload), [number << 3 | 2]
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + payload
