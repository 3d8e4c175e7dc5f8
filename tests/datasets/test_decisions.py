import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import log_of, orders, saved
from toys import Counter, Masked, highest_legal

import tfq
from tfq.datasets.decisions import write as decision_writer
from tfq.datasets.decisions.write import DecisionWriter, records
from tfq.datasets.read import read_dataset


def served(*ids, inputs=None):
    """As a server logs them. Without `inputs`, the observation counts the decisions."""
    spec, writer = tfq.make_envs(Counter).spec, DecisionWriter(Path("log"))
    for index, each in zip(inputs or range(len(ids)), ids, strict=True):
        writer.write(spec, records(spec, [each], 1, {"observation": np.float32([[index]])}, np.array([1]), [0.5]))
    writer.close()


def joined(text):
    return read_dataset("log", None, None, saved(text, "outcomes.csv"))


def seen(log):
    return np.split(log.observation["observation"][:, 0], log.starts[1:-1])


def test_a_client_logs_what_it_played_with_true_chances():
    env, played = Masked("info"), []
    with tfq.load(highest_legal, env=env, seed=0, log="log") as policy:
        for episode in range(8):
            (observation, info), is_over = env.reset(seed=episode), False
            while not is_over:
                action = policy.act(observation, action_mask=info["action_mask"], epsilon=0.5)
                chance = 0.75 if action == highest_legal(observation, info["action_mask"]) else 0.25
                observation, reward, _, is_over, info = env.step(action)
                policy.outcome(reward, truncated=is_over)
                played.append([action, reward, chance])
        log = read_dataset("log", None, None)
        with pytest.raises(tfq.UsageError, match="none that lacks one"):
            policy.outcome(1)
    np.testing.assert_allclose(np.c_[log.choice, log.reward, log.probability], played, rtol=1e-6)
    assert (log.episodes, log.terminated.any(), log.remarks, log.spec) == (8, False, [], tfq.make_envs(env).spec)
    for options, cause in (({"log": "log"}, "needs the spaces"), ({"log": "log.csv", "env": env}, "is a folder")):
        with pytest.raises(tfq.UsageError, match=cause):
            tfq.load(highest_legal, **options)


def test_a_clients_outcome_may_arrive_later_and_an_open_decision_is_a_successor():
    with tfq.load("random", env=Counter, log="log") as policy:
        policy.act([0])
        late = policy.decision_id
        policy.act([1])
        policy.outcome(2)
        policy.act([2])
    with pytest.raises(tfq.UsageError, match=r"row 1, column 'reward': it has no outcome, and a later"):
        read_dataset("log", None, None)
    log = read_dataset("log", None, None, pd.DataFrame({"id": [late], "reward": [5]}))
    assert (log.reward.tolist(), log.real.tolist(), log.probability[0]) == ([5, 2, 0], [True, True, False], 0.5)


def decided(resets):
    """Returns the outcomes of a client's four decisions, with a reset before those that `resets` names."""
    with tfq.load("random", env=Counter, log="log") as policy:
        ids = []
        for number in range(4):
            if number in resets:
                policy.reset()
            policy.act([number])
            ids.append(policy.decision_id)
    return pd.DataFrame({"id": ids, "reward": [1, 2, 3, 4]})


def test_a_clients_single_decisions_need_only_ids_and_rewards():
    outcomes = decided(resets=range(4))
    log = read_dataset("log", None, None, outcomes)
    assert (log.episodes, log.reward[log.terminated].tolist(), log.remarks) == (4, [1, 2, 3, 4], [])
    log = read_dataset("log", None, None, outcomes[1:3], missing_reward=0)
    assert log.reward[log.terminated].tolist() == [0, 2, 3, 0]
    with pytest.raises(tfq.UsageError, match=r"no row terminates.*say so with `terminated`: a column"):
        read_dataset("log", None, None, outcomes.assign(terminated=False))


@pytest.mark.parametrize("resets", [(), (0, 3)])
def test_a_clients_episodes_without_endings_are_said_with_a_remedy(resets):
    outcomes = decided(resets)
    log = read_dataset("log", None, None, outcomes)
    assert (log.terminated.any(), "the columns `episode` and `terminated`" in log.remarks[0]) == (False, True)
    log = read_dataset("log", None, None, outcomes.assign(episode=range(4), terminated=True))
    assert (log.episodes, log.terminated.all(), log.remarks) == (4, True, [])


