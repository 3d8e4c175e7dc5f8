import json
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import requests
from gymnasium import spaces
from helpers import CHILD_ENV, ROOT, assert_same_run, cli, last_state, scalars_of, without_export
from served import serving
from tables import BEST, COLUMNS, HEADER, changed, orders, saved, with_cell
from toys import Masked, Spaces, box

import tfq
from tfq.losses.imitation import conservative_gap, imitation_loss
from tfq.losses.objectives import expectile_loss
from tfq.nn.distributions import ActionValues, Gaussian
from tfq.nn.runtime.backend import tf

QUICK = {"net_arch": [32], "steps": 600, "eval_freq": 200, "batch_size": 64, "learning_rate": 0.01, "xla": False}
TINY = QUICK | {"steps": 40, "eval_freq": 10}


def test_losses_have_known_values():
    assert expectile_loss(tf.constant([2.0, -2.0]), 0.9).numpy() == pytest.approx([3.6, 0.4])
    # The third value is a decoy that the mask forbids.
    values = ActionValues(tf.constant([[0.0, 2 * np.log(3), 99.0]], tf.float32), tf.constant([[1, 1, 0]]))
    assert conservative_gap(values, tf.constant([[0]], tf.int64), 2.0).numpy() == pytest.approx([2 * np.log(4)])
    mean, log_std = tf.Variable([[1.0]]), tf.Variable([[np.log(4)]], dtype=tf.float32)
    with tf.GradientTape() as tape:
        loss = imitation_loss(Gaussian(mean + 0, log_std + 0), tf.constant([[3.0]]))
    assert loss.numpy() == pytest.approx([4])
    assert np.ravel(tape.gradient(loss, [mean, log_std])) == pytest.approx([-4, 1 - 4 / 16])


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["iql", "cql"])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_later_reward_is_worth_waiting_for_and_an_untried_action_is_not(algo, unit):
    """From `start`, `grab` pays 1 and ends. `wait` leads to `late`, where `grab` pays 3, and `gamble` is unseen."""
    stories = [[("start", "grab", 1)], [("start", "gamble", 0)]] * 2
    stories += [[("start", "wait", 0), ("late", action, reward)] for action, reward in (("grab", 3), ("wait", -3))]
    rows = [
        (episode, state, action, reward * unit, step == len(story) - 1)
        for episode, story in enumerate(stories * 30)
        for step, (state, action, reward) in enumerate(story)
    ]
    columns = {"episode": "e", "observation": {"s": "category"}, "action": {"a": "category"}, "reward": "r"}
    data = pd.DataFrame(rows, columns=["e", "s", "a", "r", "end"])
    settings = QUICK | {"gamma": 0.9, "eval_freq": 0, "steps": 400}
    with tfq.start(algo, data=data, columns=columns | {"terminated": "end"}, **settings) as training:
        list(training)
        assert training.policy.act_batch({"s": ["start", "late"]}).tolist() == ["wait", "grab"]
        shown = training.policy.inspect({"s": "start"})
    # IQL's value of `late` is the 0.9-expectile of 3 and -3.
    value, expected = (shown["value"], 0.9 * 2.4) if algo == "iql" else (shown["q_values"][2], 0.9 * 3)
    assert value / unit == pytest.approx(expected, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "xla"), [("bc", False), ("iql", True), ("cql", True)])
