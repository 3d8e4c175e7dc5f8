import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import ALGOS, CONTINUOUS, TESTS, cli, last_state, small
from many_keys import ManyKeys
from protos import prediction_log_pb2
from tensorflow.core.protobuf import saved_model_pb2
from toys import Counter, Masked

import tfq
from tfq.algorithms.build import make_learner
from tfq.exporting import publish as publishing
from tfq.exporting import saved_model
from tfq.exporting.publish import write_warmup
from tfq.nn.runtime.backend import tf
from tfq.policies.backends.saved_model import SessionModel
from tfq.policies.checksums import write_checksums
from tfq.policies.export_folder import publish
from tfq.policies.policy import policy_behind
from tfq.runs.folder import RunFolder
from tfq.spaces.spec import EnvSpec


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def train(algo):
        env = "toys:Order" if algo in CONTINUOUS else "toys:Masked"
        extra = {"recurrent": "lstm", "recurrent_size": 4} if algo == "ppo" else {}
        return tfq.train(algo, env, out=tmp_path_factory.mktemp(algo), **small(algo, xla=False, **extra))

    # A global seed must not reach an export.
    tf.random.set_seed(1)
    trained = {algo: train(algo) for algo in ALGOS}
    tf.random.set_seed(None)
    return trained


def inputs_for(model, rows):
    (row,) = json.loads((model.folder / "assets.extra/example_request.json").read_text())["instances"]
    row = row if isinstance(row, dict) else dict.fromkeys(model.description.inputs, row)
    return {name: np.array([value] * rows) for name, value in row.items()}


@pytest.mark.parametrize(
    ("algo", "shown"),
    [
        ("dqn", {"q_values"}),
        ("a2c", {"probabilities", "value"}),
        ("ppo", {"probabilities", "value"}),
        ("sac", {"value"}),
        ("td3", {"value"}),
    ],
)
def test_signatures_and_assets(runs, algo, shown):
    model = SessionModel(runs[algo].export_dir / "1")
    state = {"recurrent_state"} if algo == "ppo" else set()
    expected = {"serving_default": {"action"} | state, "inspect": shown | state, "describe": {"description"}}
    if algo not in ("dqn", "td3"):
        expected["sample"] = {"action", "log_prob"} | state
    assert {name: set(each.outputs) for name, each in model.signatures.items()} == expected
    for name in expected:
        outputs = model.run(name, {"ignored": np.zeros(3)} if name == "describe" else inputs_for(model, 3))
        assert {len(rows) for rows in outputs.values()} == {3}
    assert model.run("serving_default", inputs_for(model, 1))["action"].dtype == (
        "float32" if algo in CONTINUOUS else "int64"
    )
    described = model.run("describe", {"ignored": np.zeros(1)})["description"][0]
    assert described == (model.folder / "assets.extra/tfq.json").read_bytes()
    records = tf.data.TFRecordDataset(str(model.folder / "assets.extra/tf_serving_warmup_requests"))
    requests = [prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
    assert {request.model_spec.signature_name for request in requests} == expected.keys() - {"describe"}
    sent = {name: tf.make_ndarray(tensor).tolist() for name, tensor in requests[0].inputs.items()}
    assert sent == {name: rows.tolist() for name, rows in inputs_for(model, 1).items()}


@pytest.mark.parametrize("algo", ALGOS)
def test_the_export_acts_as_the_live_policy_on_fresh_observations(runs, algo):
    settings, state = RunFolder(runs[algo].path).settings(), last_state(runs[algo].path)
    live = make_learner(settings, EnvSpec.from_json(state["spec"])).policy
    live.load(state["last"])
    model, memory = SessionModel(runs[algo].export_dir / "1"), live.initial_state(16)

    def both(observation, first, step):
        nonlocal memory
        decision = live.decide(observation, memory, first)
        served = model.run("serving_default", observation | {"recurrent_state": memory * ~first[:, None]})
        memory = memory if decision.state is None else decision.state
        return {"action": served["action"], "live": live.to_env(decision.distribution.greedy())}

    rollout = tfq.Collector(tfq.make_envs(settings.env, 16), both, seed=99).collect(12)
    assert len(np.unique(rollout.action)) > 1
    np.testing.assert_allclose(rollout.action, rollout.extras["live"], atol=1e-2)


@pytest.mark.parametrize("signature", ["serving_default", "sample", "inspect"])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("shelf.on_hand", [[0.5], [0.5]], r"shelf.on_hand must have shape \[rows, 2\].*\[2 1\]"),
        ("shelf.on_hand", [0.5, 0.5], "shelf.on_hand must have shape"),
        ("shelf.on_hand", [[[0.5, 0.5]]] * 2, "shelf.on_hand must have shape"),
        ("recurrent_state", [[0] * 8], "recurrent_state must have shape"),
        ("shelf.on_hand", [[0, 0], [np.nan, 0]], "shelf.on_hand holds NaN"),
        ("recurrent_state", [[np.inf] * 8] * 2, "recurrent_state holds NaN"),
        ("shelf.class", [1, 0], "shelf.class holds a value outside"),
        ("shelf.class", [1, 4], "shelf.class holds a value outside"),
        ("action_mask", [[1, 0, 0, 2]] * 2, "action_mask holds a value outside"),
        ("action_mask", [[1, 0, 0, 0], [0, 0, 0, 0]], "action_mask allows no action"),
    ],
)
def test_the_graph_itself_refuses_bad_input(recurrent_model, signature, name, value, message):
    with pytest.raises(tfq.UsageError, match=message):
        recurrent_model.run(signature, inputs_for(recurrent_model, 2) | {name: np.array(value)})


