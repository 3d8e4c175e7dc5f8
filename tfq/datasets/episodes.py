"""From rows in any order to a `Dataset`, refusing those that contradict each other."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.sequence_batches import as_stored, with_list_mask
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UnfitData


@dataclass
class RawRows:
    """Rows as they stand in the source. An empty number is NaN."""

    spec: EnvSpec
    observation: Observation
    choice: np.ndarray
    has_action: np.ndarray
    reward: np.ndarray
    probability: np.ndarray | None
    terminated: np.ndarray | None
    truncated: np.ndarray | None
    episode: np.ndarray | None
    order: np.ndarray | None
    is_unpaid: np.ndarray | None = None
    cost: np.ndarray | None = None
    own_values: Observation = field(default_factory=dict, init=False)

    def arrays(self) -> list[np.ndarray]:
        return [*self.observation.values(), *(each for each in vars(self).values() if isinstance(each, np.ndarray))]

    def keep(self, rows: np.ndarray) -> None:
        """Keeps these rows, one array at a time, so that the memory is not needed twice."""
        for members in (self.observation, self.own_values, vars(self)):
            for name in list(members):
                if isinstance(members[name], np.ndarray):
                    members[name] = members[name].take(rows, 0)

    def narrow(self, names: list[str]) -> None:
        """Turns these inputs from float64 to float32, and keeps the own values of each that had more digits.

        What was written from float32 is float32 for a rule too, as the environment gave it.
        """
        for name in names:
            wide = self.observation[name]
            self.observation[name] = narrow = wide.astype(np.float32)
            is_rounded = wide != narrow
            if any(float(str(value)) != own for value, own in zip(narrow[is_rounded], wide[is_rounded], strict=True)):
                self.own_values[name] = wide


Place = Callable[[int, str], str]
"""Names a row of the source, and the column that has a role such as `reward`."""


class _Checks:
    def __init__(self, place: Place) -> None:
        self._place = place
        self.origins: np.ndarray | None = None

    def where(self, is_meant: np.ndarray, role: str) -> str:
        row = int(is_meant.argmax())
        return self._place(row if self.origins is None else int(self.origins[row]), role)

    def refuse(self, is_wrong: np.ndarray, role: str, problem: str) -> None:
        if count := int(is_wrong.sum()):
            more = f" The same goes for {count - 1:,} more." * (count > 1)
            raise UnfitData(f"{self.where(is_wrong, role)}: {problem}.{more}")


def assemble_dataset(name: str, rows: RawRows, place: Place, remarks: list[str]) -> Dataset:
    checks = _Checks(place)
    _settle_lists(rows, checks)
    _require_whole_decisions(rows, checks)
    if rows.episode is None:
        checks.refuse(~rows.has_action, "action", "it is empty, and without episodes each row is a decision")
        if rows.terminated is not None:
            checks.refuse(~rows.terminated, "terminated", "this episode goes on, so name the column of episodes")
        elif rows.truncated is not None:
            checks.refuse(rows.truncated, "truncated", "an episode is cut off here, so name the column of episodes")
        rows.episode = np.arange(len(rows.reward), dtype=np.int32)
        if rows.order is not None:
            rows.episode[rows.order.argsort(kind="stable")] = rows.episode.copy()
    _sort(rows, checks, remarks)
    is_last = np.append(rows.episode[1:] != rows.episode[:-1], True)
    rows.terminated = _terminations(rows, is_last, checks)
    _require_observations_in_space(rows, checks)
    if lone := np.count_nonzero(is_lone := is_last & np.roll(is_last, 1) & ~rows.has_action):
        remarks.append(f"{lone:,} episodes have no action and are left out, such as {checks.where(is_lone, 'action')}.")
        rows.keep(np.flatnonzero(~is_lone))
        is_last = is_last[~is_lone]
    starts = np.append(0, np.flatnonzero(is_last) + 1)
    log = Dataset(
        name,
        rows.spec,
        rows.observation,
        rows.choice,
        rows.reward,
        rows.has_action,
        rows.terminated,
        rows.probability,
        starts,
        remarks,
        unpaid=rows.is_unpaid,
        own_values=rows.own_values,
        cost=rows.cost,
    )
    if not log.real.any():
        raise UnfitData(
            f"{name} has no step to learn from: no row terminates or has a successor in its episode. If each decision "
            "is a whole episode, say so with `terminated`: a column of the table or of its outcomes, and an argument "
            "of a policy's outcome(). Otherwise give an episode's rows the same `episode`, as one reset does in a log."
        )
    return log


def _settle_lists(rows: RawRows, checks: _Checks) -> None:
    spec = rows.spec.observations
    for items in (each for each in spec.lists if each.count):
        count, most = rows.observation[items.count], min(items.length, items.limit)
        checks.refuse((count < 0) | (count > most), items.count, f"it must be from 0 to {most:,}")
    rows.observation |= as_stored(spec, with_list_mask(spec, rows.observation))


def _require_whole_decisions(rows: RawRows, checks: _Checks) -> None:
    acts, is_unpaid = rows.has_action, np.isnan(rows.reward)
    checks.refuse(acts & is_unpaid, "reward", "it is empty, though the row has an action")
    checks.refuse(~acts & ~is_unpaid & (rows.reward != 0), "action", "it is empty, though the row has a reward")
    actions = rows.spec.actions
    if (chance := rows.probability) is not None:
        is_sound = (chance > 0) & ((chance <= 1 + 1e-6) | (not actions.is_discrete))
        checks.refuse(acts & ~is_sound, "probability", f"it must be above 0{', and at most 1' * actions.is_discrete}")
    rows.choice[~acts], rows.reward[~acts] = 0, 0
    if rows.cost is not None:
        checks.refuse(acts & np.isnan(rows.cost), "cost", "it is empty, though the row has an action. Give 0 for none")
        rows.cost[~acts] = 0
    if MASK in rows.observation:
        is_legal = actions.allows(rows.choice, rows.observation[MASK])
        checks.refuse(acts & ~is_legal, "action", "the mask of this row forbids this action")


def _sort(rows: RawRows, checks: _Checks, remarks: list[str]) -> None:
    assert rows.episode is not None
    key = rows.episode.astype(np.int64)
    if rows.order is not None:
        key *= int(rows.order.max()) + 1
        key += rows.order
    if (key[1:] < key[:-1]).any():
        checks.origins = key.argsort(kind="stable").astype(np.int32)
        key.sort()
        rows.keep(checks.origins)
    if rows.order is None or not (is_tied := np.append(False, key[1:] == key[:-1])).any():
        return
    del key
    tied, is_copy = np.flatnonzero(is_tied), is_tied.copy()
    for array in rows.arrays():
        ours, before = array[tied].reshape(len(tied), -1), array[tied - 1].reshape(len(tied), -1)
        is_copy[tied] &= ((ours == before) | ((ours != ours) & (before != before))).all(1)
    if count := np.count_nonzero(is_tied := is_tied & ~is_copy):
        remarks.append(
            f"{count:,} duplicate steps share their episode and their place in it with another row, and keep the "
            f"order of the file. The first is {checks.where(is_tied, 'order')}."
        )
    if count := np.count_nonzero(is_copy):
        remarks.append(
            f"{count:,} duplicate steps repeat another row exactly, and are left out. "
            f"The first is {checks.where(is_copy, 'order')}."
        )
        rows.keep(kept := np.flatnonzero(~is_copy))
        checks.origins = kept if checks.origins is None else checks.origins[kept]


def _terminations(rows: RawRows, is_last: np.ndarray, checks: _Checks) -> np.ndarray:
    acts = rows.has_action
    checks.refuse(~acts & ~is_last, "action", "it is empty, which only an episode's last row may be")
    goes_on = ~is_last & np.roll(acts, -1)
    for role, flags in (("terminated", rows.terminated), ("truncated", rows.truncated)):
        if flags is not None:
            problem = "the episode ends here, yet it has later rows. Give each episode a name of its own"
            checks.refuse(flags & goes_on, role, problem)
    if rows.terminated is None:
        return acts & is_last.all() & (True if rows.truncated is None else ~rows.truncated)
    # The flag may stand on the row of the final observation.
    return acts & (rows.terminated | (~is_last & np.roll(rows.terminated & ~acts, -1)))


def _require_observations_in_space(rows: RawRows, checks: _Checks) -> None:
    """An observation after a termination is exempt, since nothing is learned from it."""
    assert rows.terminated is not None
    is_unused = ~rows.has_action & np.roll(rows.terminated, 1)
    for leaf in rows.spec.observations.leaves:
        values = rows.observation[leaf.name]
        if leaf.kind != "box":
            is_outside = ((values < leaf.limits[0]) | (values > leaf.limits[1])).reshape(len(values), -1).any(1)
            checks.refuse(is_outside & ~is_unused, leaf.key, "it holds a value outside its space")
            values[is_outside] = leaf.limits[0]
    if MASK in rows.observation:
        actions = rows.spec.actions.discrete
        assert actions
        mask, finals = rows.observation[MASK], np.flatnonzero(~rows.has_action)
        # As when playing: a final observation is valued over all actions, if its mask allows none.
        mask[finals[~np.maximum.reduceat(mask[finals], actions.offsets, 1).all(1)]] = 1
