"""The keys of Stable-Baselines3 and its Zoo that tfq has no setting for, and why."""

import logging
from collections.abc import Collection
from typing import Any, NamedTuple

from tfq.config.layering import Layer, located
from tfq.core.errors import UsageError

log = logging.getLogger(__name__)


class Gap(NamedTuple):
    cause: str
    already_so: tuple[Any, ...] = ()  # the values that ask for what tfq does anyway
    is_refused: bool = True  # or else the run goes on with a warning


def _each(keys: str, gap: Gap) -> dict[str, Gap]:
    return dict.fromkeys(keys.split(), gap)


GAPS = {
    "use_expln": Gap("gSDE's deviations are always the exponential of a weight", (False,), False),
    "full_std": Gap("gSDE always has a deviation for each feature and action", (True,), False),
    "clip_mean": Gap("gSDE's mean is not clipped", (0,), False),
    "squash_output": Gap("A2C and PPO clip their actions, and do not squash them", (False,)),
    "use_rms_prop": Gap("A2C always uses RMSprop", (True,)),
    "optimize_memory_usage": Gap("tfq stores each observation once", (True, False)),
    **_each(
        "replay_buffer_class replay_buffer_kwargs",
        Gap("tfq has one replay buffer, and her relabels its goals", (None,)),
    ),
    "model_class": Gap("it belongs in an entry of the Zoo's her.yml. Elsewhere, set algo and her"),
    "online_sampling": Gap("goals are always relabelled when a batch is drawn", (True,), False),
    "max_episode_length": Gap("hindsight takes episodes of any length", (None,), False),
    "copy_info_dict": Gap("compute_reward gets no info", (False,)),
    "handle_timeout_termination": Gap("a truncated episode is always bootstrapped", (True,)),
    **_each("rollout_buffer_class rollout_buffer_kwargs", Gap("tfq has one rollout buffer", (None,))),
    **_each("cg_damping cg_max_steps n_critic_updates sub_sampling_factor", Gap("tfq has no TRPO")),
    **_each("line_search_max_iter line_search_shrinking_factor", Gap("tfq has no TRPO")),
    **_each("n_delta n_top delta_std zero_policy alive_bonus_offset", Gap("tfq has no ARS")),
    **_each("optimizer_class optimizer_kwargs", Gap("each algorithm has its own optimizer, which is not PyTorch's")),
    **_each(
        "features_extractor_class features_extractor_kwargs",
        Gap("tfq cannot run a PyTorch module. Give a Keras layer as encoder=module:function"),
    ),
    "share_features_extractor": Gap("A2C and PPO always share their encoder, and SAC and TD3 never do"),
    "normalize_images": Gap("uint8 images are always scaled to 0..1", (True,)),
    "n_lstm_layers": Gap("the recurrent core has one layer", (1,)),
    "lstm_kwargs": Gap("the recurrent core takes only recurrent_size", (None,)),
    "action_noise": Gap("noise is set with noise_type and noise_std", (None,)),
    "vec_env_wrapper": Gap("tfq wraps single environments. See frame_stack, normalize and wrappers", (None,)),
    "callback": Gap("tfq runs no callbacks. In Python, loop over `tfq.start`", (None,)),
    "monitor_kwargs": Gap("numbers from `info` are logged with info_keys", (None,)),
    **_each("tensorboard_log verbose stats_window_size", Gap("every run writes the same logs into its own folder")),
}


# For the algorithms that do not have these settings.
_OF_OTHERS = {
    "use_sde": Gap("only a2c, ppo and sac have gSDE", (False,)),
    "sde_sample_freq": Gap("only a2c, ppo and sac have gSDE", (), False),
    "use_sde_at_warmup": Gap("only sac has gSDE and a warm-up", (), False),
}


def without_gaps(layer: Layer, own_keys: Collection[str]) -> Layer:
    """Raises if a key asks for something that tfq lacks and that the run cannot do without."""
    gaps = GAPS | {key: gap for key, gap in _OF_OTHERS.items() if key not in own_keys}
    unmet = {key: gaps[key] for key, given in layer.items() if key in gaps and given.value not in gaps[key].already_so}
    for key, gap in unmet.items():
        if gap.is_refused:
            raise UsageError(
                located(
                    layer[key].place,
                    f"{key} is not a setting that tfq supports{' here' * (key in _OF_OTHERS)}: {gap.cause}.",
                )
            )
    for key, gap in unmet.items():
        log.warning(f"{key} has no effect, because {gap.cause}.")
    return {key: given for key, given in layer.items() if key not in gaps}
