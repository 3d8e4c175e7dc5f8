"""Whole episodes that begin together, so that one call of a policy serves them all."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from tfq.envs.batched.episodes import FirstOfBatch
from tfq.envs.checked_env import CheckedEnv, Steps
from tfq.envs.diagnostics.shared_state import MOST_STEPS, Sharing, Trial, generators_kept, play_through, sharing
from tfq.envs.turns import open_copy
from tfq.envs.vector.sync import stacked_outcomes
from tfq.utils.machine import available_bytes

MOST_COPIES = 32
# Fewer episodes would not repay the trial of whether copies disturb each other.
_FEWEST_EPISODES = 8
# Beside a slower step, the call of a policy hardly counts. Such an environment may also be a real plant.
_SLOWEST_STEP = 500e-6
_SECONDS_FOR_COPIES, _SHARE_OF_MEMORY = 3.0, 0.25
_TRIAL = Trial(longest=MOST_STEPS, steps=100)


class Lockstep(Protocol):
    """Each row is one episode. No copy plays a second, since taking the first to finish would favour short ones."""

    size: int

    @property
    def raw(self) -> Sequence[Any]:
        """Each row's observation as the environment gave it."""

    def reset(self) -> Steps: ...

    def step(self, actions: Sequence[Any]) -> Steps: ...

    def keep(self, rows: np.ndarray) -> None:
        """Drops the episodes that are not flagged."""


class LockstepCopies:
    """Ordinary copies, in which an episode depends on its own seed alone."""

    def __init__(self, copies: Sequence[CheckedEnv], seeds: Sequence[int]) -> None:
        self._playing, self._seeds = copies[: len(seeds)], seeds
        self.size = len(seeds)
        # The fastest step says what the environment takes, however busy the machine is.
        self.fastest_step = np.inf

    @property
    def raw(self) -> Sequence[Any]:
        return [env.raw_observation for env in self._playing]

    def reset(self) -> Steps:
        return stacked_outcomes([env.reset(seed) for env, seed in zip(self._playing, self._seeds, strict=True)])

    def step(self, actions: Sequence[Any]) -> Steps:
        started = time.perf_counter()
        outcomes = [env.step(action) for env, action in zip(self._playing, actions, strict=True)]
        self.fastest_step = min(self.fastest_step, time.perf_counter() - started)
        return stacked_outcomes(outcomes)

    def keep(self, rows: np.ndarray) -> None:
        self._playing = [self._playing[row] for row in np.flatnonzero(rows).tolist()]


def locksteps(env: CheckedEnv, seeds: Sequence[int], together: bool) -> Iterator[Lockstep]:
    """Yields the episodes in order, in groups if `together`. Each group has to be played before the next is drawn."""
    # Only the first copy of a batch is drawn.
    if isinstance(env, FirstOfBatch) and (together or not env.recipe.kwargs.get("render_mode")):
        yield from env.locksteps(seeds, together)
        return
    copies, start = [env], 0
    while start < len(seeds):
        yield (group := LockstepCopies(copies, seeds[start : start + len(copies)]))
        start += group.size
        if together and len(copies) == 1 and group.fastest_step < _SLOWEST_STEP:
            copies = [env, *_peers_of(env, len(seeds) - start)]


def _peers_of(env: CheckedEnv, episodes: int) -> list[CheckedEnv]:
    """Returns further copies, where that is safe and pays."""
    if episodes < _FEWEST_EPISODES or env.spec.agents:
        return []
    wanted = min(episodes, MOST_COPIES) - 1
    if env.takes_peers and len(env.peers) < wanted:
        # A constructor may seed or use the global generators, from which training may draw.
        with generators_kept():
            env.takes_peers = _open_peers(env, wanted)
    return env.peers[:wanted]


def _open_peers(env: CheckedEnv, count: int) -> bool:
    """Returns whether there could be more. The first two are tried against each other, which leaves `env` as it is."""
    deadline, least_memory = time.monotonic() + _SECONDS_FOR_COPIES, (1 - _SHARE_OF_MEMORY) * available_bytes()

    def add_one() -> bool:
        # One copy works, so whatever keeps another from being made only means that there are no more.
        with suppress(Exception):
            env.peers.append(open_copy(env.recipe))
            return time.monotonic() < deadline and available_bytes() > least_memory
        return False

    if not env.peers and not (add_one() and add_one() and _are_independent(*env.peers)):
        env.close_peers()
        return False
    has_room = True
    while has_room and len(env.peers) < count:
        has_room = add_one()
    if any(peer.spec != env.peers[0].spec for peer in env.peers):
        env.close_peers()
        return False
    return has_room


def _are_independent(one: CheckedEnv, other: CheckedEnv) -> bool:
    """Says whether a seed gives the same episode in either, whatever the other does meanwhile."""
    first = play_through(one, _TRIAL)
    if first is None or first != play_through(other, _TRIAL):
        return False
    return sharing(one, other, _TRIAL, finds_cause=False) is Sharing.NOTHING