@pytest.fixture(scope="module")
def recurrent_model(runs):
    return SessionModel(runs["ppo"].export_dir / "1")


def test_rows_and_replicas_draw_different_numbers_and_the_density_is_in_the_environments_units(runs):
    one, other = (SessionModel(runs["sac"].export_dir / "1") for _ in range(2))
    drawn, again = (model.run("sample", inputs_for(model, 50_000)) for model in (one, other))
    assert len(set(drawn["action"][:20, 0]) | set(again["action"][:20, 0])) == 40
    inside = np.abs(drawn["action"][:, 0] - 250) < 100
    assert np.mean(inside / np.exp(drawn["log_prob"])) == pytest.approx(200, rel=0.05)


def test_it_loads_with_tensorflow_alone(runs):
    program = (
        "import sys; sys.modules['tfq'] = None; import tensorflow as tf\n"
        "act = tf.saved_model.load(sys.argv[1]).signatures['serving_default']\n"
        "inputs = {'shelf.on_hand': [[0., 1.]], 'shelf.class': tf.ones(1, 'int64')}\n"
        "inputs['action_mask'] = tf.constant([[0, 0, 1, 0]], 'int64')\n"
        "print(act(**inputs)['action'].numpy())"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, runs["dqn"].export_dir / "1"], capture_output=True, text=True
    )
    assert result.stdout == "[2]\n", result.stderr


@pytest.mark.parametrize("algo", ALGOS)
def test_warm_up_records_say_what_those_of_stored_exports_do(algo):
    """To the official protos. The bytes may differ, since a map has no order and a tensor has two encodings."""

    def read(path):
        logs = [
            prediction_log_pb2.PredictionLog.FromString(each.numpy()) for each in tf.data.TFRecordDataset(str(path))
        ]
        return [
            (
                request.model_spec.signature_name,
                {name: (each.dtype, tf.make_ndarray(each)) for name, each in request.inputs.items()},
            )
            for request in (log.predict_log.request for log in logs)
        ]

    stored = read(TESTS / "stored/format_1" / algo / "export/1/assets.extra/tf_serving_warmup_requests")
    write_warmup(
        Path("records"), [name for name, _ in stored], {name: rows for name, (_, rows) in stored[0][1].items()}
    )
    np.testing.assert_equal(read("records"), stored)
    assert [[rows.shape for _, (_, rows) in sorted(inputs.items())] for _, inputs in read("records")] == [
        [rows.shape for _, (_, rows) in sorted(inputs.items())] for _, inputs in stored
    ]


def test_the_graph_grows_no_faster_than_the_keys_of_a_dict():
    def edges(keys):
        run = tfq.train("dqn", ManyKeys, env_kwargs={"keys": keys}, **small("dqn", steps=8))
        graph = saved_model_pb2.SavedModel.FromString((run.export_dir / "1/saved_model.pb").read_bytes())
        functions = graph.meta_graphs[0].graph_def.library.function
        return sum(len(node.input) for function in functions for node in function.node_def)

    two, four, six = map(edges, (2, 4, 6))
    assert six - four == four - two


