import codecs
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import settings_reference
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st

from tfq import UsageError
from tfq.algorithms.registry import built_in
from tfq.config import yaml as yaml_text
from tfq.config.fields import declarations, inactive_keys
from tfq.runs.resolve import resolve, to_yaml

BASE = {"algo": "dqn", "env": "CartPole-v1"}
CLEAN = "learning_rate: 1e-4\nsteps: 1_000\ndouble: off\nnet_arch: [32, 32]\n"


def from_file(content, **overrides):
    Path("s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(BASE | overrides, "s.yaml")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("learning_rate", "1e-4", 1e-4),
        ("learning_rate", "lin_3e-4", "lin_3e-4"),
        ("steps", "1e6", 10**6),
        ("steps", "1_000_000", 10**6),
        ("steps", "!!float 1e5", 10**5),
        ("double", "True", True),
        ("double", "off", False),
        ("dueling", "no", False),
        ("max_grad_norm", "None", None),
        (
            "env_kwargs",
            "{slippery: off, name: 'off', day: 2024-01-02}",
            {"slippery": False, "name": "off", "day": "2024-01-02"},
        ),
    ],
)
def test_the_obvious_values(key, text, value):
    flagged = resolve(BASE | dict([yaml_text.parse_assignment(f"{key}={text}", "--set")]))
    for settings in (flagged, from_file(f"{key}: {text}\n")):
        assert getattr(settings, key) == value
        assert type(getattr(settings, key)) is type(value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("steps: 1.5", "steps must be a whole number"),
        ("steps: true", "steps must be a finite number"),
        ("steps: 100.000", "could mean 100 or 100_000"),
        ("gamma: 1.5", "gamma must be less than or equal to 1"),
        ("gamma: 0,99", "gamma must be written without a comma"),
        ("gamma: .nan", "gamma must be a finite number"),
        ("gamma:", "gamma must be a finite number. It is empty"),
        ("learing_rate: 0.1", "Did you mean learning_rate"),
        ("seed: 2", "duplicate key seed, first set on line 1"),
        ("clip_range: 0.1", "clip_range is a setting of ppo, not of dqn"),
        ("double: maybe", "double must be a switch"),
        ("net_arch: 64, 64", r"such as \[64, 64\]"),
        ("net_arch: [64, 64", "not valid YAML"),
        ("env_kwargs: !!python/object/apply:os.getcwd []", "is not supported"),
        ("loss: \u201cmse\u201d", "typographic quotes"),
        ("format: 3", "format 3"),
    ],
)
def test_a_mistake_names_its_line_and_cause(line, message):
    with pytest.raises(UsageError, match=f"s.yaml, line 2: .*{message}"):
        from_file(f"seed: 1\n{line}\n")


def test_settings_are_refused_before_tensorflow_loads():
    program = (
        "import sys\nfrom tfq.cli.main import main\n"
        "for extra in (['--set', 'gamma=1.5'], ['--env', 'Nope-v0'], ['--algo', 'td3'], ['--help']):\n"
        "    print(main(['train', '--algo', 'dqn', '--env', 'CartPole-v1', *extra], standalone_mode=False))\n"
        "print('tensorflow' in sys.modules)"
    )
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.splitlines()
    assert lines[:3] + lines[-1:] == ["2", "2", "2", "False"]


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"# {'━' * 20}\n{CLEAN}".encode("utf-16-le"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r"),
        CLEAN + "\x1a",
        f"# 温度\n{CLEAN}".encode("shift_jis"),
        f"# größe\n{CLEAN}".encode("cp1252"),
        "---\n" + CLEAN.replace("\n", "\t# why\n") + "...\n",
        CLEAN.replace(": ", ":\xa0"),
        CLEAN.replace("[32, 32]", "[&width 32, *width]"),
        "common: &common\n  steps: 5\n  double: off\n<<: *common\n" + CLEAN.replace("double: off\n", ""),
    ],
)
def test_a_file_as_people_save_it(content):
    assert from_file(content) == from_file(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#" * 1_000_001, "over 1 MB"),
        ("env_kwargs: " + "[" * 100_000, "nest more than"),
        ("env_kwargs: &loop {a: *loop}", "nest more than"),
        (
            "env_kwargs:\n  a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "expands",
        ),
        ("", "holds no settings"),
        ("- 1", "key: value"),
    ],
    ids=["large", "deep", "loop", "bomb", "empty", "list"],
)
def test_an_absurd_file_is_refused_at_once(content, message):
    started = time.process_time()
    with pytest.raises(UsageError, match=message):
        from_file(content)
    assert time.process_time() - started < 3


