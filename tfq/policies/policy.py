"""The one kind of policy that tfq plays, scores and compares: a backend, and where it came from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np

from tfq.envs.factory import EnvSource
from tfq.policies.actor import Actor
from tfq.policies.backends.base import Backend, Model
from tfq.policies.metadata import LEARNED_ROWS, Description
from tfq.spaces.sequence_spaces import NO_LISTS, ListOptions
from tfq.spaces.spec import EnvSpec, require_same_spaces
from tfq.utils.errors import UsageError


@dataclass(frozen=True, eq=False)
class InferencePolicy:
    """It remembers no episode, so any number of actors may share it."""

    backend: Backend
    label: str | None = None  # the source, as the user gave it
    folder: Path | None = None  # of its version on disk
    run_folder: Path | None = None  # if it was loaded as a run
    version: int | None = None
    read_learned_rows: Callable[[], bytes | None] | None = None  # for a policy in training, which has no folder
    env: EnvSource | None = None  # that a baseline was loaded with
    lists: ListOptions = NO_LISTS  # how a baseline reads that environment's lists

    @property
    def name(self) -> str:
        return self.label or self.backend.name

    @property
    def spec(self) -> EnvSpec:
        return self.backend.spec

    @property
    def description(self) -> Description | None:
        """Returns what a trained policy says of itself. A baseline has no description."""
        return self.backend.description if isinstance(self.backend, Model) else None

    def learned_rows(self) -> bytes | None:
        """Returns the stored hashes of the logged rows that it has learned from."""
        if self.read_learned_rows:
            return self.read_learned_rows()
        file = self.folder and self.folder / LEARNED_ROWS
        return file.read_bytes() if file and file.is_file() else None

    def bind(
        self,
        spec: EnvSpec,
        *,
        stochastic: bool = False,
        seed: int | np.random.Generator = 0,
        action_space: gym.Space | None = None,
    ) -> Actor:
        """Returns an actor for environments with these spaces, or raises `UsageError` if it cannot play there.

        `seed` gives the draws that tfq makes itself. A rule's answers are checked against `action_space`.
        """
        backend = self.backend.at(spec, action_space)
        spec = spec.without(backend.critic_inputs)
        own = backend.spec.as_long_as(spec)
        require_same_spaces(own, spec.with_frames(max(leaf.frames for leaf in own.observations.leaves)))
        if spec.agents and backend.has_hidden_state:
            raise UsageError(f"{backend.name} has a reset method, so it plays one agent at a time, and no team.")
        return Actor(backend, own, spec.observations.stacked, stochastic, np.random.default_rng(seed))

    def close(self) -> None:
        self.backend.close()


def policy_behind(source: object) -> InferencePolicy | None:
    """Returns the policy that an object stands for, as `os.fspath` does for a path. A `LoadedPolicy` stands for one."""
    if isinstance(source, InferencePolicy):
        return source
    unwrap = getattr(type(source), "__tfq_policy__", None)
    return unwrap(source) if unwrap else None
