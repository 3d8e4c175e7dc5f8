"""Starting from the weights of an earlier run, where its network is this run's."""

import logging
import os
from pathlib import Path
from typing import Any

from tfq.algorithms.resolve import stored_values
from tfq.config.settings import Settings
from tfq.core.categories import NONE
from tfq.core.errors import UsageError
from tfq.core.spec import EnvSpec
from tfq.storage.checkpoints import load_checkpoint
from tfq.storage.folder import RunFolder
from tfq.storage.objects import FOR_THE_POLICY, objects_in, restored
from tfq.training.release import NEEDED

log = logging.getLogger(__name__)

# The settings that decide what weights mean.
_OF_THE_NETWORK = [
    "net_arch",
    "activation",
    "layer_norm",
    "encoder",
    "image_layout",
    "frame_stack",
    "normalize",
    "normalize_reward",
    "normalize_pixels",
    "scale_actions",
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


class Parent:
    """What `init` names. `obstacle` says why its weights cannot be taken. If there is none, `state` holds them."""

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        assert settings.init
        self.source, self.state = settings.init, dict[str, Any]()
        is_run = os.path.isfile(Path(self.source, "run.json"))
        self.obstacle = self._read(RunFolder(Path(self.source)), settings, spec) if is_run else "it is no run folder"

    def _read(self, folder: RunFolder, settings: Settings, spec: EnvSpec) -> str | None:
        folder.status()
        if (algo := stored_values(folder.config).get("algo")) != settings.algo:
            return f"it was trained by {algo}"
        at_hand = {key: each for key, each in objects_in(settings).items() if key == FOR_THE_POLICY[0]}
        theirs, idle = restored(folder.config, "tfq.train", {}, at_hand), dict(settings.idle())
        for key in _OF_THE_NETWORK:
            if key not in idle and getattr(theirs, key, None) != getattr(settings, key, None):
                return f"it has {key}={getattr(theirs, key)}"
        if not any(folder.checkpoints.glob("*.zip")):
            return "it has no checkpoint"
        state = load_checkpoint(folder, theirs, only=_PARTS)
        assert state
        if not (old := EnvSpec.from_json(state["spec"]).as_long_as(spec)).has_spaces_of(spec):
            return difference(old, spec)
        if settings.env and theirs.env and theirs.wrappers != settings.wrappers:
            log.warning(
                f"{self.source} was trained with the wrappers {theirs.wrappers}, and this run has {settings.wrappers}. "
                "Wrappers are not inherited."
            )
        self.state = state
        self.snapshot = (theirs.eval_freq and state["selection"]["best"]) or state["last"]
        return None

    def require_weights(self, settings: Settings) -> None:
        if self.obstacle:
            raise UsageError(
                f"{settings.algo} can only start from a run of its own with the same network and spaces, and cannot "
                f"from {self.source}: {self.obstacle}. `tfq record` turns any policy into a log."
            )


def difference(old: EnvSpec, new: EnvSpec) -> str:
    """A newer table often has a category more or less, which is hard to find by eye."""
    theirs, ours = (
        {leaf.label: leaf.categories for leaf in spec.observations.leaves}
        | {"the action": getattr(spec.actions, "categories", NONE)}
        for spec in (old, new)
    )
    for label, categories in ours.items():
        if categories and theirs.get(label):
            for first, second, owner in ((categories, theirs[label], "this"), (theirs[label], categories, "its")):
                if extra := sorted(set(first) - set(second)):
                    return f"only in {owner} table does {label} have the category {extra[0]!r:.80}"
    return "its observations or actions are others"
