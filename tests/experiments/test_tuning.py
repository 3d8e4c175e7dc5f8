"""`tfq tune`: spaces, the study on disk, pruning and the final."""

import csv
import subprocess
from pathlib import Path

import psutil
import pytest
from helpers import ALGOS, CHILD_ENV, TFQ, cli, is_alive, set_flags, small, wait_for

import tfq
from tfq.evaluation.score import Score
from tfq.experiments.tuning.search_space import Choices, built_in_space
from tfq.experiments.tuning.study import Study
from tfq.runs.resolve import changed, resolve


def table():
    with Path("study/trials.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_study_survives_a_kill_and_divergence_and_its_winner_trains(forked_workers):
    # A pay that overflows float32 makes a trial diverge.
    Path("space.yaml").write_text("env_kwargs: [{amount: 1}, {amount: 2}, {amount: 3e38}]\nn_steps: {low: 4, high: 4}")
    settings = small("a2c", xla=False, eval_freq=16, eval_episodes=1, normalize=False)
    flags = ["tune", "--algo=a2c", "--env=toys:Pays", "--space=space.yaml", "--out=study", *set_flags(settings)]
    flags += ["--trials=9", "--jobs=1", "--finalists=2", "--final-seeds=2"]
    first = psutil.Popen([*TFQ, *flags], env=CHILD_ENV, stderr=subprocess.DEVNULL)
    wait_for(lambda: Path("study/trials.csv").exists() and len(table()) >= 2)
    workers = first.children(recursive=True)
    first.kill()
    first.wait()
    # A worker that is still ending would hold its trial's folder.
    wait_for(lambda: not any(map(is_alive, workers)))
    before = table()
    with Path("study/journal.log").open("a") as journal:
        journal.write('{"op_code": 4, "wor')

    result = cli(*flags)
    assert result.exit_code == 0, result.stderr
    assert (len(table()), table()[: len(before)]) == (9, before)
    outcomes = {(row["env_kwargs"], row["state"], row["score"]) for row in table() if row["state"] != "pruned"}
    assert {("{'amount': 2}", "complete", "6.0"), ("{'amount': 3e+38}", "failed", "")} <= outcomes
    assert all("diverged" in row["failure"] for row in table() if row["state"] == "failed")
    finalists = sum(state == "complete" for _, state, _ in outcomes)
    assert len(list(Path("study/finalists").glob("*/seed_[12]/export/1"))) == 2 * finalists
    assert resolve({}, "study/best.yaml").env_kwargs == {"amount": 2}
    assert cli("train", "--config=study/best.yaml").exit_code == 0
    assert "another gamma" in cli(*flags, "--set=gamma=0.5").stderr


def test_a_trial_is_pruned_only_below_the_median_and_after_a_third_of_its_steps():
    settings = resolve({"algo": "dqn", "env": "x", "steps": 900, "eval_freq": 100})
    study = Study(Path(), settings, {"gamma": Choices([0.5, 0.9])}, starts_unchanged=False)

    def verdicts(score):
        trial, _ = study.ask()
        hopeless = [study.is_hopeless(trial, step, Score(score)) for step in (100, 200, 300)]
        study.tell(trial, [Score(score)], any(hopeless), None)
        return hopeless

    assert not any(any(verdicts(score)) for score in (9, 7, 5, 3))
    assert (verdicts(5), verdicts(7)) == ([False, False, True], [False] * 3)


@pytest.mark.parametrize("algo", ALGOS)
def test_the_built_in_space_gives_sound_settings_and_leaves_given_keys_alone(algo):
    settings = resolve({"algo": algo, "env": "x"})
    study = Study(Path(), settings, built_in_space(settings, {"gamma"}), starts_unchanged=True)
    first, *others = (study.ask()[1] for _ in range(4))
    assert first == {}
    assert len({changed(settings, changes).learning_rate for changes in others}) == 3
    assert "gamma" not in others[0]


def test_a_trial_that_a_kill_cut_off_runs_again():
    settings = resolve({"algo": "ppo", "env": "x"})
    arguments = Path(), settings, built_in_space(settings, ()), True
    study = Study(*arguments)
    cut_off = [study.ask()[1] for _ in range(2)]
    study = Study(*arguments)
    assert ([study.ask()[1] for _ in range(2)], study.finished()) == (cut_off, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("learing_rate: [1e-3]", "Did you mean learning_rate"),
        ("gamma: {low: 0.9, high: 1.5}", "gamma must be less"),
        ("gamma: 0.9", "list of choices"),
        ("gamma: {min: 0.9, max: 1}", "list of choices"),
        ("tau: {low: 0, high: 1, log: true}", "above 0"),
        ("batch_size: {low: 1.5, high: 9}", "whole number"),
        ("steps: [10, 20]", "cannot be searched"),
        ("per_beta: [0.1, 0.5]", "per_alpha is 0"),
        ("double: [on, off]", "Keep one"),
        ("", "no setting"),
    ],
)
def test_a_bad_space_is_refused_by_name(text, words):
    Path("space.yaml").write_text(text)
    result = cli(
        "tune", "--algo=dqn", "--env=CartPole-v1", "--trials=2", "--space=space.yaml", "--out=study", "--set=double=on"
    )
    assert (result.exit_code, words in result.stderr, Path("study").exists()) == (2, True, False), result.stderr


def test_a_default_follows_the_searched_key_that_it_depends_on():
    settings = resolve({"algo": "dqn", "env": "x", "distributional": "categorical", "normalize_reward": True})
    trial = changed(settings, {"gamma": 0.999, "noisy": True, "normalize": False})
    assert (trial.v_max, trial.exploration_initial_eps, trial.normalize_reward) == (1000, 0, True)


@pytest.mark.slow
def test_under_a_cost_limit_the_winner_keeps_it_though_others_earn_more(forked_workers):
    # An episode has 20 steps, and each costs the fee and at most 1 more.
    cheap, dear = {"unit": 1, "fee": 0}, {"unit": 100, "fee": 2}
    Path("space.yaml").write_text(f"env_kwargs: [{cheap}, {dear}]")
    settings = small("ppo", steps=64, xla=False, eval_freq=32, eval_episodes=1, cost_limit=25)
    plan = {"trials": 4, "finalists": 1, "final_seeds": 1, "jobs": 1, "space": "space.yaml", "out": "study"}
    tuning = tfq.tune("ppo", "problems:Market", **plan, **settings)

    scores = {row["env_kwargs"]: (float(row["score"]), float(row["cost"])) for row in table()}
    assert scores[str(dear)][0] > scores[str(cheap)][0] > 0
    assert scores[str(dear)][1] >= 40 > 20 >= scores[str(cheap)][1]
    (winner,) = tuning.finalists
    assert (winner.changes, winner.score.keeps_limit, winner.score.cost > 0) == ({"env_kwargs": cheap}, True, True)
    assert "cost" in repr(tuning)
    best = resolve({}, tuning.config)
    assert (best.env_kwargs, best.cost_limit) == (cheap, 25)

    Path("space.yaml").write_text("cost_limit: [25, 50]")
    with pytest.raises(tfq.UsageError, match="cost_limit cannot be searched"):
        tfq.tune("ppo", "problems:Market", **plan, **settings)
