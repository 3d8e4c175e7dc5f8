"""Whole episodes in a batched environment: many in lockstep, or one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfq.envs.batched.envs import BatchedEnvs
from tfq.envs.batched.observer import RawRows
from tfq.envs.checked_env import CheckedEnv, Outcome, Steps
from tfq.envs.factory import NUM_ENVS
from tfq.envs.infos import some_infos
from tfq.envs.instances import layers_of

# Episodes depend on the size of their batch, so there are only two sizes: for a few episodes, and for more.
FEW_COPIES, MANY_COPIES = 16, 128
# Where each copy is an ordinary one, and perhaps a process.
_ORDINARY_COPIES = 8


class LockstepBatch:
    """The first episode of some copies after one reset. The other copies have to move too, and play at random."""

    def __init__(self, envs: BatchedEnvs, seeds: Sequence[int], rows: Sequence[int]) -> None:
        self._envs, self._seeds, self._rows = envs, seeds, np.array(rows)
        self.size = len(rows)

    @property
    def raw(self) -> Sequence[Any]:
        return RawRows(self._envs.raw, self._rows)

    def reset(self) -> Steps:
        envs, seed = self._envs, int(self._seeds[0])
        steps = envs.reset(np.resize(self._seeds, envs.n_envs).tolist() if envs.seeds_each_copy else seed)
        self._idling, self._luck = np.random.default_rng(seed), np.random.default_rng([seed, 1])
        self._generators = [
            each
            for layer in layers_of(envs.env)
            for each in vars(layer).values()
            if isinstance(each, np.random.Generator)
        ]
        return self._of_our_rows(steps)

    def step(self, actions: Sequence[Any]) -> Steps:
        envs, given = self._envs, np.asarray(actions)
        if envs.is_restart_due:
            envs.restart()
        if len(self._rows) < envs.n_envs:
            ours, given = given, envs.random_actions(self._idling)
            given[self._rows] = ours
        # Copies draw from one generator, so one that ends early would shift the luck of all others from then on.
        for generator in self._generators:
            generator.bit_generator.state = type(generator.bit_generator)(self._luck.integers(2**63)).state
        return self._of_our_rows(envs.advance(given))

    def keep(self, rows: np.ndarray) -> None:
        self._rows = self._rows[rows]

    def _of_our_rows(self, steps: Steps) -> Steps:
        rows, (observation, *columns, infos) = self._rows, steps
        if len(rows) == self._envs.n_envs:
            return steps
        reward, terminated, truncated = (np.asarray(column)[rows] for column in columns)
        ours = {name: values[rows] for name, values in observation.items()}
        return ours, reward, terminated, truncated, some_infos(infos, rows)


class FirstOfBatch(CheckedEnv):
    """A batched environment's first copy, for whatever plays one episode at a time. It is the way to the others too."""

    def __init__(self, batch: BatchedEnvs) -> None:
        self.batch, self.recipe, self.spec, self.hazards = batch, batch.recipe, batch.spec, batch.hazards
        self.observation_space, self.action_space = batch.env.single_observation_space, batch.env.single_action_space
        self._wider: dict[int, BatchedEnvs] = {}
        self._follow_batch()

    def _follow_batch(self) -> None:
        """A reset may have made the environment anew."""
        self.opened = self.batch.opened
        self.env, self.surroundings = self.opened.env, self.opened.surroundings

    @property
    def raw_observation(self) -> Any:
        return self._episode.raw[0]

    def reset(self, seed: int) -> Outcome:
        self._episode = LockstepBatch(self.batch, [seed], [0])
        outcome = _only_row(self._episode.reset())
        self._follow_batch()
        return outcome

    def step(self, action: Any) -> Outcome:
        return _only_row(self._episode.step([action]))

    def locksteps(self, seeds: Sequence[int], together: bool) -> Iterator[LockstepBatch]:
        """One at a time, each episode has the same place in the same batch as it has in lockstep."""
        envs = self.batch_for(len(seeds))
        for start in range(0, len(seeds), envs.n_envs):
            batch_seeds = seeds[start : start + envs.n_envs]
            rows = range(len(batch_seeds))
            for played in [rows] if together else ([row] for row in rows):
                yield LockstepBatch(envs, batch_seeds, played)

    def batch_for(self, episodes: int) -> BatchedEnvs:
        if not self.recipe.takes(NUM_ENVS):
            return self.batch
        size = _ORDINARY_COPIES if self.batch.seeds_each_copy else FEW_COPIES if episodes <= FEW_COPIES else MANY_COPIES
        if size not in self._wider:
            self._wider[size] = BatchedEnvs(replace(self.recipe, num_envs=size))
        return self._wider[size]

    def close(self) -> None:
        while self._wider:
            self._wider.popitem()[1].close()
        self.batch.close()


def _only_row(steps: Steps) -> Outcome:
    observation, reward, terminated, truncated, infos = steps
    frame = {name: rows[0, ...] for name, rows in observation.items()}
    return frame, float(reward[0]), bool(terminated[0]), bool(truncated[0]), infos[0]