def test_later_wins():
    assert resolve(BASE | {"env": "Other-v0"}).steps == 100_000
    assert resolve(BASE | {"env": "PongNoFrameskip-v4"}).steps == 340_000
    assert from_file("steps: 7").steps == 7
    assert from_file("steps: 7", steps=8).steps == 8
    Path("s.yaml").write_text("env_kwargs: {a: 1, b: 2}")
    result = cli("config", "--algo=dqn", "--env=CartPole-v1", "--config=s.yaml", "--env-kwarg", "b=x: #y", "-n", "1e3")
    assert "env_kwargs: {a: 1, b: 'x: #y'}" in result.stdout
    assert "\nsteps: 1000\n" in result.stdout


@given(
    st.text(st.characters(exclude_categories=["Cs"]), max_size=12)
    | st.sampled_from(["off", "None", "1e3", "a:\tb", "12.000"])
)
def test_stored_settings_come_back_unchanged(text):
    settings = resolve(BASE | {"env_kwargs": {"text": text, "by_number": {1: (2.0, 1e-7), 0.5: ["#   #"]}}})
    document = yaml_text.Document(to_yaml(settings), "stored")
    assert document.value(document.root)["env_kwargs"] == settings.env_kwargs
    assert settings.env_kwargs["by_number"][1] == (2.0, 1e-7)


def test_a_setting_without_effect_is_pointed_out(caplog):
    resolve(BASE | {"per_beta": 0.9})
    assert caplog.messages == ["per_beta has no effect, because per_alpha is 0."]


ZOO = """
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: 'CnnPolicy'
  n_timesteps: !!float 1e7
Pendulum-v1:
  policy: 'MlpPolicy'
  cg_damping: 0.1
HalfCheetah-v4: &mujoco
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  policy: 'MlpPolicy'
  n_timesteps: !!float 1e6
  learning_rate: lin_2e-5
  policy_kwargs: "dict(
                    log_std_init=-2,
                    ortho_init=False,
                    activation_fn=nn.ReLU,
                    net_arch=dict(pi=[256, 256], vf=[64])
                  )"
Hopper-v4:
  <<: *mujoco
  n_timesteps: 5e5
Acrobot-v1:
  # to do
Acrobot-v1:
Evil-v0:
  policy_kwargs: "dict(net_arch=open('ran', 'w'))"
"""


def test_zoo_entries_are_translated():
    hopper = from_file(ZOO, algo="ppo", env="Hopper-v4")
    assert (hopper.steps, hopper.learning_rate, hopper.normalize, hopper.normalize_reward) == (
        500_000,
        "lin_2e-5",
        True,
        False,
    )
    assert (hopper.activation, hopper.log_std_init, hopper.ortho_init, hopper.widths("vf")) == ("relu", -2, False, [64])
    pong = from_file(ZOO, algo="ppo", env="PongNoFrameskip-v4")
    assert (pong.atari, pong.clip_rewards, pong.terminal_on_life_loss, pong.encoder) == (True, True, True, "nature")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Pendulum-v1", "line 10: cg_damping is not a setting"),
        ("Evil-v0", "policy_kwargs may hold only"),
        ("Hopper-v5", "Did you mean Hopper-v4"),
    ],
)
def test_only_the_zoo_entry_in_use_is_judged(env, message):
    with pytest.raises(UsageError, match=message):
        from_file(ZOO, algo="ppo", env=env)
    assert not Path("ran").exists()


