"""`tfq check --data`: what was understood of a log, and what in it would spoil learning."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from tfq.algorithms.registry import find, fitting
from tfq.datasets.read import read_dataset
from tfq.datasets.summary import facts_of, warnings_of
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import open_turn_based
from tfq.evaluation.checks.findings import Findings
from tfq.evaluation.checks.later_inputs import later_inputs
from tfq.spaces.table_mapping import TableMapping
from tfq.utils.errors import RunError, UsageError


def check_data(
    data: str,
    columns: Mapping[str, Any] | None,
    outcomes: str | None,
    missing_reward: float | None,
    recipe: EnvRecipe | None,
) -> Findings:
    findings, env = Findings(), None
    try:
        if recipe:
            with closing(open_turn_based(recipe)) as player:
                env = player.spec
        log = read_dataset(data, columns, env, outcomes, missing_reward=missing_reward, needs_rewards=False)
        findings.facts = facts_of(log)
        if renamed := log.spec.observations.renamed:
            findings.facts["in the export"] = renamed
        names = [name for name in fitting(log.spec, from_logs=True) if not find(name).refuses_log(log)]
        findings.facts["algorithms"] = ", ".join(
            name for name in names if log.has_rewards or not find(name).Settings.uses_rewards
        )
        findings.warnings += warnings_of(log)
        findings.problems += later_inputs(log)
        if env and log.spec.is_table:
            findings.warnings += TableMapping(log.spec, env).assumptions
    except (RunError, UsageError) as error:
        findings.problems.append(str(error))
    return findings
