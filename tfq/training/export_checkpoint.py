"""From a checkpoint to a published export."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tfq.config.settings import Settings
from tfq.exporting.anonymising import recentred, widened_range
from tfq.policies.export_folder import SAVED_MODEL
from tfq.policies.input_distributions import distributions_of
from tfq.policies.limits_file import GivenLimits, read_limits
from tfq.policies.metadata import Description, Scores
from tfq.policies.secrets import withheld_phrase
from tfq.replay.reward_scale import ValueUnits
from tfq.runs.objects import FOR_THE_POLICY, require_objects
from tfq.runs.state import Checkpoint, Snapshot, units_of
from tfq.spaces.observations import Observation
from tfq.spaces.spec import EnvSpec
from tfq.training.lineage import stored_rows
from tfq.utils.errors import RunError

if TYPE_CHECKING:
    from tfq.nn.policy import Policy

_OF_THE_LOOP = ("ranges", "input_sample", "learned_from", "learned_rows")
NEEDED = ("spec", "last", "selection", "observations", *(f"loop/{key}" for key in _OF_THE_LOOP))


def policy_of(settings: Settings, state: Checkpoint, checkpoint: str | None) -> tuple["Policy", Snapshot]:
    """Returns the best or the last policy of a checkpoint's state, and the snapshot that it was loaded from."""
    require_objects(settings, "tfq.export", FOR_THE_POLICY)
    from tfq.algorithms.build import make_learner
    from tfq.runs.migrations.flat_weights import name_flat_weights

    wants_best = checkpoint == "best" if checkpoint else bool(settings.eval_freq)
    learner = make_learner(settings, EnvSpec.from_json(state["spec"]))
    name_flat_weights(state, learner)
    policy, snapshot = learner.policy, (wants_best and state["selection"]["best"]) or state["last"]
    policy.load(snapshot)
    return policy, snapshot


def require_exportable(settings: Settings, live: "Policy", observation: Observation) -> None:
    """Before the first step, exports a policy with the user's own encoder on trial. `observation` is one real one."""
    from tfq.algorithms.build import make_learner
    from tfq.exporting.cpu import on_cpu
    from tfq.exporting.publish import export

    snapshot = live.snapshot()
    with on_cpu():
        policy = make_learner(settings, live.spec).policy
        policy.load(snapshot)
    rows = {name: np.stack([value, value]) for name, value in observation.items()}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            export(policy, ValueUnits(), Description.of(settings, policy, {}), rows, Path(scratch))
        except RunError as error:
            raise RunError(f"A run with encoder={settings.encoder} would end without an export. {error}") from error


def export_state(
    settings: Settings,
    state: Checkpoint,
    base: Path,
    checkpoint: str | None = None,
    gate: Any = None,
    explore: float = 0.0,
    format: str = SAVED_MODEL,
    quantize: bool = False,
    limits: GivenLimits | None = None,
) -> Path:
    from tfq.exporting.cpu import on_cpu
    from tfq.exporting.publish import export

    # The checkpoint may be older than the run's move to another environment.
    settings = settings.model_copy(update={"env": state.get("env", settings.env)})
    with on_cpu():
        policy, snapshot = policy_of(settings, state, checkpoint)
    policy.normalizer.restore(recentred(policy.normalizer.state()))
    scores = Scores(run_steps=state["step"], policy_steps=snapshot["step"])
    if "mean_return" in snapshot:
        scores |= {"selection_mean_return": snapshot["mean_return"], "selection_episodes": snapshot["episodes"]}
        if "played_on" in snapshot:
            scores["selection_env"] = withheld_phrase(snapshot["played_on"])
    if budget := settings.enforced_budget:
        scores |= {"cost_limit": budget.limit, "cost_key": budget.key}
        if "mean_cost" in snapshot:
            scores["selection_mean_cost"] = snapshot["mean_cost"]
    scores |= cast(Scores, {f"held_out_{name}": value for name, value in snapshot.get("held_out", {}).items()})
    kept = state["loop"]
    learned_rows = stored_rows(kept)
    told = Description.of(settings, policy, scores)
    ranges = {name: widened_range(*ends) for name, ends in (kept["ranges"] or {}).items() if name in told.inputs}
    description = replace(
        told,
        can_sample=told.can_sample or bool(explore),
        explore=explore,
        ranges=ranges,
        distributions=distributions_of(told.spec.observations, kept.get("input_sample")),
        limits=None if limits is None else read_limits(limits, told.spec),
        learned_from=kept["learned_from"],
        has_learned_rows=learned_rows is not None,
    )
    return export(
        policy, units_of(snapshot), description, state["observations"], base, gate, format, quantize, learned_rows
    )
