"""Between the table that a policy was learned from and another, which may have other categories, gaps and actions."""

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.policies.backends.rule_rows import UNKNOWN
from tfq.spaces.actions import ActionSpec
from tfq.spaces.categories import REFUSED
from tfq.spaces.observations import MASK, Leaf, Observation
from tfq.spaces.spec import EnvSpec
from tfq.spaces.table_columns import differ_in_categories
from tfq.utils.errors import UsageError


class TableMatch:
    """`is_refused` flags the log's rows that the policy would not act on, and `refusal` says why for the first."""

    def __init__(self, policy: EnvSpec, log: Dataset) -> None:
        self._ours, self._theirs = policy.actions, log.spec.actions
        self._sources: dict[Leaf, str] = {}
        self._codes: dict[str, np.ndarray] = {}
        self.is_refused, self.refusal = np.zeros(len(log.reward), bool), ""
        columns = {leaf.key.casefold(): leaf for leaf in log.spec.observations.leaves}
        for leaf in policy.observations.leaves:
            column = columns.get(leaf.key.casefold())
            if column is None or _kind(column) != _kind(leaf):
                raise UsageError(f"The policy observes the {_kind(leaf)} {leaf.label}, and {log.name} has none such.")
            self._meet(leaf, column, log.observation[column.name])
        if MASK in columns and not policy.observations.mask_source:
            raise UsageError(f"{log.name} has a mask of legal actions, and the policy was trained without.")
        if not (self._ours.has_space_of(self._theirs) or differ_in_categories(self._ours, self._theirs)):
            raise UsageError(f"The policy acts in {self._ours.summary}, but the log has {self._theirs.summary}.")

    def _meet(self, leaf: Leaf, column: Leaf, values: np.ndarray) -> None:
        self._sources[leaf] = column.name
        if leaf.categories:
            self._codes[leaf.name] = np.array(list(map(leaf.categories.find, column.categories)))
            is_refused = self._codes[leaf.name][values] == REFUSED
        elif column.may_lack and not leaf.may_lack:
            is_refused = np.isnan(values)
        else:
            return
        self.is_refused |= is_refused
        if self.refusal or not is_refused.any():
            return
        if leaf.categories:
            self.refusal = leaf.categories.refusal(column.categories[values[is_refused.argmax()]], leaf.label)
        else:
            self.refusal = f"{leaf.label} holds a missing value, which it never did in training"

    def inputs(self, logged: Observation) -> Observation:
        """A value that the policy would refuse is replaced by one that it takes."""
        inputs = {}
        for leaf, source in self._sources.items():
            if leaf.categories:
                inputs[leaf.name] = np.maximum(self._codes[leaf.name], 0)[logged[source]]
            else:
                inputs[leaf.name] = (
                    np.nan_to_num(logged[source]) if self.refusal and not leaf.may_lack else logged[source]
                )
        if MASK in inputs:
            places = self._ours.categories.places_in(self._theirs.categories)
            inputs[MASK] = np.where(places == REFUSED, 0, inputs[MASK][:, places])
        return inputs

    def for_policy(self, choices: np.ndarray) -> np.ndarray:
        return _translated(choices, self._theirs, self._ours)

    def for_log(self, choices: np.ndarray) -> np.ndarray:
        return _translated(choices, self._ours, self._theirs)


def _kind(leaf: Leaf) -> str:
    return "category" if leaf.categories else "mask" if leaf.name == MASK else "date" if leaf.span else "number"


def _translated(choices: np.ndarray, source: ActionSpec, target: ActionSpec) -> np.ndarray:
    """A category that the target lacks becomes `UNKNOWN`."""
    result = choices.copy()
    for component in range(len(source.categories_by_output)):
        places = source.categories_at(component).places_in(target.categories_at(component))
        result[..., component] = np.where(places == REFUSED, UNKNOWN, places)[choices[..., component].astype(int)]
    return result
