"""Every kind of run resumes exactly, and its policy acts in ONNX, LiteRT and C as its SavedModel does.

Both are in one file, and so in one process, where XLA compiles each kind's update only once.
"""

import json
from contextlib import closing

import numpy as np
import pytest
from helpers import assert_same_run, last_state, small, without_export
from kinds import KINDS, arguments_of

import tfq
from tfq.algorithms.registry import built_in
from tfq.exporting.probes import probes
from tfq.policies.sources import open_model
from tfq.training.launch import reopen

FORMATS = ["onnx", "litert", "c"]
NOT_IN_C = dict.fromkeys(["pixels", "impala"], "no convolutions")
NOT_IN_C |= dict.fromkeys(["chosen", "chosen_masked", "padded", "lists", "discrete_sac"], "is a list")
RAINBOW = {"noisy": True, "distributional": "categorical", "per_alpha": 0.5, "n_steps": 3, "dueling": True}
SDE_WITH_COSTS = {"cost_limit": 4, "use_sde": True}
# These add nothing to an export, but each has state of its own that a checkpoint must hold.
WAYS_TO_TRAIN = {
    "hindsight": (
        "dqn",
        "problems:Bits",
        {"her": "episode", "n_envs": 2, "buffer_size": 50, "per_alpha": 0.5, "recurrent": "gru"},
    ),
    "hindsight_pink": ("td3", "problems:Reach", {"her": "future", "noise_type": "pink", "vec_env": "subprocess"}),
    # What `step` has shown of its rewards has to outlast the buffer.
    "hindsight_penalty": (
        "dqn",
        "problems:Corridor",
        {"her": "future", "buffer_size": 24, "eval_freq": 16, "env_kwargs": {"penalty": 0.1, "factor": 3}},
    ),
    "costs_sac": ("sac", "problems:Market", SDE_WITH_COSTS | {"sde_sample_freq": 5, "crossq": True}),
    "costs_ppo": ("ppo", "problems:Market", SDE_WITH_COSTS | {"recurrent": "gru", "recurrent_critic": True}),
    "plant": (
        "ppo",
        "reactor:Reactor",
        {"randomize": {"heat_transfer": [0.8, 1.2]}, "observation_noise": [0.002, 0.2, 0], "vec_env": "subprocess"}
        | {"action_delay": [0, 2], "action_rate_limit": 2, "cost_limit": 50, "cost_key": "travel"},
    ),
    "switching": ("dqn", "toys:Masked", {"action_history": 2, "action_change_cost": 0.1}),
    "team_dqn": (
        "dqn",
        "shapes:Relay",
        {"n_envs": 2, "frame_stack": 2, "per_alpha": 0.5, "initial_priority": "td_error"},
    ),
    "team_sac": ("sac", "shapes:Relay", {"env_kwargs": {"continuous": True}, "noise_type": "ornstein-uhlenbeck"}),
    "team_ppo": ("ppo", "shapes:Relay", {"recurrent": "lstm", "recurrent_size": 4, "info_keys": ["cost"]}),
    "mixed_subprocess": ("ppo", "shapes:Workshop", {"vec_env": "subprocess"}),
    "chosen_noisy": ("dqn", "shapes:Queue", {"choose_from": "jobs", "noisy": True, "distributional": "categorical"}),
    "chosen_gru": (
        "ppo",
        "shapes:Queue",
        {"choose_from": "jobs", "recurrent": "gru", "recurrent_size": 4, "xla": True},
    ),
    "rainbow": ("dqn", "toys:Masked", RAINBOW | {"xla": True}),
    "rainbow_quantile": (
        "dqn",
        "toys:Masked",
        RAINBOW | {"distributional": "quantile", "double": False, "dueling": False, "initial_priority": "td_error"},
    ),
    "late_priorities": ("dqn", "CartPole-v1", {"per_alpha": 0.6, "buffer_size": 60}),
    "late_priorities_gru": (
        "dqn",
        "CartPole-v1",
        {"per_alpha": 0.6, "buffer_size": 60, "recurrent": "gru", "recurrent_size": 4, "sequence_length": 4},
    ),
    "own_rollouts": ("pqn:PQN", "CartPole-v1", {"n_envs": 2, "n_steps": 8, "batch_size": 8, "n_epochs": 2}),
    "own_replay": ("own_algorithms:Soft", "Pendulum-v1", small("sac", per_alpha=0.5, xla=True, eval_freq=100)),
}
# One kind for each algorithm, and one with pixels. XLA takes up to ten seconds to compile each of the others.
FAST_KINDS = {"masked", "pixels", "chosen_masked", "lstm", "scalar", "whole", "text", "numbered", "priced"}
FAST_KINDS |= {"bandit", "fqi", "searched"}


def test_the_fast_kinds_cover_every_algorithm():
    assert {KINDS[kind][0] for kind in FAST_KINDS} == set(built_in())


@pytest.fixture(params=[kind if kind in FAST_KINDS else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS])
def kind(request):
    return request.param


