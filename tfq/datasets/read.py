"""From whatever `--data` names to a `Dataset`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfq.config.columns import Columns
from tfq.datasets.copies import with_copies_grouped
from tfq.datasets.dataset import Dataset
from tfq.datasets.decisions.missing_outcomes import MissingOutcomes
from tfq.datasets.formats import READER, is_of_decisions
from tfq.datasets.minari import read_minari
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UnfitData, UsageError, import_extra
from tfq.utils.references import target_of


def read_dataset(
    data: Any,
    columns: Mapping[str, Any] | None,
    env: EnvSpec | None,
    outcomes: Any = None,
    *,
    missing_reward: float | None = None,
    cost_key: str | None = None,
    keeps_unpaid: bool = False,
    for_rules: bool = False,
    needs_rewards: bool = True,
    reader: int = READER,
) -> Dataset:
    """`data` is a path, a Minari id or a frame. Without `columns`, the log takes the spaces of `env`.

    A logged decision without an outcome gets `missing_reward`. Without that it is left out, as learning can do without
    it, or it is flagged and kept for `keeps_unpaid`, since it may be one that went wrong.

    With `cost_key`, every decision needs a cost: in the column of that name, or in that key of a recorded `info`.

    `for_rules` also keeps the observed numbers as the table has them, which takes three times the memory.
    """
    if columns and needs_rewards and not columns.get("reward"):
        raise UsageError("columns: reward is missing, so add a line such as `reward: Margin`. Only bc needs none.")
    source, env = target_of(data), env and env.with_frames(1)
    if isinstance(source, str):
        if folder := _minari_folder(source):
            if columns or outcomes is not None or missing_reward is not None:
                raise UsageError(
                    f"{source} is a Minari data set, which has no columns. Leave out --columns, "
                    "--outcomes and --missing-reward."
                )
            return read_minari(source, folder, env, cost_key, for_rules)
        if not os.path.exists(source):
            raise UnfitData(f"{source} does not exist, as a file, a folder or a local Minari data set.")
        source = Path(source)
    import_extra("pyarrow", "data", "Reading a table")
    from tfq.datasets.layouts import read_described_table, read_recorded

    if isinstance(source, Path) and not columns:
        unpaid = MissingOutcomes(missing_reward, keeps_unpaid)
        if log := _decision_log(source, env, target_of(outcomes), unpaid, cost_key, reader):
            return log
    if outcomes is not None or missing_reward is not None:
        option = "--missing-reward" if outcomes is None else "--outcomes"
        raise UsageError(
            f"{option} joins rewards to the files that `serve --decision-log` or tfq.load(log=) wrote, under their "
            "own names and without --columns. A table of your own needs a column of rewards."
        )
    if columns:
        log = read_described_table(source, Columns.model_validate(columns), cost_key, for_rules, reader)
    else:
        log = read_recorded(source, env, cost_key, for_rules, reader)
    # Only a table can hold copies: a decision log and Minari give each entry an id.
    return with_copies_grouped(log) if reader > 1 else log


def _decision_log(
    path: Path, env: EnvSpec | None, outcomes: Any, unpaid: MissingOutcomes, cost_key: str | None, reader: int
) -> Dataset | None:
    from tfq.datasets.decisions.read import read_decisions
    from tfq.datasets.tables.folders import files_in, is_delta

    if is_delta(path, reader):
        return None
    files = files_in(path, remarks := list[str](), reader)
    if not (ours := list(filter(is_of_decisions, files))):
        return None
    if isinstance(outcomes, str):
        if not os.path.exists(outcomes):
            raise UnfitData(f"{outcomes} does not exist.")
        outcomes = Path(outcomes)
    for stranger in (each for each in files if not is_of_decisions(each)):
        if not (isinstance(outcomes, Path) and stranger.resolve().is_relative_to(outcomes.resolve())):
            raise UnfitData(
                f"{path} holds a decision log and {stranger}, which is none. Move that, or give it as --outcomes."
            )
    return read_decisions(str(path), ours, env, outcomes, unpaid, cost_key, remarks)


def _minari_folder(name: str) -> Path | None:
    """Minari's own search would make a folder for every id that it is asked for."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    folder = Path(name) if os.path.exists(name) else root / name
    for each in (folder / "data", folder):
        if os.path.isfile(each / "metadata.json") and b'"minari_version"' in (each / "metadata.json").read_bytes():
            return each
    return None
