from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import cli, small
from toys import Counter, Masked, Spaces, box

import tfq
from tfq.datasets.read import read_dataset
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe

NESTED = {
    "step": box(0, 1, ()),
    "grid": box(0, 255, (2, 3), np.uint8),
    "pair": spaces.Tuple([spaces.Discrete(3, start=-1)]),
}
ENVS = {
    "masked": lambda: Masked("method"),
    "mask in the observation": Masked,
    "nested": lambda: Spaces(spaces.Dict(NESTED), spaces.MultiDiscrete([2, 3], start=[5, 0]), pay=sum),
    "box": lambda: Spaces(spaces.MultiBinary(3), box(0.1, 0.7, (2, 1))),
    "whole box": lambda: Spaces(None, box(1, 4, (), np.int32)),
}


def spec_of(env):
    with closing(CheckedEnv(EnvRecipe(env))) as player:
        return player.spec


@pytest.mark.parametrize("name", ENVS)
def test_every_format_holds_the_same_episodes(name):
    env = ENVS[name]
    recording = tfq.record("random", env, out="log.parquet", episodes=3)
    log = read_dataset("log.parquet", None, None)
    assert log.spec == spec_of(env)
    np.testing.assert_allclose(log.sum_by_episode(log.reward), recording.returns, rtol=1e-6)
    assert log.sum_by_episode(log.real).tolist() == recording.lengths
    for out in ("log.csv", "log.tsv.zst", "log.jsonl.gz"):
        tfq.record("random", env, out=out, episodes=3)
        other = read_dataset(out, None, log.spec)
        np.testing.assert_allclose(other.choice, log.choice, atol=1e-6)
        np.testing.assert_equal(other.observation, log.observation)
        np.testing.assert_equal((other.terminated, other.probability), (log.terminated, log.probability))


def test_the_table_is_as_documented():
    result = cli("record", "random", "--env", "toys:Counter", "--out", "a/log.csv", "--episodes", 1, "--max-steps", 2)
    assert result.stdout == "Recorded 1 episodes and 2 steps in a/log.csv, with a mean return of 2.\n"
    lines = Path("a/log.csv").read_text().splitlines()
    assert lines[0] == "episode,step,observation[0],action,reward,terminated,truncated,probability"
    assert [line[:6] + line[7:] for line in lines[1:3]] == ["0,0,0,,1,false,false,0.5", "0,1,1,,1,false,true,0.5"]
    assert lines[3:] == ["0,2,2,,,,,"]
    for out, cause in (("a/log.csv", "exists already"), ("log.txt", "must end in")):
        assert cause in cli("record", "random", "--env", "toys:Counter", "--out", out).stderr
    with pytest.raises(tfq.UsageError, match="legal action"):
        tfq.record(lambda observation: 7, Counter, out="a/broken.csv")
    assert [path.name for path in Path("a").iterdir()] == ["log.csv"]


def test_recordings_in_a_folder_keep_their_episodes_apart_and_parts_of_one_join():
    for seed in (0, 1):
        tfq.record("random", Counter, out=f"two/{seed}.parquet", episodes=2, seed=seed)
    assert read_dataset("two", None, None).episodes == 4
    Path("parts").mkdir()
    table = pd.read_parquet("two/0.parquet")
    table[:6].to_parquet("parts/a.parquet")
    table[6:].to_parquet("parts/b.parquet")
    assert (
        read_dataset("parts", None, spec_of(Counter)).fingerprint
        == read_dataset("two/0.parquet", None, None).fingerprint
    )
    tfq.record("random", Masked, out="two/2.parquet", episodes=1)
    with pytest.raises(tfq.UsageError, match="but an earlier file gives"):
        read_dataset("two", None, None)


def played(source, env, **options):
    Path("log.parquet").unlink(missing_ok=True)
    return pd.read_parquet(tfq.record(source, env, out="log.parquet", **options).path).dropna()


def test_probabilities_are_those_of_the_draws():
    table = played(lambda _, action_mask: int(action_mask.argmax()), Masked("info"), epsilon=0.4, episodes=200)
    is_own = table.action == table.action_mask.map(np.argmax)
    assert np.allclose(table.probability, np.where(is_own, 0.8, 0.2))
    assert is_own.mean() == pytest.approx(0.8, abs=0.04)

    table = played(lambda _: 2, ENVS["whole box"], epsilon=0.6, episodes=500)
    stated = table.groupby("action").probability.mean()
    assert stated.tolist() == pytest.approx([0.1, 0.6, 0.2, 0.1])
    assert table.action.value_counts(normalize=True).sort_index().tolist() == pytest.approx(stated.tolist(), abs=0.03)
    assert np.allclose(played("random", ENVS["box"], episodes=2).probability, 1 / 0.6**2)


@pytest.mark.slow
def test_a_model_is_recorded_with_its_own_probabilities_and_single_frames():
    run = tfq.train("a2c", Masked("info"), **small("a2c", frame_stack=2, recurrent="gru", learning_rate=0.03))
    table = played(run, None, stochastic=True, epsilon=0.2, episodes=2)
    assert table.astype(str).equals(played(run, None, stochastic=True, epsilon=0.2, episodes=2).astype(str))
    with tfq.load(run) as policy:
        for _, row in table.iterrows():
            if not row.step:
                policy.reset()
            observation = {"shelf": {"on hand": row["shelf.on_hand"], "class": row["shelf.class"]}}
            own = policy.inspect(observation, action_mask=row.action_mask)["probabilities"][int(row.action)]
            assert row.probability == pytest.approx(0.8 * own + 0.1)
            policy.act(observation, action_mask=row.action_mask)
    assert len(tfq.evaluate(run, episodes=1).returns) == 1


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_noise_stays_near_the_rule_and_has_its_true_density(epsilon):
    env = Spaces(None, box(0, 20, (1,)))
    tfq.record(lambda _: [19.0], env, out="log.csv", episodes=200, noise=0.1, epsilon=epsilon)
    table = pd.read_csv("log.csv").dropna(subset="probability")
    is_near = table.filter(like="action").iloc[:, 0] >= 17
    np.testing.assert_allclose(table.probability, epsilon / 20 + is_near * (1 - epsilon) / 3, rtol=1e-5)
    assert is_near.mean() == pytest.approx(1 - epsilon * 17 / 20, abs=0.04)
    assert table.filter(like="action")[is_near].std().item() == pytest.approx(3 / 12**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("source", "actions", "message"),
    [
        (lambda _: 0, spaces.Discrete(2), "Use epsilon"),
        (lambda _: [0.0], box(0, np.inf, (1,)), "needs bounds"),
        ("random", box(0, 1, (1,)), "drawn at random already"),
    ],
)
def test_noise_is_refused_where_it_means_nothing(source, actions, message):
    with pytest.raises(tfq.UsageError, match=message):
        tfq.record(source, Spaces(None, actions), out="log.csv", noise=0.1)