def test_outcomes_are_joined_by_id_and_nothing_is_left_out_unsaid():
    served("007", "b", "c", "b", "d", "e", inputs=[0, 3, 2, 3, 4, 5])
    log = joined("Rewards\n\nID;Reward\nd;4,5\n007;1\nz;9\nb;2\n")
    assert ([each.tolist() for each in seen(log)], log.reward.tolist()) == ([[0], [3], [4]], [1, 2, 4.5])
    assert (log.terminated.all(), log.unplaced) == (True, 0.2)
    assert [each[:24] for each in log.remarks] == [
        "1 decisions have the id ",
        "1 outcomes have an id th",
        "2 of 5 decisions have no",
    ]
    assert "If no outcome means a reward of 0, add --missing-reward 0" in str(
        tfq.evaluate("random", data="log", outcomes="outcomes.csv")
    )
    log = joined("id,reward,episode,terminated\ne,1,y,1\n007,2,y,0\nc,3,x,0\nd,4,x,0\n")
    assert ([each.tolist() for each in seen(log)], log.terminated.tolist()) == ([[0, 5], [2, 4]], [0, 1, 0, 0])


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ("id,reward\na,1\na,1\n", "row 3, column 'id': an earlier row has it too"),
        ("id,reward\nx,1\n", "No id of outcomes.csv is in the decision log"),
        ("id,profit\na,1\n", "no column 'reward'"),
        ("id,reward\na,much\n", "row 2, column 'reward'"),
        ("id,reward,episode,step\na,1,x,0\nc,1,x,2\n", "2 does not follow the step before it"),
        (None, "Give those with --outcomes"),
    ],
)
def test_outcomes_that_cannot_be_joined(outcomes, message):
    served("a", "b", "c")
    with pytest.raises(tfq.UsageError, match=message):
        joined(outcomes) if outcomes else read_dataset("log", None, None)


