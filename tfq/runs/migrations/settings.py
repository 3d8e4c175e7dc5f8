"""The formats of `config.yaml`.

The file holds every setting that its release had, so a changed default never reaches a stored run. A new key does,
unless a line here says what older runs had. Put that line into the step to the newest format for as long as that
format is unreleased, and into a new step after that.
"""

import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tfq.algorithms.a2c.settings import A2CSettings
from tfq.algorithms.dqn.settings import DQNSettings
from tfq.algorithms.iql.settings import IQLSettings
from tfq.algorithms.sac.settings import SACSettings
from tfq.config import groups
from tfq.config.fields import Values
from tfq.config.settings import Settings
from tfq.config.types import number
from tfq.runs.archive import read_archive
from tfq.utils.errors import RunError
from tfq.utils.references import is_users_code


class Origin(NamedTuple):
    """What a step may know besides the values: the algorithm's class of settings, and the run's checkpoints."""

    kind: type[Settings]
    checkpoints: Path | None


def _highest_return(values: Values) -> float:
    try:
        gamma = number(values.get("gamma"))
    except ValueError:
        # The settings will refuse it, and say why.
        gamma = 0.99
    return 10.0 if values.get("clip_rewards") else round(1 / max(1 - gamma, 1e-3), 3)


# Every key that a file of format 1 may lack, under the class that declares it, with the value that such a run had or
# a function of the file's values. Several releases wrote that format, each with more keys than the one before.
_MISSING_IN_1: Mapping[type[Settings], Values] = {
    Settings: {
        "action_change_cost": 0.0,
        "action_delay": 0,
        "action_history": 0,
        "action_rate_limit": None,
        "actors": 0,
        "against": None,
        "catch_up_steps": 0,
        "center_rewards": False,
        "fit_to_task": False,
        "forgetting": 0.0,
        "playoff_share": 0.0,
        "presets": True,
        "stages": None,
        "choose_from": None,
        "clone_steps": 10_000,
        "columns": None,
        "critic_inputs": [],
        "data": None,
        "device": "auto",
        "encoder_training": False,
        "eval_share": None,
        "ignore_outliers": False,
        "init": None,
        "init_resets": [],
        "left_to_algo": [],
        "max_items": None,
        "missing_reward": None,
        "normalize_pixels": False,
        "observation_noise": None,
        "outcomes": None,
        "precision": "float32",
        "randomize": {},
    },
    groups.OverlapSettings: {"overlap": False},
    groups.ReplaySettings: {"actor_rows": 32, "data_share": 0.5},
    groups.RecallSettings: {
        "burn_in": 8,
        "her": "none",
        "her_follows_step": False,
        "n_sampled_goal": 4,
        "recurrent": "none",
        "recurrent_size": 64,
        "sequence_length": 16,
    },
    groups.ContinuousSettings: {"n_critics": 2, "noise_beta": 1.0},
    groups.SmoothSettings: {"sde_sample_freq": -1, "use_sde": False},
    groups.BudgetSettings: {"charge_failures": False, "cost_key": "cost", "cost_limit": None},
    groups.ActorCriticSettings: {"action_scale": 1.0, "recurrent_critic": False, "scale_actions": True},
    A2CSettings: {"rms_prop_tf_like": False},
    DQNSettings: {
        "actor_epsilon": lambda values: 0.0 if values.get("noisy") else 0.4,
        "adam_epsilon": 1e-8,
        "weight_decay": 0.0,
        "distributional": "none",
        "n_atoms": 51,
        "n_quantiles": 32,
        "noisy": False,
        "noisy_std": 0.5,
        "v_max": _highest_return,
        "v_min": lambda values: -_highest_return(values),
    },
    SACSettings: {
        "crossq": False,
        "entropy_share": 0.3,
        "log_std_init": -3.0,
        "policy_delay": 1,
        "spare_rare_features": False,
        "use_sde_at_warmup": False,
    },
    groups.LogSettings: {"competing_runs": 1, "patience": 0},
    IQLSettings: {"relative_weights": False},
}


def _from_1(values: Values, origin: Origin) -> Values:
    return _with_missing(_MISSING_IN_1, {**values, **_left_to_algo(values, origin.checkpoints)}, origin.kind)


_STEPS: Mapping[int, Callable[[Values, Origin], Values]] = {1: _from_1}
FORMAT = max(_STEPS) + 1


def migrate(values: Values, format: int, kind: type[Settings], checkpoints: Path | None = None) -> Values:
    """Brings settings that tfq has written in `format` to the present one. They are not validated."""
    for version in range(format, FORMAT):
        values = _STEPS[version](values, Origin(kind, checkpoints))
    return values


def _with_missing(missing: Mapping[type[Settings], Values], values: Values, kind: type[Settings]) -> Values:
    had = {key: value for owner, keys in missing.items() if issubclass(kind, owner) for key, value in keys.items()}
    added = {key: value(values) if callable(value) else value for key, value in had.items() if key not in values}
    return {**values, **added}


def _left_to_algo(values: Values, checkpoints: Path | None) -> Values:
    """Release 690fe1b did not apply `cost_limit` and `overlap` if a user's algorithm declared them again.

    Such a learner was built without what those keys add, so it has to go on without. Only a checkpoint shows that: it
    lacks the part that the key would have left under `loop`.
    """
    traces = {}
    if values.get("cost_limit") is not None:
        traces["cost_limit"] = "multiplier"
    if values.get("overlap") and not values.get("actors"):
        traces["overlap"] = "acting"
    if not (traces and checkpoints and is_users_code(str(values.get("algo")))):
        return {}
    for path in sorted(checkpoints.glob("step_*.zip"), reverse=True):
        # Whoever loads a damaged checkpoint says so.
        with suppress(OSError, ValueError, KeyError, RunError, zipfile.BadZipFile):
            loop: Mapping[str, Any] = read_archive(path, [f"loop/{part}" for part in traces.values()]).get("loop", {})
            return {"left_to_algo": [key for key, part in traces.items() if part not in loop]}
    return {}
