import json
import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli, scalars_of, small
from pages import Page
from toys import Counter, Masked, Spaces, box, highest_legal

import tfq
from tfq.evaluation import curves
from tfq.evaluation.report import charts


class Costly(Counter):
    """Luck decides most of the return, and the action 1 adds `gain` at each of three steps."""

    def __init__(self, gain=0.1):
        super().__init__()
        self.gain = gain

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        info = {"cost": [5, 1, 3][self.t - 1], "note": "text", "mean_reward": 7} | ({"slip": 1} if action == 0 else {})
        return observation, self.np_random.normal(0, 100) + self.gain * action, terminated, truncated, info


def bold(observation):
    return 1


def shy(observation):
    return 0


ENV, BOLD, SHY = (f"{__name__}:{name}" for name in ("Costly", "bold", "shy"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = small("dqn", eval_freq=16, eval_episodes=2, info_keys=["cost", "cost:sum", "mean_reward"])
    return tfq.train("dqn", ENV, out=tmp_path_factory.mktemp("run"), **settings)


def test_a_difference_is_paired_and_info_is_summed_up_as_asked():
    keys = {"cost": 3, "cost:last": 3, "cost:sum": 9, "cost:mean": 3, "cost:max": 5, "slip:sum": 0}
    found = json.loads(
        cli("evaluate", BOLD, "--env", ENV, "--against", SHY, "--json", *(f"--info={key}" for key in keys)).stdout
    )
    assert (found["info"], found["against"]["info"]) == (keys, keys | {"slip:sum": 3})
    assert [found["difference"], *found["difference_ci95"]] == pytest.approx([0.3] * 3)
    assert found["ci95"][1] - found["ci95"][0] > 100
    assert cli("evaluate", SHY, "--env", ENV, "--against", BOLD).stdout.endswith(": worse\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"info": "cots"}, "Did you mean cost"),
        ({"info": "cost:avg"}, "After a colon comes last, sum"),
        ({"info": "note"}, "needs a finite number, and .* was 'text'"),
        ({"info": 3}, "info must be keys"),
        ({"against": shy, "episodes": 1}, "no interval"),
        ({"against": "logged"}, "give that with --data"),
        ({"report": "report.pdf"}, "ends in .html"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tfq.UsageError, match=message):
        tfq.evaluate(bold, Costly, **options)


def test_info_reaches_tensorboard_and_a_comparison_of_one_run_with_a_rule(run):
    scalars = scalars_of(run.path)
    assert [scalars[f"eval/{key}"][-1][1] for key in ("cost", "cost:sum", "info.mean_reward")] == [3, 9, 7]
    found = tfq.compare(run, bold, baseline=shy, episodes=6, info=["cost:sum"])
    ours = tfq.evaluate(run, against=bold, episodes=6)
    assert (found.pairs[0].difference, found.pairs[0].difference_ci95) == (ours.difference, ours.difference_ci95)
    assert [each.difference for each in found.groups] == pytest.approx([ours.difference + 0.3, 0.3])
    assert [each.info for each in (*found.groups, found.baseline)] == [{"cost:sum": 9}] * 3
    assert re.search(r"difference from it, by episode +cost:sum", str(found))
    assert tfq.evaluate(bold, against=run, episodes=6).difference == -ours.difference


@pytest.mark.slow
def test_the_gate_publishes_only_a_clear_gain():
    # It learns to be bold, which beats the shy rule. The sign of `gain` turns that round.
    run = tfq.train("dqn", ENV, env_kwargs={"gain": 1000}, **small("dqn", steps=400, learning_rate=0.01))
    flags = "export", run.path, "--to", "base", "--beat", SHY, "--episodes=5"
    refused = cli(*flags, "--env-kwarg=gain=-1")
    assert (refused.exit_code, "does not lie above 0" in refused.stderr, list(Path("base").iterdir())) == (1, True, [])
    assert cli(*flags, "--env-kwarg=gain=1").stdout == "base/1\n"
    assert "does not exist" in cli("export", run.path, "--to", "base", "--beat", "nowhere").stderr


def test_the_report_is_one_page_that_names_the_input_that_matters():
    name = "<script>$\\frac$"
    env = Spaces(spaces.Dict({"noise": box(-1, 1, (2,)), name: box(-1, 1)}), box(0, 10), lambda action: action[0])
    rule = lambda observation: np.float32([10 * (observation[name][0] > 0)])  # noqa: E731
    result = tfq.evaluate(rule, env, episodes=120, against=lambda _: np.float32([1]), report="out/report.html")
    page = Page("out/report.html")
    pictures = [attributes for tag, attributes in page.tags if tag == "img"]
    assert [each["src"][:22] for each in pictures] == ["data:image/png;base64,"] * 6
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "iframe"}
    share = re.fullmatch(rf"{re.escape(name)}: (\d+)%. noise\[0\]: 0%. noise\[1\]: 0%. ", pictures[2]["alt"])[1]
    assert 40 < int(share) < 60
    assert "Better than" in page.text
    told = re.findall(r"Episode (\d+) earned (\d+)", page.text)
    assert [int(total) for _, total in told] == [max(result.returns), np.median(result.returns), min(result.returns)]
    assert all(result.returns[int(number) - 1] == int(total) for number, total in told)


def test_the_report_takes_names_draws_the_rival_and_plays_the_closest_rule(monkeypatch):
    figures = []
    monkeypatch.setattr(charts, "_address", figures.append)
    options = {"env": "CartPole-v1", "episodes": 4, "max_steps": 120, "report": "report.html"}
    names = {"input_names": "x, speed, angle, spin", "action_names": ["left", "right"]}
    result = tfq.evaluate(lambda seen: int(seen[2] > 0), against=lambda _: 1, **options, **names)
    text = Page("report.html").text
    assert re.search(r"if angle < 0: left \(\d+% of decisions\) else: right", text)
    assert f"it earns {result.mean_return:.4g} , and the policy {result.mean_return:.4g}." in text
    told = re.findall(r"Episode (\d) earned \d+, .*? The rival earned (\d+)", text)
    assert len(told) == 3
    for (number, earned), figure in zip(told, figures[-3:], strict=True):
        ours, theirs = next(axes for axes in figure.axes if axes.get_ylabel() == "angle").lines
        assert len(ours.get_ydata()) == result.lengths[int(number) - 1]
        assert len(theirs.get_ydata()) == int(earned) == result.against.lengths[int(number) - 1]
        assert ours.get_ydata()[0] == theirs.get_ydata()[0]
    with pytest.raises(tfq.UsageError, match=r"--action-names needs 2 different names .* 0, 1\. It has 'left'"):
        tfq.evaluate("random", action_names="left", **options)
    with pytest.raises(tfq.UsageError, match="only serve --report"):
        tfq.evaluate("random", "CartPole-v1", **names)


def test_a_short_episode_is_listed_and_not_drawn():
    tfq.evaluate("random", Spaces(), episodes=1, max_steps=1, report="report.html")
    page = Page("report.html")
    assert ["open" in attributes for tag, attributes in page.tags if tag == "details"] == [True]
    assert not any("over its steps" in attributes["alt"] for tag, attributes in page.tags if tag == "img")


def test_the_report_shows_a_models_values_and_changes_no_score():
    with tfq.start("ppo", Masked("info"), **small("ppo", recurrent="gru", frame_stack=2)) as training:
        options = {"env": Masked("info"), "episodes": 1}
        result = tfq.evaluate(training.policy, report="report.html", **options)
        assert result == tfq.evaluate(training.policy, **options)
    assert len(re.search(r"Return so far +Value(.*)Written", Page("report.html").text)[1].split()) == 5 * 8
    assert tfq.evaluate(highest_legal, against=training.policy, env=Masked("info")).difference >= 0


def test_pictures_show_evaluations_and_the_export_and_no_flat_or_repeated_line(run, pictures, monkeypatch):
    (returns, evaluations) = tfq.plot(run).figure.axes
    assert (returns.get_ylabel(), evaluations.get_ylabel()) == ("Return while training", "Evaluation return")
    exported = json.loads((run.export_dir / "1/assets.extra/tfq.json").read_text())["scores"]["policy_steps"]
    assert evaluations.collections[0].get_offsets().tolist() == [[exported, run.best_return]]
    figures = []
    monkeypatch.setattr(curves, "save_figure", lambda figure, *_: figures.append(figure))
    for rows in ([[3, 3], [5, 5], [4, 4]], [[3, 9], [5, 9], [4, 9]], [[3, 9], [5, 2], [4, 9]]):
        curves.draw_curves(np.array(rows), "", Path("curves.png"), curves.Scores(np.array([[5, 1], [9, 2]]), 9))
    assert [len(figure.axes) for figure in figures] == [1, 1, 2]
    assert figures[0].axes[0].collections[-1].get_offsets().tolist() == [[9, 2]]


def test_a_policy_with_a_cost_limit_shows_its_cost():
    run = tfq.train("ppo", ENV, cost_limit=10, **small("ppo", eval_freq=32, eval_episodes=2))
    assert "mean cost     9, within cost_limit=10" in cli("evaluate", run.export_dir, "--env", ENV).stdout
    assert json.loads(cli("evaluate", run.path, "--against", SHY, "--json").stdout)["against"]["mean_cost"] == 9
    assert tfq.evaluate(run, Counter).mean_cost is None
