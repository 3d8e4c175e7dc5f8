"""Translates the keys of RL Baselines3 Zoo into tfq's, in whichever file or flag they are used."""

import ast
import logging
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tfq.config.fields import Values
from tfq.config.layers import Layer, located
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)


_POLICIES: dict[str, Values] = {
    "MlpPolicy": {"encoder": "mlp"},
    "CnnPolicy": {"encoder": "nature"},
    "MultiInputPolicy": {},
    "MlpLstmPolicy": {"encoder": "mlp", "recurrent": "lstm"},
    "CnnLstmPolicy": {"encoder": "nature", "recurrent": "lstm"},
    "MultiInputLstmPolicy": {"recurrent": "lstm"},
}
_ACTIVATIONS = {
    "ReLU": "relu",
    "Tanh": "tanh",
    "ELU": "elu",
    "LeakyReLU": "leaky_relu_0.01",
    "SiLU": "silu",
    "GELU": "gelu",
}
_POLICY_KWARGS = {
    "net_arch": "net_arch",
    "log_std_init": "log_std_init",
    "ortho_init": "ortho_init",
    "lstm_hidden_size": "recurrent_size",
    "n_quantiles": "n_quantiles",
    "n_critics": "n_critics",
}
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
# The arguments that tfq has no setting for, with the values that it works with.
_ATARI_FIXED = {"noop_max": 30, "frame_skip": 4, "screen_size": 84, "action_repeat_probability": 0}
_NORMALIZE_FIXED = {"clip_obs": 10}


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


def translate(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tfq settings that one entry stands for. A key that is not the Zoo's own passes unchanged."""
    if key == "n_timesteps":
        yield "steps", value
    elif key == "policy":
        if not isinstance(value, str) or value not in _POLICIES:
            raise ValueError(f"must be one of {', '.join(_POLICIES)}")
        yield from _POLICIES[value].items()
    elif key == "policy_kwargs":
        yield from _policy_kwargs(_mapping(value))
    elif key == "normalize" and (
        isinstance(value, dict) or (isinstance(value, str) and value.startswith(("{", "dict")))
    ):
        yield from _normalize(_mapping(value))
    elif key == "env_wrapper":
        yield from _env_wrapper(value if isinstance(value, list) else [value])
    elif key == "train_freq" and isinstance(value, list) and value[1:] == ["step"]:
        yield key, value[0]
    elif key == "goal_selection_strategy":
        yield "her", value
    elif key == "replay_buffer_kwargs" and value is not None:
        for name, each in _mapping(value).items():
            yield from translate(name, each)
    elif key == "enable_critic_lstm":
        yield "recurrent_critic", value
    elif key == "shared_lstm":
        yield from [("recurrent_critic", False)] * bool(value)
    elif key == "target_entropy" and value == "auto":
        yield key, None
    else:
        yield key, value


def names_hindsight(buffer_class: Any) -> bool:
    return str(buffer_class).rpartition(".")[2] == "HerReplayBuffer"


def _policy_kwargs(arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if str(arguments.get("optimizer_class")).endswith("RMSpropTFLike"):
        options = arguments.get("optimizer_kwargs", {})
        if not isinstance(options, dict) or options.keys() - {"eps"}:
            raise ValueError("may give RMSpropTFLike only eps")
        yield "rms_prop_tf_like", True
        yield "rms_prop_eps", options.get("eps", 1e-8)
        arguments = {name: arguments[name] for name in arguments if name not in ("optimizer_class", "optimizer_kwargs")}
    for name, value in arguments.items():
        if name == "activation_fn":
            activation = _ACTIVATIONS.get(str(value).rpartition(".")[2])
            if activation is None:
                raise ValueError(f"has an activation_fn that is not one of {', '.join(_ACTIVATIONS)}")
            yield "activation", activation
        elif name == "net_arch" and isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            yield "net_arch", value[0]
        elif name in _POLICY_KWARGS:
            yield _POLICY_KWARGS[name], value
        elif name in GAPS or name in ("enable_critic_lstm", "shared_lstm"):
            yield from translate(name, value)
        else:
            raise ValueError(f"holds {name}, which tfq does not support")


def _normalize(arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if unknown := _unusual(arguments, _NORMALIZE_FIXED) - {"norm_obs", "norm_reward"}:
        raise ValueError(f"holds {', '.join(sorted(map(str, unknown)))}, which tfq does not support")
    yield "normalize", arguments.get("norm_obs", True)
    yield "normalize_reward", arguments.get("norm_reward", True)


def _env_wrapper(entries: list[Any]) -> Iterator[tuple[str, Any]]:
    others: list[Any] = []
    for entry in entries:
        name, arguments = next(iter(entry.items())) if isinstance(entry, dict) and entry else (entry, {})
        if name == _ATARI_WRAPPER:
            free = {"clip_reward", "terminal_on_life_loss"}
            if not isinstance(arguments, dict) or _unusual(arguments, _ATARI_FIXED) - free:
                raise ValueError("may change only clip_reward and terminal_on_life_loss of the AtariWrapper")
            if others:
                log.warning("tfq applies the AtariWrapper first, and then the wrappers that are listed before it.")
            yield "atari", True
            yield "clip_rewards", arguments.get("clip_reward", True)
            yield "terminal_on_life_loss", arguments.get("terminal_on_life_loss", True)
        else:
            others.append(entry)
    if others:
        yield "wrappers", others


def _unusual(arguments: dict[str, Any], fixed: dict[str, Any]) -> set[str]:
    return {name for name, value in arguments.items() if name not in fixed or value != fixed[name]}


def _mapping(value: Any) -> dict[str, Any]:
    """Reads the Python source that the Zoo would `eval`, without running any of it."""
    if isinstance(value, str):
        try:
            value = _literal(ast.parse(re.sub(r"\s+", " ", value).strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise ValueError("may hold only dict(...), lists, constants and names such as nn.ReLU") from None
    if not isinstance(value, dict):
        raise ValueError("must be a mapping, or text of the form dict(...)")
    return value


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if all(each.arg for each in keywords):
            return {each.arg: _literal(each.value) for each in keywords}
        case ast.Dict(keys=keys, values=values):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Name() | ast.Attribute(value=ast.Name() | ast.Attribute()):
            return ast.unparse(node)
    return ast.literal_eval(node)  # type: ignore[arg-type]