@pytest.mark.parametrize("algo", [name for name, each in built_in().items() if each.presets])
def test_every_preset_resolves_and_repeats(algo, caplog):
    presets = yaml_text.Document(built_in()[algo].presets.read_text(), "presets")
    entries = presets.value(presets.root)
    assert entries
    for env in entries:
        settings = resolve({"algo": algo, "env": "ALE/Pong-v5" if env == "atari" else env})
        Path("s.yaml").write_text(to_yaml(settings))
        assert resolve({}, "s.yaml") == settings
    assert not caplog.messages


def test_the_reference_is_current_and_lists_every_setting_and_no_other():
    page = settings_reference.PAGE.read_text()
    assert page == settings_reference.page(), "Run tools/settings_reference.py"
    assert set(re.findall(r"(?m)^### `(\w+)`$", page)) == {
        key for each in built_in().values() for key in each.Settings.model_fields
    }


@pytest.mark.parametrize("algo", built_in())
def test_every_setting_is_described_in_whole_sentences(algo):
    kind = built_in()[algo].Settings
    for key, declared in declarations(kind).items():
        assert re.fullmatch(r"[A-Z]\S* \S+ .*\.|tfq .*\.|gSDE .*\.", declared.description), key
        assert bool(declared.derivation) == bool(kind.model_fields[key].default_factory), key


@pytest.mark.parametrize(
    ("given", "key", "reason"),
    [
        ({"algo": "dqn"}, "noisy_std", "noisy is off"),
        ({"algo": "dqn", "noisy": True}, "noisy_std", None),
        ({"algo": "dqn"}, "burn_in", "recurrent is none"),
        ({"algo": "dqn", "distributional": "quantile"}, "loss", "distributional is not none"),
        ({"algo": "ppo"}, "cost_key", "cost_limit is not set"),
        ({"algo": "ppo", "cost_limit": 0}, "cost_key", None),
        ({"algo": "sac", "target_entropy": 0}, "entropy_share", "target_entropy is set"),
        ({"algo": "sac", "noise_type": "pink"}, "noise_std", "pink noise has the policy's own deviation"),
        ({"algo": "td3", "noise_type": "pink"}, "noise_std", None),
        ({"algo": "bc", "data": "log.csv"}, "n_envs", "the algorithm learns from a log"),
    ],
)
def test_a_condition_says_why_a_key_has_no_effect(given, key, reason):
    assert inactive_keys(resolve(BASE | given)).get(key) == reason


def test_white_space_inside_a_value_is_kept():
    text = 'env_kwargs:\n  row:\t"#  \t#\xa0"\t# why\n  maze: |\n    ###\n    # #  \n'
    assert from_file(text).env_kwargs == {"row": "#  \t#\xa0", "maze": "###\n# #  \n"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["ε→0 ±0.5 °C", "✓✓ 🚀", "━" * 10, "é"])
def test_a_value_is_never_taken_for_another_encoding(text, encoding):
    content = f"# {text}\nenv_kwargs: {{a: {text}, encoding: latin-1}}\n".encode(encoding)
    assert from_file(content).env_kwargs["a"] == text


@pytest.mark.parametrize("mapping", ["{city: Köln}", "{größe: 3}"])
def test_an_old_code_page_is_refused_in_values_and_their_keys(mapping):
    with pytest.raises(UsageError, match=r"line 2: .*Save the file as UTF-8"):
        from_file(f"seed: 1\nenv_kwargs: {mapping}\n".encode("cp1252"))


def test_templates_may_chain_and_feed_any_setting():
    text = "base: &base {a: 1}\nmore: &more {<<: *base, b: 2}\nenv_kwargs: {<<: *more}\n"
    assert from_file(text).env_kwargs == {"a": 1, "b": 2}


def test_a_dot_for_thousands_is_refused_in_counts_only():
    for flag in ("--steps=100.000", "--set=eval_freq=5.000"):
        assert "could mean" in cli("config", "--algo=dqn", "--env=CartPole-v1", flag).stderr
    assert "gamma: 1.0\n" in to_yaml(from_file("gamma: 1.000"))