def test_masks_and_nested_observations_and_choosing_by_play(algo, xla):
    highest = lambda _, action_mask: int(np.flatnonzero(action_mask)[-1])  # noqa: E731
    tfq.record(highest if algo == "bc" else "random", Masked("info"), out="log.csv", episodes=150, epsilon=0.3)
    run = tfq.train(
        algo, Masked("info"), data="log.csv", **QUICK | {"xla": xla, "gamma": 0.5, "steps": 300, "eval_freq": 100}
    )
    # The rule gains 4 over random play.
    assert tfq.evaluate(run).mean_return > tfq.evaluate(highest, Masked("info")).mean_return - 0.5
    assert run.best_return == pytest.approx(max(value for _, value in scalars_of(run.path)["eval/mean_reward"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actions", "pay", "best"),
    [
        (box(10, 50, (2,)), lambda action: -np.abs(action - [20, 45]).sum(), [20, 45]),
        (spaces.MultiDiscrete([3, 4], start=[1, 0]), lambda action: action[0] - action[1], [3, 0]),
    ],
)
def test_iql_improves_on_a_random_log_in_other_action_spaces(actions, pay, best):
    data = tfq.record("random", Spaces(None, actions, pay), out="log.parquet", episodes=500)
    with tfq.start("iql", data=data, gamma=0, **QUICK) as training:
        reports = [report.scalars for report in training if "eval/held_out_gain" in report.scalars]
        np.testing.assert_allclose(training.policy.act([0.0]), best, atol=0 if best == [3, 0] else 3)
    assert reports[-1]["eval/held_out_gain"] > 1


@pytest.mark.slow
def test_the_export_is_chosen_by_its_estimated_return_and_a_run_that_stalls_ends_early(pictures):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(300, 9)), columns=[*"abcdefgh", "r"]).assign(x=random.integers(2, size=300))
    columns = {"observation": dict.fromkeys("abcdefgh", "number"), "action": {"x": "category"}, "reward": "r"}
    settings = QUICK | {"steps": 1000, "eval_freq": 50, "held_out": 0.3, "patience": 3}
    run = tfq.train("cql", data=data, columns=columns | {"probability": 0.5}, **settings)
    steps, gains = zip(*scalars_of(run.path)["eval/held_out_gain"], strict=True)
    scores = json.loads((run.export_dir / "1/assets.extra/tfq.json").read_text())["scores"]
    assert (scores["policy_steps"], scores["held_out_gain"]) == (steps[np.argmax(gains)], pytest.approx(max(gains)))
    assert (scores["held_out_steps"], scores["held_out_contenders"]) == (90, len(steps))
    assert (run.stopped_by, run.steps) == ("patience", scores["policy_steps"] + 150)
    assert (run.best_return, (run.path / "curves.png").exists()) == (None, True)
    with pytest.raises(tfq.UsageError, match=r"came from Python.* as data="):
        tfq.resume(run.path, steps=1050)
    assert tfq.resume(run, steps=1050).steps > run.steps


