from helpers import small
from toys import Counter

import tfq
from tfq.evaluation import curves
from tfq.runs.folder import RunFolder
from tfq.training.ending import draw_run, selection_of


class Costly(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"cost": 2}


def test_the_curves_show_the_cost_with_its_limit_and_each_rival(pictures, monkeypatch):
    figures = []
    monkeypatch.setattr(curves, "save_figure", lambda figure, *_: figures.append(figure))
    folder = RunFolder(tfq.train("ppo", Costly, cost_limit=7, **small("ppo", eval_freq=32, eval_episodes=2)).path)
    folder.update_status(rivals={"constant (always 1)": 4.5, "shop:$rule$": 2.0})
    draw_run(folder.settings(), folder, selection_of(folder))
    returns, *_, costs = figures[-1].axes
    levels = {line.get_label(): line.get_ydata()[0] for line in returns.lines[-2:]}
    assert levels == {"constant (always 1): 4.5": 4.5, r"shop:\$rule\$: 2": 2}
    first, last = returns.lines[1].get_xdata()
    assert costs.lines[0].get_xydata().tolist() == [[first, 6], [last, 6]]
    assert costs.lines[1].get_ydata()[0] == 7