@pytest.fixture
def run(kind, trained_kind):
    return trained_kind(kind)


def stop_and_resume(out, arguments):
    with tfq.start(out=out, **arguments) as training:
        stop = next(report for report in training if report.step > 0.4 * arguments["steps"])
    assert stop.step < arguments["steps"]
    log = {"data": arguments["data"]} if "data" in arguments else {}
    without_export(reopen(out, None, arguments.get("env"), given=log))


def test_it_resumes_exactly(kind, run, caplog):
    stop_and_resume("parts", arguments_of(kind))
    assert_same_run(run.path, "parts")
    assert "Replaying did not" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS_TO_TRAIN)
def test_every_way_to_train_resumes_exactly(way, caplog):
    algo, env, changes = WAYS_TO_TRAIN[way]
    arguments = small(algo, eval_freq=100) | changes | {"algo": algo, "env": env, "steps": 300, "eval_episodes": 2}
    without_export(tfq.start(out="whole", **arguments))
    stop_and_resume("parts", arguments)
    assert_same_run("whole", "parts")
    assert "Replaying did not" not in caplog.text


def rows_for(run, told):
    rows = next(probes(last_state(run.path)["observations"], told))
    count = len(next(iter(rows.values())))
    # Lists are served at other lengths than in training. The first place is always one that may be chosen.
    for name, items in told.spec.observations.along.items():
        rows[name] = np.concatenate([rows[name], rows[name][:, :3]], 1)
        rows |= {items.count: np.maximum(rows[items.count], 1)} if items.count else {}
        if name == "action_mask":
            rows[name][:, 0] = 1
    return told.served_inputs(
        rows | {"recurrent_state": np.random.default_rng(0).normal(size=(count, told.state_size))}
    )


def spoiled(rows, told):
    """Each input in turn, with one row that a SavedModel refuses."""
    strangers = {"float32": np.inf, "string": "gold", "int64": 2**40 + 1, "float64": 0.3}
    whole_numbers = [leaf.name for leaf in told.spec.observations.leaves if leaf.kind == "box"]
    for name, (shape, dtype) in told.inputs.items():
        if dtype in strangers and not (dtype == "int64" and name in whole_numbers):
            for value in [strangers[dtype], *[np.nan] * (dtype == "float32"), *[0] * (name == "action_mask")]:
                bad = rows[name].copy()
                bad[1] = value
                yield name, rows | {name: bad}
        if shape:
            yield name, rows | {name: rows[name][..., None]}


@pytest.mark.parametrize("format", FORMATS)
def test_it_acts_and_refuses_as_the_saved_model(kind, run, format, capfd):
    if format == "c" and kind in NOT_IN_C:
        with pytest.raises(tfq.UsageError, match=NOT_IN_C[kind]):
            tfq.export(run, "base", format=format)
        return
    version = tfq.export(run, "base", format=format)
    assert capfd.readouterr() == ("", "")
    with closing(open_model(run.export_dir / "1")) as saved, closing(open_model(version)) as model:
        told, rows = saved.description, rows_for(run, saved.description)
        assert model.signatures.keys() == saved.signatures.keys()
        for signature in set(saved.signatures) - {"describe"}:
            wanted, given = saved.run(signature, rows), model.run(signature, rows)
            assert given.keys() - {"choice"} == wanted.keys() - {"value", "choice"}
            for name in given.keys() & wanted.keys():
                assert (given[name].shape, given[name].dtype) == (wanted[name].shape, wanted[name].dtype)
                if given[name].dtype == object and signature != "sample":
                    assert given[name].tolist() == wanted[name].tolist()
                elif signature != "sample":
                    np.testing.assert_allclose(given[name], wanted[name], rtol=1e-4, atol=1e-4)
        described = [json.loads(each.run("describe", {"ignored": [0]})["description"][0]) for each in (saved, model)]
        assert described[0] == described[1]
        for name, bad in spoiled(rows, told):
            with pytest.raises(tfq.UsageError, match=name) as refusal:
                model.run("serving_default", bad)
            with pytest.raises(tfq.UsageError) as usual:
                saved.run("serving_default", bad)
            assert str(refusal.value) == str(usual.value) or "none of its categories" in str(refusal.value)
        if padded := with_padding_of_nan(rows, told):
            wanted, given = saved.run("inspect", rows), model.run("inspect", padded)
            for name in given.keys() & wanted.keys() - {"q_values"}:
                np.testing.assert_allclose(given[name], wanted[name], rtol=1e-4, atol=1e-4)
            np.testing.assert_equal(model.run("serving_default", padded), model.run("serving_default", rows))


def with_padding_of_nan(rows, told):
    spec, spoiled = told.spec.observations, {}
    for name, items in spec.along.items():
        if name in rows and rows[name].dtype == "float32":
            spoiled[name] = rows[name].copy()
            spoiled[name][~items.present(rows, np.arange(rows[name].shape[1]))] = np.nan
    return spoiled and rows | spoiled
