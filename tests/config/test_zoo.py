"""Expected defaults are those in the signatures of Stable-Baselines3 and sb3-contrib 2.9."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import assert_same_run, make_loop, run_loop
from toys import Spaces

import tfq
from tfq import UsageError
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.numpy_forward import lower
from tfq.runs.resolve import resolve, to_yaml

ATARI = "env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper], frame_stack: 4"
PONG = "PongNoFrameskip-v4"


def entry(name, lines="", env="CartPole-v1", policy="MlpPolicy", **overrides):
    Path(f"{name}.yml").write_text(f"{env}: {{n_timesteps: !!float 1e6, policy: {policy}, {lines}}}")
    return resolve({"env": env, **overrides}, f"{name}.yml")


def assert_has(settings, **expected):
    assert {key: getattr(settings, key) for key in expected} == expected


REPLAY = {"buffer_size": 10**6, "learning_starts": 100, "gradient_steps": 1, "n_steps": 1, "activation": "relu"}
DQN = REPLAY | {"algo": "dqn", "batch_size": 32, "train_freq": 4, "target_update_interval": 10_000}
DQN |= {"double": False, "dueling": False, "layer_norm": False, "net_arch": [64, 64]}
SAC = REPLAY | {"algo": "sac", "batch_size": 256, "train_freq": 1, "tau": 0.005, "noise_type": "none"}
TD3 = SAC | {"algo": "td3", "learning_rate": 1e-3, "net_arch": [400, 300]}
SAC |= {"learning_rate": 3e-4, "net_arch": [256, 256]}
A2C = {"algo": "a2c", "activation": "tanh", "net_arch": [64, 64], "log_std_init": 0, "scale_actions": False}
PPO = A2C | {"algo": "ppo", "learning_rate": 3e-4, "n_epochs": 10, "clip_range": 0.2, "gae_lambda": 0.95}
QRDQN = {"distributional": "quantile", "n_quantiles": 200, "adam_epsilon": 0.01 / 32 / 200, "max_grad_norm": None}
DEFAULTS = {
    "dqn": DQN | {"learning_rate": 1e-4, "exploration_fraction": 0.1, "distributional": "none"},
    "qrdqn": DQN | QRDQN | {"learning_rate": 5e-5, "exploration_fraction": 0.005, "exploration_final_eps": 0.01},
    "sac": SAC | {"n_quantiles": 1},
    "tqc": SAC | {"n_quantiles": 25, "top_quantiles_to_drop_per_net": 2},
    "td3": TD3 | {"n_critics": 2, "policy_delay": 2, "target_noise_clip": 0.5},
    "ddpg": TD3 | {"n_critics": 1, "policy_delay": 1, "target_noise_clip": 0},
    "a2c": A2C | {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1},
    "ppo": PPO | {"n_steps": 2048, "batch_size": 64, "recurrent": "none"},
    "ppo_lstm": PPO | {"batch_size": 128, "recurrent": "lstm", "recurrent_size": 256, "sequence_length": 128},
}


@pytest.mark.parametrize(("name", "expected"), DEFAULTS.items())
def test_an_entry_gets_its_algorithms_defaults_and_no_preset(name, expected):
    env = "Pendulum-v1" if expected["algo"] in ("sac", "td3") else "CartPole-v1"
    settings = entry(name, env=env)
    assert_has(settings, **expected, steps=10**6, n_envs=1, gamma=0.99, normalize=False, normalize_reward=False)
    assert settings == entry(name, env=env, algo=expected["algo"]) == entry("mine", env=env, algo=name)
    assert settings == entry(f"My-{name.upper()} (1)", env=env, algo=expected["algo"])
    Path("config.yaml").write_text(to_yaml(settings))
    assert resolve({}, "config.yaml") == settings


@pytest.mark.parametrize(("name", "net_arch"), [("dqn", []), ("ppo", []), ("sac", [256, 256]), ("td3", [256, 256])])
def test_atari_and_the_cnn_policies(name, net_arch):
    settings = entry(name, ATARI, PONG, "CnnPolicy")
    assert_has(settings, net_arch=net_arch, encoder="nature", n_envs=1, normalize_pixels=False, clip_rewards=True)
    assert not entry(name, env=PONG).atari


def test_a_variant_is_known_by_its_keys_and_overrides_win():
    quantiles = entry("mine", "policy_kwargs: 'dict(n_quantiles=10)'", algo="dqn", batch_size=50)
    assert_has(quantiles, distributional="quantile", adam_epsilon=0.01 / 50 / 10)
    assert entry("mine", "top_quantiles_to_drop_per_net: 5", algo="sac").n_quantiles == 25
    assert_has(entry("mine", policy="MlpLstmPolicy", algo="ppo", n_steps=32), batch_size=128, sequence_length=32)
    assert_has(entry("dqn", normalize=True, double=True), normalize_reward=True, double=True)
    assert entry("ddpg", "train_freq: [1, episode]", train_freq=7).train_freq == 7


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("MountainCarContinuous-v0: {steps: 9}", False),
        ("default: {n_timesteps: 9}", False),
        ("MountainCarContinuous-v0: {steps: 9, policy: MultiInputPolicy}", False),
        ("n_timesteps: 9\npolicy: MultiInputPolicy", True),
    ],
)
def test_tfqs_own_files_keep_the_preset_whatever_their_name(text, warns, caplog):
    Path("trpo.yml").write_text(text)
    base = {"algo": "sac", "env": "MountainCarContinuous-v0"}
    assert resolve(base, "trpo.yml") == resolve(base | {"steps": 9})
    assert ("not keyed by environment" in caplog.text) == warns


@pytest.mark.parametrize(
    ("name", "lines", "algo", "message"),
    [
        ("trpo", "", "ppo", "settings for TRPO"),
        ("ars", "policy_kwargs: 'dict(with_bias=True)'", "ppo", "settings for ARS"),
        ("her", "model_class: tqc", "td3", "model_class in her.yml is tqc, not td3"),
        ("mine", "", "trpo", "tfq does not have TRPO"),
        ("tqc", "", "td3", "for tqc, not for td3. Use --algo tqc"),
        ("a2c", "", "ppo", "for a2c, not for ppo"),
        ("td3", "use_sde: True", "td3", "line 1: use_sde .* only a2c, ppo and sac"),
        ("tqc", "replay_buffer_class: Mine", "sac", "one replay buffer"),
        ("td3", "train_freq: [1, episode]", "td3", "train_freq counts steps"),
        ("ppo", "callback: [m.Callback]", "ppo", "runs no callbacks"),
        ("ppo", "policy_kwargs: 'dict(features_extractor_class=Mine)'", "ppo", "encoder=module:function"),
    ],
)
def test_what_tfq_lacks_is_refused_with_the_cause(name, lines, algo, message):
    with pytest.raises(UsageError, match=message):
        entry(name, lines, algo=algo)


def test_the_zoos_names_for_parts_become_their_settings():
    assert_has(
        entry("crossq"), algo="sac", crossq=True, policy_delay=3, net_arch={"pi": [256, 256], "qf": [1024, 1024]}
    )
    assert_has(
        entry("her", "model_class: tqc, goal_selection_strategy: final"), algo="sac", n_quantiles=25, her="final"
    )
    assert_has(entry("her", algo="td3"), her="future")
    assert_has(entry("sac", "replay_buffer_class: HerReplayBuffer"), her="future")
    kwargs = "replay_buffer_kwargs: 'dict(goal_selection_strategy=\"episode\", n_sampled_goal=2)'"
    assert_has(entry("dqn", f"replay_buffer_class: HerReplayBuffer, {kwargs}"), her="episode", n_sampled_goal=2)
    assert_has(entry("ppo", "use_sde: True, sde_sample_freq: 4"), use_sde=True, sde_sample_freq=4, log_std_init=0)
    assert_has(entry("ppo_lstm"), recurrent_critic=True)
    assert_has(
        entry("ppo_lstm", "policy_kwargs: 'dict(shared_lstm=True, enable_critic_lstm=False)'"), recurrent_critic=False
    )


def test_a_variant_without_a_zoo_entry_names_its_switch():
    with pytest.raises(UsageError, match="tqc is --algo sac --set n_quantiles=25"):
        resolve({"algo": "TQC", "env": "Pendulum-v1"})


@pytest.mark.parametrize(
    ("name", "lines", "options", "warning"),
    [
        ("sac", "use_sde: True, sde_sample_freq: 4", {"use_sde": False}, "sde_sample_freq has no effect"),
        ("ppo", "normalize: true", {}, "rewards are never scaled up"),
        ("td3", "use_sde: False, sde_sample_freq: 4", {}, "sde_sample_freq has no effect"),
        ("ppo_lstm", "policy_kwargs: 'dict(enable_critic_lstm=False)'", {}, "shares the policy's LSTM"),
        ("dqn", ATARI, {"env": "ALE/Pong-v5"}, "an action lasts 4 frames"),
        ("dqn", ATARI, {"env": PONG, "policy": "CnnPolicy"}, "Keras's initial weights"),
    ],
)
def test_a_difference_from_the_zoo_is_said(name, lines, options, warning, caplog):
    entry(name, lines, **options)
    (said,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warning in said


def test_without_scaling_the_gaussian_is_in_the_environments_units():
    actions = Box(np.float32([0, -0.4]), np.float32([10, 0.4]))
    loop = make_loop(
        "ppo", lambda: Spaces(Box(-1, 1, (3,)), actions), scale_actions=False, log_std_init=-2, net_arch=[]
    )
    policy, observation = loop.policy, {"observation": np.zeros((1, 3), np.float32)}
    for decision in (
        policy.decide(observation, None, np.ones(1, bool)),
        policy.step(observation),
    ):
        mean, log_std = np.array(decision.distribution.mean), np.array(decision.distribution.log_std)
        np.testing.assert_allclose(policy.to_env(mean), [[0, 0]], atol=1e-6)
        np.testing.assert_allclose(policy.to_env(mean + np.exp(log_std)), [[np.exp(-2)] * 2], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"policy_kwargs": "dict(activation_fn=nn.LeakyReLU)"}, -0.01),
        ({"activation": "leaky_relu"}, -0.2),
        ({"policy_kwargs": "dict(activation_fn=nn.GELU)"}, -0.158655),
    ],
)
def test_activations_at_minus_one(changes, expected):
    network = make_loop("dqn", "CartPole-v1", net_arch=[1], dueling=False, **changes).policy.network
    network.weights.assign(tf.ones_like(network.weights))
    inputs = {"feature_0": np.float32([[-2, 0, 0, 0]])}
    np.testing.assert_allclose(network(inputs)["q_values"], 1 + expected, atol=1e-6)
    if forward := lower(network, network.split(network.weights.numpy()), ["q_values"]):
        np.testing.assert_allclose(forward(inputs)["q_values"], 1 + expected, atol=1e-6)


def test_rmsprop_as_in_tensorflow():
    arguments = "dict(optimizer_class=RMSpropTFLike, optimizer_kwargs=dict(eps=0.97))"
    optimizer = make_loop("a2c", "CartPole-v1", policy_kwargs=arguments, max_grad_norm=None).learner.optimizer
    optimizer.weights.assign(tf.zeros_like(optimizer.weights))
    optimizer.step(tf.fill(optimizer.weights.shape, 2.0), tf.constant(1.0))
    np.testing.assert_allclose(optimizer.weights, -2 / (0.99 + 0.01 * 4 + 0.97) ** 0.5, rtol=1e-6)


def test_ddpg_has_one_critic_and_no_delay():
    twins = make_loop("td3", "Pendulum-v1").learner
    loop = make_loop("td3", "Pendulum-v1", n_critics=1, policy_delay=1)
    run_loop(loop, 32)
    assert 2 * loop.learner.critics.online.weights.shape[0] == twins.critics.online.weights.shape[0]
    assert loop.learner.optimizer.count == loop.learner.critics.optimizer.count > 0


@pytest.mark.slow
@pytest.mark.parametrize(("name", "lines"), [("ddpg", "learning_starts: 40"), ("ppo", "n_steps: 24, n_epochs: 1")])
def test_the_stored_settings_repeat_a_zoo_run(name, lines):
    entry(name, f"{lines}, policy_kwargs: 'dict(net_arch=[8], activation_fn=nn.LeakyReLU)'", "Pendulum-v1")
    tfq.train(env="Pendulum-v1", config=f"{name}.yml", out="first", steps=48, eval_freq=0, xla=False)
    tfq.train(config="first/config.yaml", out="again")
    assert_same_run("first", "again")