def test_files_rotate_and_may_be_packed_or_still_growing(monkeypatch):
    monkeypatch.setattr(decision_writer, "MOST_FILE_BYTES", 200)
    served(*"abcde")
    first, second, _ = files = sorted(Path("log").glob("*.jsonl"))
    assert sorted(len(each.read_text().splitlines()) for each in files) == [1, 2, 2]
    assert list(json.loads(first.read_text().splitlines()[0])) == [
        "id",
        "time",
        "version",
        "inputs",
        "action",
        "probability",
    ]
    Path(f"{first}.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    second.write_text(second.read_text() + '{"id": "f", "ti')
    outcomes = saved("id,reward\n" + "".join(f"{each},1\n" for each in "abcde"), "log/outcomes.csv")
    assert read_dataset("log", None, None, outcomes).observation["observation"].ravel().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(tfq.UsageError, match=r"needs _spaces-\w+.json beside it"):
        read_dataset(shutil.copy(second, "."), None, None, outcomes)
    with pytest.raises(tfq.UsageError, match="needs a column of rewards"):
        read_dataset(outcomes, None, None, outcomes)


def test_versions_with_other_categories_share_a_log():
    writer = DecisionWriter(Path("log"))
    for version, plan in enumerate(["prö", "basic"]):
        spec = log_of(saved([row for row in orders() if row[3] in (plan, "plus")])).spec
        inputs = {"Balance": np.float32([version]), "Plan": np.array([plan.encode()], object)}
        writer.write(spec, records(spec, [plan], version, inputs, np.array([b"year"], object), [1.0]))
    writer.close()
    log = joined("id,reward\nbasic,1\nprö,2\n")
    assert log.spec == log_of(saved(orders())).spec
    assert (log.observation["Plan"].tolist(), log.choice.tolist()) == ([2, 0], [[2], [2]])


def all_paid(ids):
    return joined("id,reward\n" + "".join(f"{each},1\n" for each in ids))


@pytest.mark.parametrize(("suffix", "content"), [("", b""), ("", b'{"id": "f", "ti'), ("", b"\0" * 99), (".gz", b"")])
def test_a_file_without_a_whole_line_is_skipped(suffix, content):
    Path("log").mkdir()
    Path(f"log/decisions-20260101T000000-00000000-00000000.jsonl{suffix}").write_bytes(content)
    with pytest.raises(tfq.UsageError, match="log holds no decision yet"):
        all_paid("ab")
    served(*"ab")
    Path("log/other.csv").touch()
    log = all_paid("ab")
    assert (log.observation["observation"].ravel().tolist(), log.remarks) == ([0, 1], [])


@pytest.mark.parametrize("ending", [".jsonl.1", ".jsonl.2.gz", ".jsonl-20260301", "-2026-03-01.jsonl", ".1.jsonl.gz"])
def test_rotation_by_copy_and_truncate(ending):
    spec, writer = tfq.make_envs(Counter).spec, DecisionWriter(Path("log"))
    for index, each in enumerate("abcd"):
        writer.write(spec, records(spec, [each], 1, {"observation": np.float32([[index]])}, np.array([1]), [0.5]))
        if each == "b":
            (live,) = Path("log").glob("*.jsonl")
            copied = live.read_bytes()
            Path("log", live.stem + ending).write_bytes(gzip.compress(copied) if ending.endswith(".gz") else copied)
            live.write_bytes(b"")
            assert len(all_paid("ab").reward) == 2
    writer.close()
    assert live.read_bytes().startswith(b'{"id": "c"')
    # A writer that does not append leaves a hole of zeros.
    for hole in (b"", b"\0" * len(copied)):
        live.write_bytes(hole + live.read_bytes())
        log = all_paid("abcd")
        assert (log.observation["observation"].ravel().tolist(), log.remarks) == ([0, 1, 2, 3], [])


def test_outcomes_that_may_be_cut_off_are_said():
    served(*"ab")
    assert joined("id,reward\na,1\nb,99\n").remarks == []
    log = joined("id,reward\na,1\nb,9")
    assert log.reward.tolist() == [1, 9]
    assert [each.partition(". ")[0] for each in log.remarks] == [
        "outcomes.csv, row 3 has no line end, so its last cell may be cut off"
    ]


@pytest.mark.parametrize(("separator", "mark", "unit"), [(",", ",", ""), (";", ",", " €"), (";", ".", "")])
def test_the_remedy_for_an_unclear_reward_works(separator, mark, unit):
    def outcomes(first):
        return joined(f'id{separator}reward\na{separator}"{first}"\nb{separator}"2{mark}500{unit}"\n')

    served(*"ab")
    with pytest.raises(tfq.UsageError, match=r"row 2, column 'reward'.* thousands or decimals") as refusal:
        outcomes(f"1{mark}234{unit}")
    thousands, decimals = re.search(r"cell as '(.*)' or as '(.*)'\.$", str(refusal.value)).groups()
    assert outcomes(thousands).reward.tolist() == [1234, 2500]
    assert outcomes(decimals).reward.tolist() == pytest.approx([1.234, 2.5])


def test_an_id_that_recurs_with_other_inputs_takes_no_outcome():
    served("1", "2", "3", "1", "2", "4", inputs=[0, 1, 2, 5, 1, 6])
    with pytest.raises(tfq.UsageError, match=r"row 1, column 'id': '1' also names a decision with other .* row 4, so"):
        all_paid("1234")
    log = all_paid("234")
    assert log.observation["observation"].ravel().tolist() == [2, 1, 6]
    assert [each[:22] for each in log.remarks] == ["1 decisions have the i", "2 of 5 decisions have "]


def test_a_request_of_one_row_joins_under_both_its_names():
    served("a", "b", "c/0", "c/1")
    log = joined("id,reward\na/0,1\nb,2\nc/0,3\nc/1,4\n")
    assert (log.reward.tolist(), log.remarks) == ([1, 2, 3, 4], [])
    assert joined("id,reward\na,1\nc,7\nb/1,8\n").reward.tolist() == [1]
    with pytest.raises(tfq.UsageError, match="row 3, column 'id': an earlier row has it too"):
        joined("id,reward\na,1\na/0,1\n")
    served("c")
    with pytest.raises(tfq.UsageError, match="'c/0' also names a request of another size"):
        all_paid(["c/0"])
    assert joined("id,reward\nc,1\nc/0,2\n").reward.tolist() == [2, 1]


def test_a_server_and_a_client_share_a_folder():
    served(*"abc")
    with tfq.load("random", env=Counter, log="log") as policy:
        for step in (7, 8):
            policy.act([step])
            policy.outcome(step, terminated=step == 8)
    log = read_dataset("log", None, None)
    assert (log.reward.tolist(), log.remarks[0][:32]) == ([7, 8], "3 of 5 decisions have no outcome")
    log = joined("id,reward\na,1\nb,2\nc,3\n")
    assert [each.tolist() for each in seen(log)] == [[0], [1], [2], [7, 8]]
    assert (log.reward.tolist(), log.terminated.tolist(), log.remarks) == ([1, 2, 3, 7, 8], [1, 1, 1, 0, 1], [])
    log = joined("id,reward,episode,terminated\na,1,x,0\nb,2,x,1\nc,3,y,1\n")
    assert [each.tolist() for each in seen(log)] == [[0, 1], [2], [7, 8]]
    assert log.terminated.tolist() == [0, 1, 1, 0, 1]
    with pytest.raises(tfq.UsageError, match="row 2, column 'id': its episode goes on"):
        joined("id,reward,terminated\na,1,0\nb,2,1\n")
