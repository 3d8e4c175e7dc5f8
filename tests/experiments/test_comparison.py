"""`tfq compare`, its statistics, and `tfq plot`."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import TESTS, cli, small
from scipy import stats

import tfq
from tfq.envs.factory import EnvRecipe
from tfq.experiments.compare.scoring import _pair, require_one_task
from tfq.experiments.compare.statistics import chance_to_beat, interval, iqm, mean, p_value
from tfq.experiments.plot import histories_in, on_one_grid

SAMPLES = [np.random.default_rng(count).normal(100, 30, count).round(-1) for count in (5, 7, 12)]


@pytest.mark.parametrize("scores", SAMPLES)
def test_the_statistics_agree_with_scipy(scores):
    other = np.float64([60, 90, 70, 100, 80, 40])
    assert iqm(scores) == pytest.approx(stats.trim_mean(scores, 0.25))
    test = stats.mannwhitneyu(scores, other, method=stats.PermutationMethod(20_000, rng=0))
    assert chance_to_beat(scores, other) == pytest.approx(test.statistic / len(scores) / len(other))
    assert p_value(scores, other) == pytest.approx(test.pvalue, abs=0.015)
    for ours, theirs in ((iqm, lambda x, axis: stats.trim_mean(x, 0.25, axis)), (mean, np.mean)):
        expected = stats.bootstrap((scores,), theirs, method="percentile", rng=1).confidence_interval
        np.testing.assert_allclose(interval(ours, scores), expected, atol=0.12 * scores.std())


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ([9, 8, 7, 6], [1, 2, 3, 4, 5], "too few seeds to tell"),
        ([9, 8, 7, 6, 6], [1, 2, 3, 4, 5], "better"),
        ([1, 2, 3, 4, 5], [9, 8, 7, 6, 6], "worse"),
        ([1, 3, 5, 7, 9], [2, 4, 6, 8, 10], "no clear difference"),
        ([500] * 5, [500] * 5, "no clear difference"),
    ],
)
def test_verdicts(ours, theirs, verdict):
    assert _pair("a", np.array(ours), "b", np.array(theirs)).verdict == verdict


def test_compare_scores_exports_on_the_episodes_of_evaluate():
    for seed in (0, 1):
        tfq.train("a2c", "toys:Masked", out=f"two/seed_{seed}", seed=seed, **small("a2c", xla=False))
    scores = [tfq.evaluate(f"two/seed_{seed}", episodes=9, seed=4).mean_return for seed in (0, 1)]
    flags = ["two", "two/seed_1", "--episodes=9", "--seed=4"]
    result = cli("compare", *flags, "--json", "--baseline=toys:highest_legal")
    printed = json.loads(result.stdout)
    both, one = printed["groups"]
    assert (both["name"], both["seeds"], both["iqm"], both["ci95"]) == ("two", 2, np.mean(scores), sorted(scores))
    assert (one["mean"], one["ci95"]) == (scores[1], None)
    assert printed["baseline"]["mean"] >= max(scores)
    assert "Too few seeds" in result.stderr

    table = cli("compare", *flags, "--baseline=random").stdout
    assert all(words in table for words in ("baseline random", "too few seeds to tell", f"{scores[1]:.3g}"))
    shutil.copytree(TESTS / "stored/format_1/sac", "other")
    assert "mean different things" in cli("compare", "two", "other").stderr
    assert "does not exist" in cli("compare", "two", "nothing").stderr


def monitor(path, rows, start=0.0, columns="r,l,t"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    header = json.dumps({"t_start": start, "env_id": "Shop-$v0$"})
    Path(path).write_bytes(f"#{header}\n{columns}\r\n{rows}".encode())


def test_the_files_of_stable_baselines_environments_merge_by_time():
    monitor("sb3/0.monitor.csv", "1,10,1.0,True\r\n3,10,5.0,False\r\n7,1", 100.0, "r,l,t,is_success")
    monitor("sb3/1.monitor.csv", "2,20,1.0,True\r\n", 102.0, "r,l,t,is_success")
    (run,) = histories_in(Path("sb3"))
    np.testing.assert_array_equal(run.episodes.rows, [[1, 10, 1], [2, 20, 3], [3, 10, 5]])


def test_curves_share_a_grid_and_average_a_trailing_window():
    places, values = [np.arange(1.0, 11), np.arange(2.0, 41, 2)], [np.arange(1.0, 11), np.full(20, 7.0)]
    grid, curves = on_one_grid(places, values, smoothing=0.3)
    np.testing.assert_allclose([grid[[0, -1]], curves[0], curves[-1]], [[2, 10], [1.5, 7], [9, 7]])


@pytest.mark.parametrize(("x", "label"), [("steps", "Environment steps"), ("time", "Time in seconds")])
def test_plot_draws_a_band_for_a_group_and_keeps_names_as_text(x, label):
    for seed in range(3):
        monitor(f"_group $x^$/seed_{seed}/monitor.csv", "".join(f"{t * seed},{t},{t}\n" for t in range(1, 30)))
    monitor("lone/monitor.csv", "5,5,5\n")
    assert cli("plot", "_group $x^$", "lone", "--out=new/curves.svg", f"--x={x}").exit_code == 0
    picture = Path("new/curves.svg").read_text()
    assert all(f"<!-- {text} -->" in picture for text in ("_group $x^$ (3 seeds)", "lone", label, "Shop-$v0$"))
    assert picture.count('id="FillBetweenPolyCollection') == 2


@pytest.mark.parametrize(
    ("rows", "out", "words"),
    [("", "a.png", "No episode"), ("1,x,3\n1,2,3\n", "a.png", "cannot be read"), ("1,2,3\n", "a.doc", "must end in")],
)
def test_plot_names_what_is_wrong(rows, out, words):
    monitor("run/monitor.csv", rows)
    assert words in cli("plot", "run", "--out", out).stderr
    assert not Path(out).exists()


@pytest.mark.parametrize(
    ("env", "action"),
    [
        ("CartPole-v1", 7),
        ("CartPole-v1", 0.5),
        ("CartPole-v1", None),
        ("Pendulum-v1", [2.5]),
        ("Pendulum-v1", [np.nan]),
        ("Taxi-v4", 5),
    ],
)
def test_a_baseline_must_act_legally(env, action, monkeypatch):
    monkeypatch.setattr("toys.highest_legal", lambda _: action)
    with pytest.raises(tfq.UsageError, match="legal action"):
        tfq.evaluate("toys:highest_legal", env, max_steps=3)


def test_only_an_id_is_the_same_environment_under_another_module():
    require_one_task({Path("a"): EnvRecipe("one:Shop-v0"), Path("b"): EnvRecipe("Shop-v0")})
    with pytest.raises(tfq.UsageError, match="different things"):
        require_one_task({Path("a"): EnvRecipe("one:make"), Path("b"): EnvRecipe("two:make")})


def test_many_seeds_need_little_memory():
    scores = np.random.default_rng(0).normal(size=(120, 100))
    tracemalloc.start()
    interval(chance_to_beat, scores[0], scores[1]), p_value(scores[0], scores[1]), interval(mean, scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