@pytest.mark.parametrize("algo", ["bc", "iql", "cql", "dqn"])
def test_a_run_resumes_exactly_without_holding_its_data_and_notices_a_change(algo):
    tfq.record("random", "CartPole-v1", out="log.parquet", episodes=400)
    settings = TINY | {"data": "log.parquet", "net_arch": [8]}
    if algo == "dqn":
        settings |= {"env": "CartPole-v1", "learning_starts": 8, "train_freq": 4, "per_alpha": 0.5, "eval_episodes": 1}
    without_export(tfq.start(algo, out="whole", **settings))
    with tfq.start(algo, out="parts", **settings) as training:
        next(report for report in training if report.step >= 20)
    hashes = last_state("parts")["loop"]["learned_rows"].nbytes
    assert hashes < 12 * len(pd.read_parquet("log.parquet"))
    sample = last_state("parts")["loop"]["input_sample"]
    assert len(sample["keys"]) == 2000
    sampled = sample["keys"].nbytes + sample["values"].nbytes
    assert max(path.stat().st_size for path in Path("parts/checkpoints").iterdir()) - hashes - sampled < 60_000
    Path("log.parquet").rename("moved.parquet")
    tfq.record("random", "CartPole-v1", out="log.parquet", episodes=400, seed=1)
    result = cli("resume", "parts")
    assert (result.exit_code, "log.parquet has changed" in result.stderr) == (2, True)
    assert cli("resume", "parts", "--data", "moved.parquet").exit_code == 0
    assert_same_run("whole", "parts")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Its categories are of every type, and its mask forbids `month` to the poor."""
    rows = [row for row in orders(400) if row[2] > 300 or row[4] != "month"]
    data = pd.DataFrame(rows, columns=HEADER).assign(none=1, year=1, month=lambda table: table.Balance > 300)
    data = data.assign(**{"Is new": data.index % 2 == 0, "Zone": data.index % 3 * 10, "Fee": data.index % 2 + 0.99})
    observation = COLUMNS["observation"] | dict.fromkeys(["Is new", "Zone", "Fee"], "category")
    columns = COLUMNS | {"observation": observation, "mask": ["month", "none", "year"]}
    return tfq.train("iql", data=data, columns=columns, out=tmp_path_factory.mktemp("shop"), gamma=0.5, **QUICK)


def customer(**changes):
    return {"Balance": 1800.0, "Plan": "prö", "Is new": True, "Zone": 20, "Fee": 1.99} | changes


def assert_speaks_the_table(policy):
    assert [policy.act(customer(Plan=plan), action_mask=[1, 1, 1]) for plan in BEST] == list(BEST.values())
    assert policy.act(customer(Balance=400), action_mask=[1, 1, 1]) == "none"
    assert policy.act(customer(), action_mask=[1, 0, 0], stochastic=True) == "month"
    assert policy.act(customer(), action_mask=[0, 1, 0], epsilon=1) == "none"
    rows = pd.DataFrame([customer(Plan=plan) for plan in BEST])
    assert policy.act_batch(rows, action_mask=np.ones((3, 3))).tolist() == list(BEST.values())
    for key, value in (("Plan", "gold"), ("Zone", 1), ("Fee", 2.5), ("Is new", "yes")):
        with pytest.raises(tfq.UsageError, match=f"'{key}' holds {value!r}, which is none of its categories"):
            policy.act(customer(**{key: value}), action_mask=[1, 1, 1])
    with pytest.raises(tfq.UsageError, match="in row 1, 'Zone' holds 1,"):
        policy.act_batch(rows.assign(Zone=[0, 1, 0]), action_mask=np.ones((3, 3)))


def test_the_policy_speaks_the_tables_language(shop):
    with tfq.load(shop) as policy:
        assert_speaks_the_table(policy)
    inputs = {key.replace(" ", "_"): tf.constant([value]) for key, value in customer().items()}
    inputs |= {"Zone": tf.constant([20], tf.int64), "Fee": tf.constant([1.99], tf.float64)}
    inputs["action_mask"] = tf.ones((1, 3), tf.int64)
    loaded = tf.saved_model.load(str(shop.export_dir / "1"))
    for model in (lambda given: loaded.signatures["serving_default"](**given), shop.keras_model()):
        assert model(inputs)["action"].numpy().tolist() == [b"year"]
    assert json.loads((shop.export_dir / "1/assets.extra/tfq.json").read_text())["format"] == 4
    with pytest.raises(tfq.UsageError, match="learned from a log, so name an environment"):
        tfq.evaluate(shop)


def test_so_does_the_server(shop):
    with serving(shop.export_dir) as server:
        for address in (server.rest, server.grpc):
            with tfq.load(address) as policy:
                assert_speaks_the_table(policy)
        example = json.loads((shop.export_dir / "1/assets.extra/example_request.json").read_text())

        def ask(**changes):
            return requests.post(f"{server.rest}:predict", json={"instances": [example["instances"][0] | changes]})

        assert ask(Plan="prö", Balance=1800, action_mask=[1, 1, 1]).json() == {"predictions": ["year"]}
        for changes, cause in (
            ({"Plan": "göld"}, "Plan holds göld,"),
            ({"Zone": 7}, "Zone holds 7,"),
            ({"Plan": 1}, "string"),
        ):
            reply = ask(**changes)
            assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text


class Shop(gym.Env):
    """The world of `orders`, with indices for the sorted categories."""

    def __init__(self, plans=3):
        self.observation_space = spaces.Dict({"Balance": box(0, 2000), "plan": spaces.Discrete(plans)})
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = {"Balance": np.float32([self.np_random.choice([400, 1700])]), "plan": self.np_random.integers(3)}
        return self.now, {}

    def step(self, action):
        best = [1, 0, 2][self.now["plan"]] if self.now["Balance"] > 1000 else 1
        return self.now, float(action == best), True, False, {}


@pytest.mark.slow
def test_a_table_meets_an_environment(caplog):
    run = tfq.train("cql", Shop, data=saved(orders(300)), columns=COLUMNS, gamma=0, **QUICK)
    assert run.best_return == tfq.evaluate(run, episodes=30).mean_return == 1
    assert "The categories of 'Plan', 'basic', 'plus', 'prö', are taken to count from 0." in caplog.messages
    with tfq.load(run) as policy:
        assert policy.act({"Balance": 1700, "Plan": "plus"}) == "month"
    assert tfq.record(run, out="log.csv", episodes=9).returns == [1] * 9
    for env, cause in ((Shop(plans=4), "need a Discrete of that size"), ("CartPole-v1", "has no place")):
        with pytest.raises(tfq.UsageError, match=cause):
            tfq.evaluate(run, env)

    # Nearly all that it learns from is the log.
    mixed = QUICK | {"steps": 60, "eval_freq": 60, "learning_starts": 0, "train_freq": 1, "gradient_steps": 8}
    with tfq.start("dqn", Shop, data="orders.csv", columns=COLUMNS, data_share=0.99, gamma=0, **mixed) as training:
        assert list(training)[-1].scalars["eval/mean_reward"] == 1


def test_columns_fill_a_single_array_in_their_order_and_a_number_is_given_back():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.uniform(-1, 1, (900, 2)), columns=["z", "a"]).assign(r=0)
    data["price"] = 30 + 10 * data.z
    columns = {"observation": {"z": "number", "a": "number"}, "action": {"price": [10, 50]}, "reward": "r"}
    with tfq.start("bc", data=data, columns=columns, **QUICK) as training:
        list(training)
        price = training.policy.act({"a": -0.5, "z": 0.5})
        assert (type(price), price) == (float, pytest.approx(35, abs=0.5))
        table = pd.read_csv(
            tfq.record(training.policy, Spaces(box(-1, 1, (2,)), box(0, 60)), out="o.csv", episodes=3).path
        )
    np.testing.assert_allclose(table.dropna()["action[0]"], 30 + 10 * table.dropna()["observation[0]"], atol=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algo": "iql", "data": None}, "No data is set"),
        ({"algo": "dqn"}, "No env is set.* cql and bc learn from data"),
        ({"algo": "ppo", "env": "CartPole-v1"}, "data cannot be combined with an on-policy.* Train bc or iql"),
        ({"algo": "cql", "columns": COLUMNS | {"action": {"Margin": [-9, 19]}}}, "cql does not fit Box .* bc, iql"),
        ({"actors": 2}, "no use for actors"),
        ({"held_out": 0}, "Set eval_freq=0 too"),
        ({"transforms": [id]}, "cannot be combined with data"),
        ({"data": 5}, "data must be a path"),
        ({"data": "broken.csv"}, "row 3, column 'Balance'"),
        ({"env": "Pendulum-v1"}, "do not fit the environment"),
        ({"init": "toys:box"}, "can only start from a run of its own"),
    ],
)
def test_refusals_leave_the_folder_free(arguments, message):
    saved(with_cell(orders(), 3, Balance="x"), "broken.csv")
    with pytest.raises(tfq.UsageError, match=message):
        tfq.train(**{"algo": "iql", "data": saved(orders()), "columns": COLUMNS, "out": "run"} | arguments)
    assert not Path("run").exists()


def test_train_says_what_check_would_and_goes_on_from_an_earlier_run(caplog):
    settings = TINY | {"data": saved(changed(orders(), "Offer", lambda _: "none")), "columns": COLUMNS}
    without_export(tfq.start("iql", out="old", n_envs=3, **settings))
    assert "only one action" in caplog.text
    assert "n_envs has no effect" in caplog.text
    with tfq.start("iql", out="new", init="old", **settings | {"seed": 1}) as training:
        assert next(training).step == 0
    old, new = last_state("old")["selection"]["best"], last_state("new")["selection"]["best"]
    np.testing.assert_equal((new["weights"], new["critic"]), (old["weights"], old["critic"]))


@pytest.mark.slow
def test_seeds_and_tuning_need_no_environment(forked_workers):
    plan = {"trials": 2, "finalists": 1, "final_seeds": 1, "jobs": 1, "steps": 40, "eval_freq": 20, "xla": False}
    tuning = tfq.tune("cql", data=saved(orders(60)), columns=COLUMNS, out="study", **plan)
    (finalist,) = tuning.finalists
    description = f"study/finalists/trial_{finalist.trial}/seed_1/export/1/assets.extra/tfq.json"
    assert finalist.scores == [json.loads(Path(description).read_text())["scores"]["held_out_gain"]]
    assert str(tuning).startswith("Scored on held-out episodes")
    assert "Offer: category" in cli("config", "--config", tuning.config).stdout


@pytest.mark.slow
def test_the_guide_from_a_csv_to_a_served_policy_runs():
    page = (ROOT / "docs/guides/offline-rl.md").read_text()
    for script in ("make_mailing.py", "make_orders.py"):
        subprocess.run([sys.executable, ROOT / "docs/examples" / script], check=True, env=CHILD_ENV)
    for name, text in zip(("columns.yaml", "orders.yaml"), re.findall(r"(?s)```yaml\n(.*?)```", page), strict=True):
        Path(name).write_text(text)
    lines = re.findall(r"(?m)^tfq ((?:check|train|evaluate) .*(?:mailing|orders).*)", page)
    check, *others = (cli(*line.split()) for line in lines)
    assert check.stdout in page
    assert [each.exit_code for each in others] == [0, 0, 0]
    assert json.loads(Path("runs/mailing/run.json").read_text())["findings"] == []
    scope = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    assert (scope["sent"], scope["unknown"]) == ("voucher", "e-mail")
    assert tfq.load("runs/orders").act({"Balance": 80, "Plan": "pro"}) == "year"