def test_a_loaded_policy_keeps_to_the_mask():
    run = tfq.train("a2c", "toys:Masked", env_kwargs={"place": "info"}, **small("a2c", xla=False))
    policy, observation = tfq.load(run.path), Masked("info").reset(seed=0)[0]
    for way in ({"stochastic": True}, {"epsilon": 1.0}):
        assert {policy.act(observation, action_mask=[1, 0, 1, 0], **way) for _ in range(60)} == {0, 2}
    assert policy.inspect(observation, action_mask=[0, 1, 0, 0])["probabilities"].tolist() == [0, 1, 0, 0]
    with pytest.raises(tfq.UsageError, match="action_mask="):
        policy.act(observation)
    with pytest.raises(tfq.UsageError, match="is missing"):
        policy.act({}, action_mask=[1, 1, 1, 1])


def test_an_export_that_differs_from_the_live_policy_gets_no_number(runs, monkeypatch):
    monkeypatch.setattr(
        publishing,
        "save_model",
        lambda policy, scale, *rest: saved_model.save_model(policy, scale._replace(offset=1), *rest),
    )
    result = cli("export", runs["dqn"].path, "--to", "base")
    assert (result.exit_code, os.listdir("base")) == (1, [])
    assert "q_values differs" in result.stderr


def test_the_users_encoder_exports():
    run = tfq.train("dqn", Counter, **small("dqn", encoder="toys:encoder"))
    assert tfq.evaluate(run.path, episodes=1).returns == [3]


def test_min_return():
    run = tfq.train("dqn", Counter, **small("dqn"))
    refused = cli("export", run.path, "--to=base", "--min-return=3.1", "--episodes=3")
    assert (refused.exit_code, os.listdir("base")) == (1, [])
    assert "Nothing was published" in refused.stderr
    assert cli("export", run.path, "--to=base", "--min-return=3", "--episodes=3").stdout == "base/1\n"


def test_exports_at_once_get_a_number_each():
    for name in ["7", "notes", *(f".staged-{index}" for index in range(16))]:
        Path("base", name, "variables").mkdir(parents=True)
    with ThreadPoolExecutor(16) as pool:
        published = pool.map(publish, list(Path("base").glob(".staged-*")))
    assert sorted(int(path.name) for path in published) == list(range(8, 24))


@pytest.mark.parametrize("change", [{"env": "planted:Env-v0"}, {"env": "CartPole-v1", "wrappers": ["planted:Wrapper"]}])
def test_a_models_metadata_never_causes_an_import(runs, change):
    Path("planted.py").write_text("open('imported', 'w')")
    shutil.copytree(runs["dqn"].export_dir, "base")
    description = Path("base/1/assets.extra/tfq.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    write_checksums(Path("base/1"))
    result = cli("evaluate", "base")
    assert (result.exit_code, Path("imported").exists()) == (2, False)
    assert "never causes an import" in result.stderr


def test_wrappers_and_arguments_follow_the_run():
    flags = ["--env=toys:Counter-v0", "--env-kwarg=length=2", "--set=wrappers=[{'toys:Shifted': {by: 4}}]"]
    assert cli("train", "--algo=dqn", "--steps=8", "--out=run", *flags).exit_code == 0
    assert tfq.evaluate("run", episodes=1).returns == [10]
    named = cli("evaluate", "run/export", "--env=toys:Counter-v0", "--wrapper=toys:Shifted", "--json", "--episodes=1")
    assert json.loads(named.stdout)["returns"] == [22]


def test_another_spelling_keeps_the_arguments_and_another_environment_says_that_it_does_not(caplog):
    run = tfq.train("dqn", "Counter-v0", env_kwargs={"length": 7, "in_place": (1, 2)}, steps=8)
    assert "will stay untrained" in caplog.text
    policy = tfq.load(run.export_dir)
    assert policy_behind(policy).description.env_kwargs["in_place"] == (1, 2)
    assert tfq.evaluate(policy, "toys:Counter-v0", episodes=1).returns == [7]
    assert tfq.evaluate(policy, "toys:Counter", episodes=1).returns == [3]
    assert "does not get that environment's in_place, length" in caplog.text
