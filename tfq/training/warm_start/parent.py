"""Starting from the weights of an earlier run, where its network is this run's."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from tfq.config.fields import Values, inactive_keys
from tfq.config.groups import LogSettings
from tfq.config.settings import Settings
from tfq.runs.checkpoints import load_checkpoint
from tfq.runs.folder import RunFolder
from tfq.runs.objects import FOR_THE_POLICY, objects_in, restored
from tfq.runs.resolve import stored_values
from tfq.runs.state import Checkpoint
from tfq.spaces.actions import ActionSpec
from tfq.spaces.observations import MASK, Leaf
from tfq.spaces.spec import EnvSpec
from tfq.spaces.table_columns import differ_in_categories, has_grown, widened
from tfq.training.export_checkpoint import NEEDED
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)

# The settings that decide what weights mean.
_OF_THE_NETWORK = [
    "net_arch",
    "activation",
    "layer_norm",
    "encoder",
    "image_layout",
    "frame_stack",
    "critic_inputs",
    "action_history",
    "action_rate_limit",
    "normalize",
    "normalize_reward",
    "normalize_pixels",
    "scale_actions",
    "action_scale",
    "recurrent",
    "recurrent_size",
    "recurrent_critic",
    "use_sde",
    "crossq",
    "dueling",
    "noisy",
    "distributional",
    "n_atoms",
    "n_quantiles",
    "v_min",
    "v_max",
    "n_critics",
]
# Not the replay buffer, which may be large, and holds a world that has changed.
_PARTS = (*NEEDED, "loop/learner", "loop/agent", "loop/reward_scale")


class OfNoUse(Exception):
    """The run would do better to start from nothing."""


def stored_run(source: str | None) -> Values:
    """Returns the settings of `source` if that is a run, and else none."""
    is_run = source and os.path.isfile(Path(source, "run.json"))
    return stored_values(RunFolder(Path(source or "")).config) if is_run else {}


def network_of(source: str | None) -> Values:
    """Returns the settings with which a run can take the weights of `source`, if that is a run that played."""
    if not (stored := stored_run(source)).get("env"):
        return {}
    return {key: stored[key] for key in ("algo", "center_rewards", *_OF_THE_NETWORK) if key in stored}


class Parent:
    """What `init` names. `obstacle` says why its weights cannot be taken. If there is none, `state` holds them.

    They were `trained_on` some spaces, and fit `spec` once they have grown to take what is new in a table.
    """

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        assert settings.init
        self.source = settings.init
        self.state: Checkpoint | None = None
        is_run = os.path.isfile(Path(self.source, "run.json"))
        self.obstacle = self._read(RunFolder(Path(self.source)), settings, spec) if is_run else "it is no run folder"
        if is_run and isinstance(settings, LogSettings):
            # Nothing is cloned for a log, so it does not matter whether that run has an export.
            self.require_weights(settings)

    def _read(self, folder: RunFolder, settings: Settings, spec: EnvSpec) -> str | None:
        folder.status()
        stored = stored_values(folder.config)
        if stored.get("action_rate_limit") is not None and settings.action_rate_limit is None:
            log.warning(f"{self.source} keeps an action_rate_limit, and this run has none. It is not inherited.")
        if (algo := stored.get("algo")) != settings.algo:
            return f"it was trained by {algo}"
        at_hand = {key: each for key, each in objects_in(settings).items() if key == FOR_THE_POLICY[0]}
        theirs = restored(folder.config, "tfq.train", {}, at_hand)
        inactive = inactive_keys(settings)
        for key in _OF_THE_NETWORK:
            if key not in inactive and getattr(theirs, key, None) != getattr(settings, key, None):
                return f"it has {key}={getattr(theirs, key)}"
        if not any(folder.checkpoints.glob("*.zip")):
            return "it has no checkpoint"
        state = load_checkpoint(folder, theirs, only=_PARTS)
        assert state
        self.spec = self.trained_on = EnvSpec.from_json(state["spec"]).as_long_as(spec)
        if obstacle := difference(self.spec, spec):
            return obstacle
        if getattr(theirs, "action_scale", 1) < 1 and differ_in_bounds(self.spec.actions, spec.actions):
            return "its action_scale is a share of other bounds"
        if self.spec.is_table and spec.is_table:
            actions = spec.actions if differ_in_categories(self.spec.actions, spec.actions) else self.spec.actions
            self.spec = replace(spec, observations=widened(self.spec.observations, spec.observations), actions=actions)
        if settings.env and theirs.env and theirs.wrappers != settings.wrappers:
            log.warning(
                f"{self.source} was trained with the wrappers {theirs.wrappers}, and this run has {settings.wrappers}. "
                "Wrappers are not inherited."
            )
        self.state, self.resets = state, _resets(theirs, settings)
        self.snapshot = (theirs.eval_freq and state["selection"]["best"]) or state["last"]
        return None

    def spec_for(self, spec: EnvSpec) -> EnvSpec:
        """Within the same bounds, the weights keep the mapping of actions that they were trained with."""
        is_same = self.state and self.spec.actions.has_space_of(spec.actions)
        return replace(spec, actions=self.spec.actions) if is_same else spec

    def require_weights(self, settings: Settings) -> None:
        if self.obstacle:
            raise UsageError(
                f"{settings.algo} can only start from a run of its own with the same network and spaces, and cannot "
                f"from {self.source}: {self.obstacle}. `tfq record` turns any policy into a log."
            )


def _resets(theirs: Settings, ours: Settings) -> set[str]:
    """Names the keys whose first value wins. One in an edited run's file is neither that run's nor the default."""
    fields, values = type(ours).model_fields, dict(ours)
    edited = {
        key
        for key in ours.first_values
        if values[key]
        not in (getattr(theirs, key), fields[key].get_default(call_default_factory=True, validated_data=values))
    }
    # A fixed temperature has left nothing learned behind.
    never_learned = {"ent_coef"} if isinstance(getattr(theirs, "ent_coef", None), int | float) else set()
    return ({*ours.init_resets, *edited, *never_learned} & set(ours.first_values)) - inactive_keys(ours).keys()


def difference(old: EnvSpec, new: EnvSpec) -> str | None:
    """What keeps the old weights from the new spaces. Another order of keys and other bounds of actions do not.

    Nor do a table's other categories, missing values or dates.
    """
    are_tables = old.is_table and new.is_table
    if are_tables:
        new = replace(new, observations=widened(old.observations, new.observations))
    theirs, ours = ({leaf.label: leaf for leaf in spec.observations.leaves} for spec in (old, new))
    for label in ours | theirs:
        if label not in theirs or label not in ours:
            return f"only {'this run' if label in ours else 'it'} observes {label}"
    for label, leaf in ours.items():
        if theirs[label] != leaf and not (are_tables and (leaf.name == MASK or has_grown(theirs[label], leaf))):
            return f"it observes {label} as {_form(theirs[label])}, and this run as {_form(leaf)}"
    if old.observations.members != new.observations.members or (
        list(old.observations.members) != list(new.observations.members)
    ):
        return "its lists have other limits, or they or their items' keys are in another order"
    if replace(old.observations, leaves=new.observations.leaves) != new.observations:
        return "it gets its mask of legal actions in another way"
    was, now = old.actions, new.actions
    if was.has_space_of(now) or differ_in_bounds(was, now) or differ_in_categories(was, now):
        return None
    return f"it acts in {was.summary} ({_dtype(old)}), and this run in {now.summary} ({_dtype(new)})"


def differ_in_bounds(old: ActionSpec, new: ActionSpec) -> bool:
    """And in nothing else. A component whose bounds are equal has no unit to convert."""
    if old.discrete or new.discrete or not (old.box and new.box):
        return False
    return (
        (old.shape, old.served_dtype, old.parts) == (new.shape, new.served_dtype, new.parts)
        and not old.has_space_of(new)
        and all((each.scaling.half_range > 0).all() for each in (old.box, new.box))
    )


def _dtype(spec: EnvSpec) -> str:
    return getattr(spec.actions, "dtype", "mixed")


def _form(leaf: Leaf) -> str:
    if leaf.categories:
        return f"categories of {leaf.categories.dtype}"
    if leaf.span:
        return "a date"
    values = f" with sizes {list(leaf.sizes)} from {list(leaf.starts)}" if leaf.sizes else ""
    brightest = f" up to {leaf.brightest}" if leaf.dtype == "uint8" else ""
    return f"{leaf.kind} of {leaf.dtype} and shape {list(leaf.shape)}{values:.200}{brightest}"
