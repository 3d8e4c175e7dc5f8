"""Build under a hidden name, verify in a graph session, and only then publish under a number."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from tfq.config.settings import Settings
from tfq.core.errors import RunError, TfqError
from tfq.core.files import writing
from tfq.core.observations import STATE, Observation
from tfq.exporting.exploring import require_explorable
from tfq.exporting.saved_model import save_model
from tfq.exporting.servable import require_servable_layers
from tfq.exporting.verification import verify
from tfq.exporting.warmup import write_warmup
from tfq.nn.backend import tf
from tfq.nn.defaults import default_settings
from tfq.nn.encoders import users_encoder
from tfq.nn.policy import Policy
from tfq.serving.description import EXAMPLE_REQUEST, FILE, GREEDY, INSPECT, SAMPLE, WARMUP_REQUESTS, Description
from tfq.serving.session import SessionModel
from tfq.serving.translating import Model, coded
from tfq.serving.versions import publish


def require_exportable(settings: Settings, policy: Policy, observation: Observation) -> None:
    """Before the first step, exports a policy with the user's own encoder on trial. `observation` is one real one."""
    if users_encoder(policy.network.model) is None:
        return
    rows = {name: np.stack([value, value]) for name, value in observation.items()}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            export(policy, 1.0, Description.of(settings, policy, {}), rows, Path(scratch))
        except RunError as error:
            raise RunError(f"A run with encoder={settings.encoder} would end without an export. {error}") from error


def export(
    policy: Policy,
    reward_scale: float,
    description: Description,
    observations: Observation,
    base: Path,
    gate: Callable[[Model], None] | None = None,
) -> Path:
    """`observations` is a batch of real ones. `gate` may raise to keep a verified model from being published."""
    if description.explore:
        require_explorable(policy.spec.actions)
    with default_settings():
        require_servable_layers(policy.network)
    staged = base / f".staged-{uuid.uuid4().hex}"
    inputs = dict(observations)
    if policy.state_size:
        inputs[STATE] = policy.initial_state(len(next(iter(observations.values()))))
    try:
        with writing(base), default_settings():
            (staged / FILE).parent.mkdir(parents=True)
            try:
                save_model(policy, reward_scale, description, staged)
                _write_assets(staged, description, {name: rows[:1] for name, rows in inputs.items()})
            except tf.errors.OpError as error:
                raise OSError(error.message) from error
        with closing(SessionModel(staged)) as model:
            try:
                with default_settings():
                    verify(model, policy, reward_scale, description, inputs)
            except TfqError as error:
                raise RunError(f"The export failed its verification, so nothing was published: {error}") from error
            if gate:
                gate(coded(model))
        with writing(base):
            return publish(staged)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _write_assets(folder: Path, description: Description, example: Observation) -> None:
    (folder / FILE).write_text(description.to_text())
    typed = description.spoken(example)
    row = {name: rows.tolist()[0] for name, rows in typed.items()}
    (folder / EXAMPLE_REQUEST).write_text(
        json.dumps({"instances": [row if len(row) > 1 else next(iter(row.values()))]})
    )
    write_warmup(folder / WARMUP_REQUESTS, (GREEDY, INSPECT, *[SAMPLE] * description.can_sample), typed)
