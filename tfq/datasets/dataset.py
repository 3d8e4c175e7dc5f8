"""Logged decisions as arrays, whatever they were read from."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from tfq.datasets.storage import ACTION, REAL, REWARD, TERMINATED, RowStorage
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import COST
from tfq.spaces.spec import EnvSpec
from tfq.spaces.table_columns import widened
from tfq.spaces.table_mapping import TableMapping

MOST_ROWS = 500_000_000


@dataclass(frozen=True)
class Dataset:
    """N rows, episode after episode, each in its order. An episode's last row may hold only its final observation."""

    name: str
    spec: EnvSpec  # of single frames
    observation: Observation  # [N, ...], by input name
    choice: np.ndarray  # [N, width]
    reward: np.ndarray  # [N]
    has_action: np.ndarray  # [N]
    terminated: np.ndarray  # [N], on the last row with an action
    probability: np.ndarray | None  # [N]
    starts: np.ndarray  # [episodes + 1]
    remarks: list[str] = field(default_factory=list)  # what the reader assumed or left out
    unpaid: np.ndarray | None = None  # [N]: decisions without an outcome, whose reward is a stand-in
    unplaced: float = 0.0  # the share of a decision log whose outcome is overdue, and which is left out
    own_values: Observation = field(default_factory=dict)  # of those inputs that float32 may have rounded
    cost: np.ndarray | None = None  # [N], if it was read for a cost limit
    has_rewards: bool = True  # a table for behaviour cloning may have none, and `reward` then holds zeros
    original: np.ndarray | None = None  # [episodes]: equal for an episode and its copies, if there are any

    @property
    def episodes(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def clusters(self) -> np.ndarray:
        """Numbers the episodes from 0, with one number for an episode and its copies."""
        return np.arange(self.episodes) if self.original is None else np.unique(self.original, return_inverse=True)[1]

    @cached_property
    def design_effect(self) -> float:
        """By this factor, copies make the variance of a mean larger than it seems (Kish 1965)."""
        return float(np.bincount(self.clusters)[self.clusters].mean())

    @cached_property
    def is_one_step(self) -> bool:
        """Whether each decision stands alone, as in a contextual bandit."""
        return bool(self.terminated[self.has_action].all())

    @cached_property
    def is_unpaid(self) -> np.ndarray:
        return np.zeros(len(self.reward), bool) if self.unpaid is None else self.unpaid

    @cached_property
    def real(self) -> np.ndarray:
        """The rows that can be learned from: they terminate, or the next row is their successor."""
        real = self.has_action.copy()
        last = self.starts[1:] - 1
        real[last] = self.terminated[last]
        return real

    @cached_property
    def ages(self) -> np.ndarray:
        """Each row's place in its episode."""
        return (np.arange(self.starts[-1]) - self.starts[:-1].repeat(np.diff(self.starts))).astype(np.int32)

    @cached_property
    def continues(self) -> np.ndarray:
        """The rows whose next row belongs to the same episode."""
        continues = np.ones(len(self.reward), bool)
        continues[self.starts[1:] - 1] = False
        return continues

    @cached_property
    def joined(self) -> "Dataset":
        """The same rows as a network takes them, which differs for a wide table alone."""
        spec = self.spec.observations
        if not spec.groups:
            return self
        return replace(self, spec=replace(self.spec, observations=spec.joined), observation=spec.join(self.observation))

    def storage(self, spec: EnvSpec) -> RowStorage:
        """Returns the same arrays as the rows of one environment, with as many frames as `spec` stacks."""
        leaves = spec.observations.leaves
        columns = {ACTION: self.choice, REWARD: self.reward, TERMINATED: self.terminated, REAL: self.real}
        return RowStorage(
            len(self.reward),
            1,
            observation={leaf.name: self.observation[leaf.name] for leaf in leaves},
            columns=columns | ({} if self.cost is None else {COST: self.cost}),
            continues=self.continues,
            frames={leaf.name: leaf.frames for leaf in leaves if leaf.frames > 1},
            dtypes={leaf.name: leaf.dtype for leaf in leaves if self.observation[leaf.name].dtype != leaf.dtype},
        )

    def observe(self, rows: np.ndarray, spec: EnvSpec) -> Observation:
        return self.storage(spec).observe(rows)

    def observe_as_logged(self, rows: np.ndarray) -> Observation:
        """Returns single frames for a rule, with the table's own numbers if it was read for rules."""
        return self.observe(rows, self.spec) | {name: values[rows] for name, values in self.own_values.items()}

    def sum_by_episode(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return self.starts.searchsorted(rows, "right") - 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what is learned from, so a file that is saved in another form or order keeps it."""
        digest = hashlib.sha256(json.dumps(self.spec.to_json()).encode())
        for array in (*self.observation.values(), self.choice, self.reward, self.real, self.terminated, self.starts):
            digest.update(np.ascontiguousarray(array).data)
        if self.cost is not None:
            digest.update(np.ascontiguousarray(self.cost).data)
        return digest.hexdigest()

    def of_episodes(self, is_kept: np.ndarray) -> Self:
        """Returns the log of the flagged episodes alone."""
        lengths = np.diff(self.starts)
        rows = np.flatnonzero(is_kept.repeat(lengths))
        return replace(
            self,
            observation={name: values[rows] for name, values in self.observation.items()},
            own_values={name: values[rows] for name, values in self.own_values.items()},
            choice=self.choice[rows],
            reward=self.reward[rows],
            has_action=self.has_action[rows],
            terminated=self.terminated[rows],
            probability=None if self.probability is None else self.probability[rows],
            unpaid=None if self.unpaid is None else self.unpaid[rows],
            cost=None if self.cost is None else self.cost[rows],
            starts=np.append(0, lengths[is_kept].cumsum()),
            original=None if self.original is None else self.original[is_kept],
        )

    def widened_to(self, old: EnvSpec) -> Self:
        """Returns a table's rows in columns that also take what an earlier table held, and suit its network."""
        if not (self.spec.is_table and old.is_table):
            return self
        spec, observation = widened(old.observations, self.spec.observations), {}
        before = {leaf.name: leaf.categories for leaf in self.spec.observations.leaves}
        for leaf in spec.leaves:
            values = self.observation[leaf.name]
            is_same = before[leaf.name] == leaf.categories
            observation[leaf.name] = values if is_same else before[leaf.name].places_in(leaf.categories)[values]
        return replace(self, spec=replace(self.spec, observations=spec), observation=observation)

    def in_terms_of(self, env: EnvSpec) -> Self:
        if not self.spec.is_table:
            return self
        bridge = TableMapping(self.spec, env := env.with_frames(1))
        observation, choice = bridge.observation_for_env(self.observation), bridge.choice_for_env(self.choice)
        remarks = [*self.remarks, *bridge.assumptions]
        own = self.own_values and bridge.observation_for_env(self.observation | self.own_values, floats="float64")
        return replace(self, spec=env, observation=observation, choice=choice, remarks=remarks, own_values=own)
