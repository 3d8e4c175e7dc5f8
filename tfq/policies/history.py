"""What a policy remembers of its episodes at inference: frame stacks and the recurrent state."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfq.spaces.action_memory import ActionMemory
from tfq.spaces.observations import STATE, Leaf, Observation
from tfq.utils.errors import UsageError


class History:
    """Each row is an episode of its own. An input that depends on earlier steps is one more array in `kept`."""

    def __init__(self, stacked: Sequence[Leaf], state_size: int) -> None:
        """`stacked` holds the leaves that arrive one frame at a time, and that the backend takes as stacks."""
        self._stacked = stacked
        self._state_size = state_size
        self.is_needed = bool(stacked or state_size)
        self.kept: Observation = {}
        self._earlier_state: np.ndarray | None = None

    def inputs_for(self, frames: Observation, starts: np.ndarray | None = None) -> Observation:
        """Returns a backend's inputs for the next step, and remembers nothing yet.

        `starts` flags the rows that begin an episode. Without it, all rows go on, or begin if nothing is kept.
        """
        if not self.is_needed:
            return frames
        if starts is None:
            return frames | (self._continued(frames) if self.kept else self._begun(frames))
        memory = self._begun(frames)
        if not starts.all():
            self._require_rows(len(starts))
            for name, continued in self._continued(frames).items():
                memory[name][~starts] = continued[~starts]
        return frames | memory

    def remember(self, inputs: Observation, outputs: Mapping[str, np.ndarray]) -> None:
        """Moves on by the step that has had these inputs and outputs."""
        if self.is_needed:
            self.kept = {leaf.name: inputs[leaf.name] for leaf in self._stacked}
            if self._state_size:
                self.kept[STATE] = np.asarray(outputs[STATE])
                self._earlier_state = inputs[STATE]

    def correct(self, memory: ActionMemory | None, choice: np.ndarray) -> None:
        """Tells a policy which remembers its actions that the last step has taken this choice, and not its own."""
        if memory and self._earlier_state is not None:
            taken = memory.after(self._earlier_state[:, -memory.size :], choice)
            self.kept[STATE] = np.concatenate([self.kept[STATE][:, : -memory.size], taken], 1)

    def keep_rows(self, rows: np.ndarray) -> None:
        """Drops the other episodes, for a batch that shrinks as they end."""
        self.kept = {name: values[rows] for name, values in self.kept.items()}

    def _begun(self, frames: Observation) -> Observation:
        memory = {leaf.name: frames[leaf.name][:, None].repeat(leaf.frames, 1) for leaf in self._stacked}
        if self._state_size:
            memory[STATE] = np.zeros((len(next(iter(frames.values()))), self._state_size), np.float32)
        return memory

    def _continued(self, frames: Observation) -> Observation:
        memory = dict(self.kept)
        for leaf in self._stacked:
            memory[leaf.name] = np.concatenate([memory[leaf.name][:, 1:], frames[leaf.name][:, None]], 1)
        return memory

    def _require_rows(self, rows: int) -> None:
        known = len(next(iter(self.kept.values()), ()))
        if known != rows:
            last = f"the last batch had {known:,} rows, and this has {rows:,}" if known else "none has begun"
            raise UsageError(f"episode_start says that a row continues its episode, but {last}.")


def newest_frames(stacked: Sequence[Leaf], rows: Observation) -> Observation:
    """Returns a batch with one frame in place of each stack."""
    return rows | {leaf.name: rows[leaf.name][:, -1] for leaf in stacked}
