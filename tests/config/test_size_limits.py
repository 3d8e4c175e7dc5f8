from pathlib import Path

import pytest
from helpers import ROOT, cli, set_flags

from tfq import UsageError
from tfq.algorithms.registry import built_in
from tfq.config.fields import declarations
from tfq.config.limits import AtMost
from tfq.experiments.tuning.search_space import built_in_space, read_space
from tfq.runs.resolve import changed, read_stored, resolve

FROM_LOGS = ("bc", "iql", "cql", "bandit", "fqi")


def settings(algo, **changes):
    return resolve({"algo": algo, "env": "Other-v0", **({"data": "log"} if algo in FROM_LOGS else {}), **changes})


@pytest.mark.parametrize(
    ("algo", "changes", "message"),
    [
        ("dqn", {"net_arch": "[1e6,1e6]"}, "net_arch's widest layer is 1,000,000, and the limit is 16,384."),
        ("ppo", {"net_arch": "{pi: [8], vf: [1e6]}"}, "net_arch's widest layer is 1,000,000"),
        ("sac", {"net_arch": [8] * 1000}, "net_arch's number of layers is 1,000, and the limit is 128."),
        ("dqn", {"batch_size": "1e9"}, "batch_size is 1,000,000,000, and the limit is 5,000,000."),
        ("ppo", {"n_steps": "1e9"}, "n_steps is 1,000,000,000, and the limit is 1,000,000."),
        ("dqn", {"n_steps": "1e5"}, "n_steps is 100,000, and the limit is 10,000."),
        ("td3", {"gradient_steps": "1e7"}, "gradient_steps is 10,000,000"),
        ("dqn", {"n_envs": "1e5"}, "n_envs is 100,000, and the limit is 65,536."),
        ("a2c", {"frame_stack": "1e5"}, "frame_stack is 100,000"),
        ("a2c", {"wrappers": ["m:W"] * 101}, "The number of wrappers is 101"),
        ("a2c", {"n_envs": 4096, "actors": 4096}, "n_envs x actors, the number of environments, is 16,777,216"),
        ("a2c", {"n_envs": 4096, "vec_env": "subprocess"}, "vec_env=subprocess, is 4,096, and the limit is 1,024."),
        ("a2c", {"n_envs": 4096, "n_steps": "1e5"}, "n_steps x n_envs, the size of a rollout, is 409,600,000"),
        ("ppo", {"n_envs": 4096, "n_steps": 4096, "n_epochs": 100}, "n_steps x n_envs x n_epochs"),
        ("dqn", {"n_envs": 4096, "train_freq": "1e6"}, "train_freq x n_envs, the number of steps"),
        ("sac", {"n_envs": 4096, "train_freq": 1000}, "gradient_steps=-2, is 4,096,000"),
        ("sac", {"gradient_steps": "1e5", "batch_size": 65536}, "gradient_steps x batch_size"),
        ("sac", {"n_quantiles": 2000, "batch_size": 256}, "batch_size x n_quantiles x n_quantiles"),
        ("dqn", {"distributional": "categorical", "n_atoms": 1000, "batch_size": 4096}, "batch_size x n_atoms"),
    ],
)
def test_an_absurd_size_gets_one_line_and_leaves_out_free(algo, changes, message):
    result = cli("train", f"--algo={algo}", "--env=Other-v0", "--out=run", *set_flags(changes))
    (line,) = result.stderr.splitlines()
    assert message in line
    assert result.exit_code == 2
    assert not Path("run").exists()


MOST = {
    key: declared.limit.most
    for algo in ("dqn", "ppo")
    for key, declared in declarations(built_in()[algo].Settings).items()
    if isinstance(declared.limit, AtMost)
}


def test_no_limit_has_been_lost():
    assert len(MOST) == 19


@pytest.mark.parametrize(("key", "most"), MOST.items())
def test_each_limit_holds_exactly_and_is_in_the_manual(key, most):
    algo = next(algo for algo in ("ppo", "dqn") if key in built_in()[algo].Settings.model_fields)
    room = {"buffer_size": 10**9, "actors": int(key == "actor_rows")} if algo == "dqn" else {}
    assert getattr(settings(algo, **room, **{key: most}), key) == most
    with pytest.raises(UsageError, match=f"^{key} is {most + 1:,}, and the limit is {most:,}"):
        settings(algo, **room, **{key: most + 1})
    entries = (ROOT / "docs/reference/settings.md").read_text().split("\n### ")
    assert any(entry.startswith(f"`{key}`") and f"**Limit:** {most:,}\n" in entry for entry in entries)


@pytest.mark.parametrize("algo", built_in())
def test_large_real_settings_pass_and_can_be_tuned(algo):
    large = settings(algo, n_envs=8192, net_arch=[4096] * 8, frame_stack=256)
    assert ("pairs" if algo == "es" else "net_arch" if large.data else "n_steps") in built_in_space(large, ())
    key, size = ("pairs", 8192) if algo == "es" else ("batch_size", 65536)
    assert getattr(settings(algo, n_envs=1024 if algo in ("sac", "td3") else 16384, **{key: size}), key) == size


def test_a_stored_run_past_a_limit_opens_and_can_be_extended():
    Path("config.yaml").write_text("algo: ppo\nenv: Other-v0\nn_steps: 100_000\nn_envs: 100_000\n")
    assert changed(read_stored(Path("config.yaml")), {"steps": 5, "seed": 1}).n_envs == 100_000
    with pytest.raises(UsageError, match=r"config\.yaml, line 4: n_envs is 100,000"):
        resolve({}, "config.yaml")


def test_a_search_space_keeps_the_limits():
    Path("space.yaml").write_text("batch_size: {low: 32, high: 1e9}")
    with pytest.raises(UsageError, match="line 1: batch_size is 1,000,000,000"):
        read_space(Path("space.yaml"), settings("dqn"), ())
