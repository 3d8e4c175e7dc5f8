"""The last message of an automatic run."""

from collections.abc import Sequence

from tfq.runs.folder import RunFolder
from tfq.runs.record import Standing
from tfq.training.ending import findings_text
from tfq.utils.text import aligned, shell_path, within


def summary_of(folder: RunFolder, winner: str, verdict: str, has_played: bool) -> str:
    status = folder.status()
    standings = status["candidates"]
    failures = [f"{each['name']} failed. {each['failure']}" for each in standings if "failure" in each]
    curves = f" The curves are in {folder.curves}." if folder.curves.is_file() else ""
    paragraphs = [
        _table([each for each in standings if "failure" not in each], has_played),
        "\n".join(failures),
        f"Exported the policy of {winner} to {folder.export}.{curves}\n{verdict}",
        findings_text(status["findings"]),
        f"To repeat the winner alone: tfq train --config {shell_path(folder.config)}",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _table(standings: Sequence[Standing], has_played: bool) -> str:
    has_costs = any("mean_cost" in each for each in standings)
    length, score = ("steps", "return (95% interval)") if has_played else ("updates", "gain, as a model guesses it")
    rows = [["candidate", length, score, *["cost"] * has_costs]]
    for each in standings:
        steps = f"{each['steps']:,}" if "steps" in each else ""
        cost = f"{each['mean_cost']:.6g}" if "mean_cost" in each else ""
        shown = within(each["mean_return"], each.get("ci95")) if has_played else f"{each['gain']:+.4g}"
        rows.append([each["name"], steps, shown, *[cost] * has_costs])
    return aligned(rows)
