"""What an entry of RL Baselines3 Zoo leaves unsaid: its algorithm, and the defaults of Stable-Baselines3 2.9."""

import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from tfq.config.fields import Values
from tfq.config.groups import ActorCriticSettings
from tfq.config.layers import Layer, text_in
from tfq.config.read import translated
from tfq.config.settings import Settings
from tfq.config.types import Architecture
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)


class _Algorithm(NamedTuple):
    algo: str
    switches: Values  # what makes it out of `algo`
    defaults: Values
    mlp: Architecture  # net_arch, but for a CNN policy
    cnn: Architecture


_COMMON = {"n_envs": 1, "normalize": False, "gamma": 0.99, "overlap": False}
_REPLAY = _COMMON | {
    "activation": "relu",
    "max_grad_norm": None,
    "buffer_size": 1_000_000,
    "learning_starts": 100,
    "gradient_steps": 1,
    "n_steps": 1,
}
_DQN = _REPLAY | {
    "learning_rate": 1e-4,
    "max_grad_norm": 10.0,
    "batch_size": 32,
    "train_freq": 4,
    "tau": 1.0,
    "target_update_interval": 10_000,
    "double": False,
    "dueling": False,
    "loss": "huber",
    "exploration_initial_eps": 1.0,
    "exploration_final_eps": 0.05,
    "exploration_fraction": 0.1,
}
_QRDQN = _DQN | {
    "learning_rate": 5e-5,
    "max_grad_norm": None,
    "exploration_final_eps": 0.01,
    "exploration_fraction": 0.005,
    "n_quantiles": 200,
}
_CONTINUOUS = _REPLAY | {
    "batch_size": 256,
    "train_freq": 1,
    "tau": 0.005,
    "target_update_interval": 1,
    "noise_type": "none",
}
_SAC = _CONTINUOUS | {
    "learning_rate": 3e-4,
    "ent_coef": "auto",
    "top_quantiles_to_drop_per_net": 2,
    "spare_rare_features": False,
}
_CROSSQ = {key: value for key, value in _SAC.items() if key not in ("tau", "target_update_interval")}
_WIDE_CRITICS = {"pi": [256, 256], "qf": [1024, 1024]}
_TD3 = _CONTINUOUS | {"learning_rate": 1e-3, "policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5}
_DDPG_SWITCHES = {"n_critics": 1, "policy_delay": 1, "target_noise_clip": 0}
_ON_POLICY = _COMMON | {
    "activation": "tanh",
    "max_grad_norm": 0.5,
    "ent_coef": 0.0,
    "vf_coef": 0.5,
    "scale_actions": False,
    "log_std_init": 0.0,
    "ortho_init": True,
    "recurrent_size": 256,
}
_A2C = _ON_POLICY | {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1.0, "normalize_advantage": False}
_PPO = _ON_POLICY | {
    "learning_rate": 3e-4,
    "n_steps": 2048,
    "batch_size": 64,
    "n_epochs": 10,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "normalize_advantage": True,
}
_ALGORITHMS = {
    "dqn": _Algorithm("dqn", {}, _DQN, [64, 64], []),
    "qrdqn": _Algorithm("dqn", {"distributional": "quantile"}, _QRDQN, [64, 64], []),
    "a2c": _Algorithm("a2c", {}, _A2C, [64, 64], []),
    "ppo": _Algorithm("ppo", {}, _PPO, [64, 64], []),
    "ppo_lstm": _Algorithm(
        "ppo", {"recurrent": "lstm"}, _PPO | {"n_steps": 128, "batch_size": 128, "recurrent_critic": True}, [64, 64], []
    ),
    "sac": _Algorithm("sac", {}, _SAC, [256, 256], [256, 256]),
    "tqc": _Algorithm("sac", {"n_quantiles": 25}, _SAC, [256, 256], [256, 256]),
    "crossq": _Algorithm("sac", {"crossq": True}, _CROSSQ | {"learning_rate": 1e-3}, _WIDE_CRITICS, _WIDE_CRITICS),
    "td3": _Algorithm("td3", {}, _TD3, [400, 300], [256, 256]),
    "ddpg": _Algorithm("td3", _DDPG_SWITCHES, _TD3, [400, 300], [256, 256]),
}
_LACKING = {"ars": "ARS", "trpo": "TRPO"}


class Entry:
    def __init__(self, path: Path, written: Layer, overrides: Layer, built_in: Collection[str]) -> None:
        """Both layers have their keys as they were written."""
        algo, base = ((text_in(written | overrides, key) or "").lower() for key in ("algo", "model_class"))
        if base and algo not in ("", "her", base, _ALGORITHMS[base].algo if base in _ALGORITHMS else ""):
            raise UsageError(f"The model_class in {path} is {base}, not {algo}. Leave out --algo.")
        name, own = _named(base or algo, path, built_in), translated(written)
        self._path, self._relabels = path, bool(base) or "her" in _words_of(path)
        self._policy: str = (written | overrides)["policy"].value
        self._name = _variant(name, self._policy, own)
        self._algorithm = _ALGORITHMS[self._name]
        self.algo = self._algorithm.algo

    @property
    def defaults(self) -> Values:
        _, switches, defaults, mlp, cnn = self._algorithm
        hindsight = {"her": "future"} if self._relabels else {}
        return {**defaults, **switches, **hindsight, "net_arch": cnn if self._policy.startswith("Cnn") else mlp}

    def dependent_defaults(self, settings: Settings) -> Values:
        values = dict(settings)
        if self._name == "qrdqn" and values["distributional"] == "quantile":
            # There the loss is summed over quantiles, and here averaged. To Adam, that is only another epsilon.
            return {"adam_epsilon": 0.01 / values["batch_size"] / values["n_quantiles"]}
        if isinstance(settings, ActorCriticSettings) and settings.recurrent != "none":
            return {"sequence_length": settings.n_steps}
        return {}

    def announce(self, settings: Settings) -> None:
        switches = ", ".join(f"{key}={getattr(settings, key)}" for key in self._algorithm.switches)
        which = f"{self._name}, which is {self.algo} with {switches}" if switches else self._name
        log.info(f"{self._path} holds a Zoo entry, so it gets no preset, and Stable-Baselines3's defaults for {which}.")
        for difference in self._differences(settings):
            log.warning(f"Unlike in the Zoo, {difference}.")

    def _differences(self, settings: Settings) -> Iterator[str]:
        if settings.normalize_reward:
            measure = "their returns" if isinstance(settings, ActorCriticSettings) else "single rewards, not of returns"
            yield f"rewards are never scaled up or clipped: they are divided by the size of {measure}, if above 1"
        if isinstance(settings, ActorCriticSettings) and settings.recurrent != "none" and not settings.recurrent_critic:
            yield "the value shares the policy's LSTM, and its gradient reaches that"
        if self.algo == "sac" and getattr(settings, "use_sde", False):
            yield "gSDE's mean is not clipped"
        if settings.encoder == "nature":
            yield "the convolutions start from Keras's initial weights"
        if self._policy.startswith("MultiInput") and settings.encoder == "auto":
            yield "an image, if the observation holds one, goes through tfq's smaller convolutions"
        if settings.atari and "NoFrameskip" not in settings.env:
            yield "an action lasts 4 frames: the AtariWrapper's do not multiply with the game's own"
        if self._name == "qrdqn" and settings.max_grad_norm:
            yield "max_grad_norm limits the gradient of the mean over quantiles, not of the sum"


def _words_of(path: Path) -> set[str]:
    return {*re.findall(r"ppo_lstm|[a-z0-9]+", path.stem.lower().replace("qr_dqn", "qrdqn"))}


def _named(algo: str, path: Path, built_in: Collection[str]) -> str:
    """The Zoo's name for the algorithm. The Zoo keeps one file for each, so the file's name counts as well."""
    names = _words_of(path) & {*_ALGORITHMS, *_LACKING}
    in_name = names.pop() if len(names) == 1 else ""
    if in_name in _LACKING:
        raise UsageError(f"By its name, {path} holds settings for {_LACKING[in_name]}, which tfq does not have.")
    if not (algo or in_name):
        raise UsageError(f"No algo is set. Give --algo: for a Zoo entry, one of {', '.join(_ALGORITHMS)}.")
    if algo and algo not in _ALGORITHMS:
        if ":" in algo or algo in built_in:
            raise UsageError(f"{path} holds a Zoo entry, and the Zoo has no {algo}. Give a file of tfq's settings.")
        raise unknown_algo(algo, built_in)
    if algo and in_name and _ALGORITHMS[algo].algo != _ALGORITHMS[in_name].algo:
        raise UsageError(
            f"By its name, {path} holds settings for {in_name}, not for {algo}. "
            f"Use --algo {in_name}, or rename the file."
        )
    return in_name if in_name and algo in ("", _ALGORITHMS[in_name].algo) else algo


def _variant(name: str, policy: str, own: Layer) -> str:
    """A file of any name may give itself away by a key that only the variant takes."""
    if name == "ppo" and "Lstm" in policy:
        return "ppo_lstm"
    if own.keys() & {"n_quantiles", "top_quantiles_to_drop_per_net"}:
        return {"dqn": "qrdqn", "sac": "tqc"}.get(name, name)
    return name


def unknown_algo(name: str, built_in: Collection[str]) -> UsageError:
    if name in _ALGORITHMS:
        algo, switches, *_ = _ALGORITHMS[name]
        flags = " ".join(f"--set {key}={value}" for key, value in switches.items())
        return UsageError(f"Choose from {', '.join(built_in)}. In tfq, {name} is --algo {algo} {flags}")
    if name == "her":
        return UsageError("In tfq, hindsight replay is --algo dqn, sac or td3 with --set her=future")
    lacking = f"tfq does not have {_LACKING[name]}" if name in _LACKING else f"Unknown algo {name!r}"
    return UsageError(f"{lacking}. Choose from {', '.join(built_in)}, or give your own as module:Class.")
