"""From a checkpoint to a published SavedModel."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.core.spec import EnvSpec
from tfq.serving.description import Description

if TYPE_CHECKING:
    from tfq.nn.policy import Policy


def require_same_layout(state: dict[str, Any], policy: "Policy") -> None:
    """Networks of format 1 followed Keras's global setting, which decides the order in which an array is flattened."""
    from tfq.nn.backend import keras

    is_flattened = any(len(feature.shape) > 1 for feature in policy.features.by_input.values())
    if state.get("format") == 1 and is_flattened and keras.config.image_data_format() == "channels_first":
        raise UsageError(
            "This run has format 1, whose weights depend on Keras's image_data_format, and that is channels_first. If "
            "it was so in training too, go on with the tfq that made the run. Otherwise set it to channels_last."
        )


def export_state(
    settings: Settings, state: dict[str, Any], base: Path, checkpoint: str | None = None, gate: Any = None
) -> Path:
    from tfq.algorithms.registry import make_agent
    from tfq.exporting.publishing import export

    # The checkpoint may be older than the run's move to another environment.
    settings = settings.model_copy(update={"env": state.get("env", settings.env)})
    wants_best = checkpoint == "best" if checkpoint else bool(settings.eval_freq)
    snapshot = (wants_best and state["selection"]["best"]) or state["last"]
    policy = make_agent(settings, EnvSpec.from_json(state["spec"])).policy
    require_same_layout(state, policy)
    policy.load(snapshot)
    scores = {"run_steps": state["step"], "policy_steps": snapshot["step"]}
    if "mean_return" in snapshot:
        scores |= {"selection_mean_return": snapshot["mean_return"], "selection_episodes": snapshot["episodes"]}
        scores |= {"selection_env": snapshot["played_on"]} if "played_on" in snapshot else {}
    description = Description.of(settings, policy, scores)
    return export(policy, snapshot["reward_scale"], description, state["observations"], base, gate)
