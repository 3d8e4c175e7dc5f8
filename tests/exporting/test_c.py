"""The C export as a C program sees it. `test_kinds.py` compares its actions with the SavedModel's for every kind."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, small
from toys import Spaces

import tfq
from tfq.exporting import c
from tfq.exporting.c import functions
from tfq.exporting.c.syntax import literals
from tfq.nn.runtime.backend import keras, tf

STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wdouble-promotion", "-Werror", "-O1"]


def built(version, main, *options):
    Path("main.c").write_text(
        f'#include <math.h>\n#include <stdio.h>\n#include "policy.h"\nint main(void) {{{main}}}\n'
    )
    command = [*STRICT, *options, f"-I{version}", "main.c", version / "policy.c", "-o", "main", "-lm"]
    return subprocess.run(command, capture_output=True, text=True)


def printed_by(version, main):
    result = built(version, main)
    assert result.returncode == 0, result.stderr
    return subprocess.run(["./main"], capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture(scope="module")
def recurrent(trained_kind, tmp_path_factory):
    base = tmp_path_factory.mktemp("c")
    return Path(cli("export", trained_kind("lstm").path, "--to", base, "--format", "c").stdout.strip())


def test_a_program_gets_the_saved_models_episode_and_a_bad_input_changes_nothing(recurrent, trained_kind):
    main = """
        policy_state state;
        policy_inputs in = {.action_mask = {1, 0, 1, 1}, .shelf_class = 2, .shelf_on_hand = {0.5f, 0}};
        policy_outputs out;
        policy_reset(&state);
        for (int step = 0; step < 4; step++) {
            in.shelf_on_hand[1] = step == 2 ? NAN : 0.25f * (float)step;
            int is_valid = policy_act(&state, &in, &out);
            printf("%d %lld %.9f ", is_valid, out.action, (double)(out.logits[2] - out.logits[0]));
        }
    """
    found = np.array(printed_by(recurrent, main), float).reshape(4, 3)
    assert found[:, 0].tolist() == [1, 1, 0, 1]
    assert found[2, 1:].tolist() == found[1, 1:].tolist()
    with tfq.load(trained_kind("lstm").path) as saved:
        for step in (0, 1, 3):
            observation = {"action_mask": [1, 0, 1, 1], "shelf": {"class": 2, "on hand": [0.5, step / 4]}}
            chances = saved.inspect(observation)["probabilities"]
            assert found[step, 2] == pytest.approx(np.log(chances[2] / chances[0]), abs=2e-6)
            assert found[step, 1] == saved.act(observation)


def test_it_needs_only_maths_and_has_no_variables(recurrent):
    texts = "".join(file.read_text() for file in recurrent.glob("policy.*"))
    assert set(re.findall(r"#include (\S+)", texts)) == {"<math.h>", '"policy.h"'}
    assert "static const float pi_0_kernel[" in texts
    subprocess.run([*STRICT, "-fno-stack-protector", "-c", recurrent / "policy.c"], check=True)
    listed = subprocess.run(["nm", "policy.o"], capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[-2:] for line in listed.splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= {"expf", "tanhf", "memset", "memcpy"}
    assert {kind for kind, _ in symbols} <= set("UTtr")


def test_fast_maths_and_another_exports_header_are_refused(recurrent, trained_kind):
    assert "without -ffast-math" in built(recurrent, "", "-ffast-math").stderr
    mixed = Path(shutil.copytree(recurrent, "mixed"))
    shutil.copy(tfq.export(trained_kind("scalar"), "other", format="c") / "policy.h", mixed)
    assert "belongs to another export" in built(mixed, "").stderr
    with pytest.raises(tfq.RunError, match=r"the policy\.h beside it has been changed"):
        tfq.load(mixed / "policy.c")
    (mixed / "policy.h").unlink()
    with pytest.raises(tfq.RunError, match=r"Cannot read mixed/policy\.h"):
        tfq.load(mixed / "policy.c")


def test_evaluate_gives_the_saved_models_returns(recurrent, trained_kind):
    run = trained_kind("lstm")
    ours, theirs = (tfq.evaluate(each, "toys:Masked", episodes=3) for each in (recurrent / "policy.c", run.path))
    assert ours.returns == theirs.returns


def test_a_users_text_stays_text():
    texts, names = ["*/ int x; /*", "a b", "A-B", "??/", "名"], ["int", "2 */ #error", "NAN", "in\n", "tanhf"]
    random = np.random.default_rng(0)
    table = pd.DataFrame({name: random.normal(size=60) for name in names} | {"Plan": texts * 12, "Do": texts[:4] * 15})
    columns = {"observation": dict.fromkeys(names, "number") | {"Plan": "category"}, "action": {"Do": "category"}}
    run = tfq.train("bc", data=table, columns=columns, **small("bc", steps=4))
    version = tfq.export(run, "base", format="c")
    main = """
        policy_inputs in = {.plan = POLICY_PLAN_INT_X};
        policy_outputs out;
        if (policy_act(&in, &out))
            printf("%lld ", out.action);
        in.plan = 1LL << 40;
        printf("%d", policy_act(&in, &out));
    """
    index, is_valid = printed_by(version, main)
    row = dict.fromkeys(names, 0.0) | {"Plan": texts[0]}
    assert sorted(texts[:4])[int(index)] == tfq.load(version).act(row) == tfq.load(run.path).act(row)
    assert is_valid == "0"


def test_a_program_can_give_gaps_dates_and_new_values_and_gets_a_tables_fallback():
    random, rows = np.random.default_rng(0), 1200
    table = pd.DataFrame(
        {
            "Balance": np.where(random.random(rows) < 0.2, np.nan, random.normal(300, 50, rows)),
            "Signup": pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(1200, size=rows), "D"),
            "Plan": random.choice(np.array(["basic", "pro", None]), rows),
            "Shop": np.arange(rows) % 300 * 7,
            "Price": random.uniform(5, 50, rows),
            "Channel": random.choice(["mail", "phone"], rows),
        }
    )
    observed = {"Balance": "number", "Signup": "date", "Plan": "category", "Shop": "category"}
    columns = {"observation": observed, "unknown": ["Plan"], "action": {"Price": [5, 50], "Channel": "category"}}
    run = tfq.train("bc", data=table, columns=columns, **small("bc", steps=20))
    limits = {"inputs": {"Signup": [0, 30_000]}, "fallback": {"Price": 19.99, "Channel": "phone"}}
    version = tfq.export(run, "base", format="c", limits=limits)
    assert "embedd" in (version / "policy.c").read_text().partition("For tfq.load")[0]
    main = """
        policy_inputs in = {.balance = NAN, .signup = 19000, .plan = POLICY_PLAN_MISSING, .shop = 14};
        policy_outputs out;
        for (int step = 0; step < 3; step++) {
            if (policy_act(&in, &out))
                printf("%f %d ", (double)out.action_price, out.action_channel == POLICY_ACTION_CHANNEL_PHONE);
            in.plan = POLICY_PLAN_ANY_OTHER;
            in.signup = step ? -1.0f : 19000.0f;
        }
    """
    with tfq.load(run) as saved:
        wanted = [
            saved.act({"Balance": None, "Signup": "2022-01-08", "Plan": each, "Shop": 14}) for each in (None, "x")
        ]
    numbers = [[each["Price"], each["Channel"] == "phone"] for each in (*wanted, limits["fallback"])]
    np.testing.assert_allclose(np.array(printed_by(version, main), float), np.ravel(numbers), atol=1e-4)


def test_literals_read_back_as_the_same_numbers():
    floats = np.float32([1e-45, 0.1, -3.4028235e38, 16777216, np.inf])
    assert literals(floats[[1, 2, 4]]) == ["0.1f", "-3.4028235e+38f", "INFINITY"]
    assert [np.float32(each.rstrip("f")) for each in literals(floats)] == floats.tolist()
    assert literals(np.array([-(2**63), 7])) == ["(-9223372036854775807 - 1)", "7"]


def every_operation(x):
    """Each column is of the order of 1, so that a wrong one moves the values by more than the tolerance."""
    x = 3 * tf.concat([x, -x, x * x - 0.5], 1)
    whole, positive = tf.cast(4 * x, tf.int64), tf.abs(x) + 1
    unary = [tf.atan, tf.math.ceil, tf.cos, tf.math.erf, tf.floor, tf.round, tf.sin, tf.sign, tf.sigmoid, tf.nn.elu]
    unary += [tf.nn.selu, tf.nn.softplus, tf.nn.leaky_relu, tf.nn.silu, tf.nn.gelu]
    columns = [each(x) for each in unary] + [each(positive) for each in (tf.math.log1p, tf.math.rsqrt, tf.math.log)]
    columns += [x % 0.7, x // -0.7, positive**-1.5, tf.math.squared_difference(tf.where(x > 0, x, 1.0), x - 1) / 9]
    columns += [tf.cast(each, tf.float32) for each in (whole % -3, whole // 3, tf.reduce_any(x > 1, 1, keepdims=True))]
    square = tf.stack([x, tf.reverse(x, [1])], 1)
    columns += [tf.reduce_mean(tf.transpose(square, (0, 2, 1)), 2), tf.reduce_prod(tf.tanh(square), 1)]
    rows = tf.gather(np.float32([[1, 2], [-3, 0], [0, 5]]), whole % 3)
    return tf.concat([*columns, rows[:, :, 1], rows[:, 0]], 1)


class Maths(keras.layers.Layer):
    def __init__(self, function=every_operation, **named):
        super().__init__(**named)
        self.function = function

    def call(self, x):
        return self.function(x)


def test_each_operation_computes_what_tensorflows_does(monkeypatch):
    run = tfq.train("dqn", Spaces(), encoder=lambda: Maths(), **small("dqn"))
    observations = np.linspace(-0.99, 0.99, 41, dtype=np.float32)[:, None]
    ours, theirs = (tfq.load(each) for each in (tfq.export(run, "base", format="c"), run.path))
    for each in observations:
        np.testing.assert_allclose(ours.inspect(each)["q_values"], theirs.inspect(each)["q_values"], atol=1e-5)
    monkeypatch.setitem(functions.TEMPLATES, "Sin", "cosf({})")
    with pytest.raises(tfq.RunError, match="failed its verification"):
        tfq.export(run, "wrong", format="c")
    monkeypatch.delitem(functions.TEMPLATES, "Sin")
    with pytest.raises(tfq.RunError, match=r"layer 'encoder' \(Maths\) cannot be converted to C.* no C for Sin"):
        tfq.export(run, "wrong", format="c")
    assert not list(Path("wrong").iterdir())


@pytest.mark.parametrize(("limit", "message"), [("MOST_WEIGHTS", "weights"), ("MOST_ACTIVATION_BYTES", "of stack")])
def test_a_policy_that_is_too_large_is_refused(trained_kind, monkeypatch, limit, message):
    monkeypatch.setattr(c, limit, 50)
    with pytest.raises(tfq.RunError, match=f"{message}, and the limit is 50"):
        tfq.export(trained_kind("scalar"), "base", format="c")


def test_a_missing_or_failing_compiler_is_named(recurrent, trained_kind, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc -O3")
    with pytest.raises(tfq.UsageError, match="--format c needs a C compiler, and CC names no-such-cc"):
        tfq.export(trained_kind("scalar"), "base", format="c")
    monkeypatch.setenv("CC", "false")
    with pytest.raises(tfq.RunError, match="false built no library for this machine"):
        tfq.load(recurrent)


def test_a_file_that_is_no_export_is_not_compiled(monkeypatch):
    Path("main.c").write_text("int main(void) {}")
    Path("policy.h").touch()
    monkeypatch.setenv("CC", "false")
    with pytest.raises(tfq.RunError, match="is not a tfq export"):
        tfq.load("main.c")
