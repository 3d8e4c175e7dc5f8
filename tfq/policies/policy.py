"""A policy to play with, wherever its model runs."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from tfq.policies.adapters import Bridged, Model
from tfq.policies.batches import read_rows, read_starts, with_room_for
from tfq.policies.metadata import GREEDY, INSPECT, LEARNED_ROWS, SAMPLE
from tfq.spaces.actions import for_env, for_step
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.spaces.rollout import Turn
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError
from tfq.utils.per_caller import PerCaller
from tfq.utils.processes import PerProcess, own_generator


def _learned_rows_in(folder: Path | None) -> bytes | None:
    return (folder / LEARNED_ROWS).read_bytes() if folder and (folder / LEARNED_ROWS).is_file() else None


log = logging.getLogger(__name__)


class Episode:
    """What a policy remembers for one caller."""

    def __init__(self, state_size: int) -> None:
        self.state = {STATE: np.zeros((1, state_size), np.float32)} if state_size else {}
        self.stack: Observation | None = None
        self.seat = 0
        self.by_seat: dict[int, Observation] = {}
        # The stacks and the state of `act_batch`, which has episodes of its own.
        self.remembered: Observation = {}
        self.has_begun = False


class LoadedPolicy:
    """Acts on raw observations. It keeps a recurrent state and a frame stack for each thread, task and process."""

    def __init__(
        self,
        model: Model,
        run_folder: Path | None = None,
        version: int | None = None,
        *,
        folder: Path | None = None,
        learned_rows: Callable[[], bytes | None] | None = None,
    ) -> None:
        """`folder` is that of its version on disk. A policy in training has none, and gives `learned_rows` itself."""
        self.folder = folder
        self.learned_rows = learned_rows or partial(_learned_rows_in, folder)
        self._model, self._run_folder, self._version = model, run_folder, version
        self._description, self._spec = model.description, model.description.spec
        self._random = PerProcess(own_generator)
        self._episodes = PerCaller(partial(Episode, self._description.state_size))
        self._has_acted = False
        self._has_warned = False

    @property
    def episode(self) -> Episode:
        """The caller's."""
        return self._episodes.get()

    @property
    def _state(self) -> Observation:
        return self.episode.state

    def reset(self) -> None:
        """Call it at the start of each episode."""
        self._episodes.renew().has_begun = True

    def act(self, observation: Any, *, action_mask: Any = None, stochastic: bool = False, epsilon: float = 0.0) -> Any:
        """The greedy action, a sampled one, or with probability `epsilon` a random legal one."""
        if not 0 <= epsilon <= 1:
            raise UsageError(f"epsilon must be from 0 to 1, not {epsilon}.")
        stacked = self._stacked(observation, action_mask)
        action = self._act_on(stacked, stochastic)
        self.episode.stack = stacked
        if epsilon and (random := self._random.get()).random() < epsilon:
            actions = self._spec.actions
            choice = actions.random_choice(1, stacked[MASK][None] if MASK in stacked else None, random)
            action = for_step(actions, actions.to_env(choice, np))[0]
        return self._for_caller(action)

    def act_batch(
        self, observations: Any, *, action_mask: Any = None, stochastic: bool = False, episode_start: Any = None
    ) -> Any:
        """What `act` gives for each row, from one call of the model. A Dict or Tuple action has rows in each leaf.

        A policy with a recurrent state or a frame stack needs `episode_start`, for all rows or for each. Where it is
        false, a row continues the episode of the same row in the last batch.
        """
        spec, actions = self._spec.observations, self._spec.actions
        signature = self._signature(stochastic)
        self._require_fitting_mask(action_mask)
        if episode_start is None and (self._state or spec.stacked):
            raise UsageError(
                "This policy remembers earlier steps, so it needs episode_start=: True where a row begins an episode, "
                "and False where it continues the same row of the last batch."
            )
        frames = read_rows(spec, observations, action_mask, self._description.state_size)
        rows = len(frames[spec.leaves[0].name])
        starts = read_starts(True if episode_start is None else episode_start, rows)
        if not rows:
            return for_env(actions, self._as_logged(np.empty((0, *actions.shape), actions.dtype)))
        memory = self._memory_for(frames, starts)
        outputs = self._model.run(signature, frames | memory)
        self.episode.remembered = memory | ({STATE: np.asarray(outputs[STATE])} if self._state else {})
        return for_env(actions, self._as_logged(np.array(outputs["action"], actions.dtype)))

    def _as_logged(self, actions: np.ndarray) -> np.ndarray:
        categories = self._spec.actions.categories
        return categories.array[actions] if categories else actions

    def _for_caller(self, action: Any) -> Any:
        """From one as a `CheckedEnv` takes it."""
        if self._spec.is_table:
            return self._as_logged(np.array([action])).item(0)
        return for_env(self._spec.actions, action)

    def _at(self, env: EnvSpec) -> "LoadedPolicy":
        """One that speaks a table's language needs an interpreter."""
        if self._spec.is_table:
            return LoadedPolicy(Bridged(self._model, env.with_frames(self._description.frame_stack)))
        if not self._spec.observations.chosen:
            return self
        fitted = LoadedPolicy(self._model)
        fitted._spec = self._spec.as_long_as(env)
        return fitted

    def _turn_to(self, turn: Turn) -> None:
        """Each agent of a team has a state of its own."""
        episode = self.episode
        episode.by_seat[episode.seat] = episode.state
        episode.seat = turn.seat
        blank = {name: np.zeros_like(state) for name, state in episode.state.items()}
        episode.state = blank if turn.is_first else episode.by_seat[turn.seat]

    def _memory_for(self, frames: Observation, starts: np.ndarray) -> Observation:
        """Each row's frame stacks, with the new frame, and its recurrent state."""
        stacked, going_on = self._spec.observations.stacked, ~starts
        memory = {leaf.name: frames[leaf.name][:, None].repeat(leaf.frames, 1) for leaf in stacked}
        if self._state:
            memory[STATE] = np.zeros((len(starts), self._description.state_size), np.float32)
        if not (memory and going_on.any()):
            return memory
        remembered = self.episode.remembered
        if (known := len(next(iter(remembered.values()), ()))) != len(starts):
            last = f"the last batch had {known:,} rows, and this has {len(starts):,}" if known else "none has begun"
            raise UsageError(f"episode_start says that a row continues its episode, but {last}.")
        for leaf in stacked:
            memory[leaf.name][going_on, :-1] = remembered[leaf.name][going_on, 1:]
        if self._state:
            memory[STATE][going_on] = remembered[STATE][going_on]
        return memory

    def inspect(self, observation: Any, *, action_mask: Any = None) -> dict[str, np.ndarray]:
        """What the policy has of `q_values`, `probabilities` and `value`. Its state does not advance."""
        outputs = self._run(INSPECT, stacked := self._stacked(observation, action_mask))
        chosen = self._spec.observations.chosen
        items = int(stacked[chosen.count]) if chosen and chosen.count else None
        return {name: rows[0, :items] if rows.ndim > 1 else rows[0] for name, rows in outputs.items() if name != STATE}

    def close(self) -> None:
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_fitting_mask(self, mask: Any) -> None:
        spec = self._spec.observations
        if mask is None and spec.mask_source in ("info", "method"):
            raise UsageError("This policy was trained with a mask of legal actions. Pass it as action_mask=.")
        if mask is not None and spec.mask_source is None:
            raise UsageError("This policy was trained without a mask, so it cannot honour action_mask=.")

    def _stacked(self, observation: Any, mask: Any) -> Observation:
        spec = self._spec.observations
        self._require_fitting_mask(mask)
        try:
            return spec.stack(self.episode.stack, with_room_for(spec, [observation]).flatten(observation, mask))
        except RunError as error:
            is_pair = isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)
            hint = " env.reset() returns (observation, info): pass the first." if is_pair else ""
            raise UsageError(f"The observation does not fit the policy: {error}.{hint}") from None

    def _signature(self, stochastic: bool) -> str:
        if stochastic and not self._description.can_sample:
            remedy = "Play it greedily, or export it with --explore."
            raise UsageError(f"A {self._description.algo} policy has no distribution to sample. {remedy}")
        return SAMPLE if stochastic else GREEDY

    def _act_on(self, stacked: Observation, stochastic: bool) -> Any:
        return for_step(self._spec.actions, self._advance(self._signature(stochastic), stacked)["action"])[0]

    def _advance(self, signature: str, stacked: Observation) -> dict[str, np.ndarray]:
        outputs = self._run(signature, stacked)
        if self._description.state_size or self._spec.observations.stacked:
            self._note_start(episode := self.episode)
            episode.state = {name: outputs[name] for name in episode.state}
        return outputs

    def _note_start(self, episode: Episode) -> None:
        """A program that hands one episode from thread to thread would otherwise lose its memory unseen."""
        is_new = not episode.has_begun
        episode.has_begun = True
        if is_new and self._has_acted and not self._has_warned:
            self._has_warned = True
            log.warning(
                "Another thread, task or process has called act without reset, and begins an episode of its own. "
                "This policy remembers earlier steps, so play each episode in one of them, and call reset there."
            )
        self._has_acted = True

    def _run(self, signature: str, stacked: Observation) -> dict[str, np.ndarray]:
        return self._model.run(signature, {name: value[None] for name, value in stacked.items()} | self._state)
