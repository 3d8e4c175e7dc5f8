"""`tfq.check`: reports what in an environment or a table would spoil a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfq.config.columns import columns_of
from tfq.config.types import table_named
from tfq.datasets.decisions.missing_outcomes import missing_reward_of
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.evaluation.checks.dataset import check_data
from tfq.evaluation.checks.environment import check_env
from tfq.evaluation.checks.findings import Findings
from tfq.policies.environments import with_lists
from tfq.utils.errors import UsageError


def check(
    env: EnvSource | None = None,
    *,
    data: Any = None,
    columns: Any = None,
    outcomes: Any = None,
    missing_reward: float | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    choose_from: str | None = None,
    max_items: int | None = None,
) -> Findings:
    """Finds what is wrong with an environment or with a log, before you train on it.

    Args:
        env: The environment, which is played at random. Beside `data`, it only gives the spaces.
        data: A log: a `.csv`, `.parquet` or `.jsonl` file, a folder of them, a Minari set, or a data frame.
        columns: What the columns of `data` mean, as a dict or a YAML file.
        outcomes: A table of id and reward, for a decision log.
        missing_reward: The reward of a logged decision that has no outcome.
        env_kwargs: Arguments for the environment.
        wrappers: Wrappers for the environment.
        choose_from: The list in the observation that the action indexes.
        max_items: The most items in a list.

    Returns:
        The facts, warnings and problems. The result is true if there is no problem.
    """
    if env is None and (data is None or env_kwargs or wrappers or choose_from or max_items):
        raise UsageError("Name an environment" + (", or give data." if data is None else " for its arguments."))
    recipe = (
        None if env is None else with_lists(EnvRecipe(env, env_kwargs or {}, wrappers or ()), choose_from, max_items)
    )
    if data is None:
        if columns is not None or outcomes is not None or missing_reward is not None or recipe is None:
            raise UsageError("columns, outcomes and missing_reward describe a table, so give that with --data.")
        return check_env(recipe)
    later = None if outcomes is None else table_named(outcomes, "outcomes")
    return check_data(table_named(data, "data"), columns_of(columns), later, missing_reward_of(missing_reward), recipe)
