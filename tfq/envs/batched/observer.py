"""The observations of all copies at once: flattened, checked, masked and stacked."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfq.envs.observer import LATE_MASK
from tfq.spaces.action_leaves import flat_mask
from tfq.spaces.observations import MASK, Leaf, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UnfitEnvironment

log = logging.getLogger(__name__)


class BatchObserver:
    """It does for a batch what an `Observer` does for one copy."""

    def __init__(self, spec: EnvSpec, n_envs: int, is_strict: bool) -> None:
        self._observations, self._picks, self._n_envs = spec.observations, spec.actions.discrete, n_envs
        self._is_strict = is_strict
        self._awaits_mask = bool(self._picks) and not spec.observations.mask_source

    def frames(self, raw: Any, mask: Any, terminated: np.ndarray, is_final: np.ndarray) -> Observation:
        """Returns checked copies. `mask` is the one from `info` or from the method, if there is any."""
        if mask is not None and self._awaits_mask:
            self._note_late_mask()
        return {
            leaf.name: self._mask(raw, mask, is_final) if leaf.name == MASK else self._rows(leaf, raw, terminated)
            for leaf in self._observations.leaves
        }

    def with_final(
        self, frames: Observation, final: Any, mask: Any, terminated: np.ndarray, rows: np.ndarray
    ) -> Observation:
        """Puts `info["final_obs"]` in place of the new episodes' first frames. Without a mask, all is legal there."""
        spec, everybody = self._observations, np.ones_like(rows)
        if _is_ragged(final):
            # Gymnasium's own classes give an object for each copy that has ended.
            frames = {name: values.copy() for name, values in frames.items()}
            for row in np.flatnonzero(rows).tolist():
                for leaf in spec.seen:
                    value = leaf.pick(final[row])
                    frames[leaf.name][row] = leaf.convert(spec.flat_mask(value) if leaf.name == MASK else value, False)
        else:
            frames = overlaid(frames, self.frames(final, mask, terminated | ~rows, everybody), rows)
        if spec.mask_source == "observation":
            self._free_final_rows(frames[MASK], rows)
        elif spec.mask_source:
            frames[MASK][rows] = self._mask(None, mask, everybody)[rows]
        return frames

    def stacked(self, previous: Observation, frames: Observation, begins: np.ndarray) -> Observation:
        """Appends a frame to each stack, oldest first. An episode begins with its first frame repeated."""
        stacks = dict(frames)
        for leaf in self._observations.stacked:
            newest = frames[leaf.name][:, None]
            older = previous[leaf.name][:, 1:] if previous else newest.repeat(leaf.frames - 1, 1)
            stacks[leaf.name] = np.concatenate([older, newest], 1)
            stacks[leaf.name][begins] = newest[begins]
        return stacks

    def _rows(self, leaf: Leaf, raw: Any, terminated: np.ndarray) -> np.ndarray:
        """Nothing is learned from a terminal observation, so its values may be out of range."""
        try:
            given = np.asarray(leaf.pick(raw))
            rows = given.astype(leaf.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise RunError(f"{leaf.label} cannot be read as {leaf.dtype}: {error}") from None
        if rows.shape != (shape := (self._n_envs, *leaf.frame_shape)):
            raise RunError(f"{leaf.label} has shape {rows.shape}, but num_envs and its space say {shape}")
        if leaf.dtype != "float32" and not leaf.holds(given[~terminated]):
            raise RunError(f"{leaf.label} holds a value outside its space, or one that is no whole number")
        return rows

    def _mask(self, raw: Any, given: Any, is_final: np.ndarray) -> np.ndarray:
        spec = self._observations
        shape = (self._n_envs, *spec.mask_leaf.shape)
        if spec.mask_source == "observation":
            given = spec.mask_leaf.pick(raw)
        mask = np.zeros(shape, np.int8) if given is None else self._joined(given)
        if mask.shape != shape:
            raise RunError(f"{MASK!r} has shape {mask.shape}, but one entry for each copy and action makes {shape}")
        if mask.dtype != bool and not spec.mask_leaf.holds(mask):
            raise RunError(f"{MASK!r} holds values other than 0 and 1")
        mask = mask.astype(np.int8)
        self._free_final_rows(mask, is_final)
        return mask

    def _free_final_rows(self, mask: np.ndarray, is_final: np.ndarray) -> None:
        """A final observation may allow nothing, and then counts as allowing all."""
        assert self._picks
        is_stuck = ~np.maximum.reduceat(mask, self._picks.offsets, 1).all(1)
        if (is_stuck & ~is_final).any():
            raise RunError(f"{MASK!r} is missing or allows no action, though the episode goes on")
        mask[is_stuck] = 1

    def _joined(self, mask: Any) -> np.ndarray:
        spec = self._observations
        if _is_ragged(mask):
            nothing = np.zeros(spec.mask_leaf.shape, np.int8)
            return np.array([nothing if each is None else spec.flat_mask(each) for each in mask])
        if spec.parts and isinstance(mask, Mapping | tuple):
            return np.asarray(flat_mask(spec.parts, _without_presence(mask), _side_by_side))
        return _side_by_side(mask)

    def _note_late_mask(self) -> None:
        if self._is_strict:
            raise UnfitEnvironment(LATE_MASK)
        self._awaits_mask = False
        log.warning(LATE_MASK)


def overlaid(observation: Observation, other: Observation, rows: np.ndarray) -> Observation:
    """Returns `observation`, with the flagged rows of `other`."""
    return {name: np.where(rows, other[name].T, values.T).T for name, values in observation.items()}


def _is_ragged(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _side_by_side(mask: Any) -> np.ndarray:
    """A tuple holds the rows of each component."""
    if isinstance(mask, tuple):
        return np.concatenate([_side_by_side(part) for part in mask], 1)
    rows = np.atleast_1d(mask)
    return rows.reshape(len(rows), -1)


def _without_presence(mask: Any) -> Any:
    """Beside each key of an `info`, Gymnasium flags under `_key` the copies that gave it."""
    if not isinstance(mask, Mapping):
        return mask
    flags = {f"_{key}" for key in mask}
    return {key: _without_presence(value) for key, value in mask.items() if key not in flags}


class RawRows(Sequence[Any]):
    """Some copies' observations as the environment gave them. Only a rule reads them, so each is cut out on demand."""

    def __init__(self, raw: Any, rows: np.ndarray) -> None:
        self._raw, self._rows = raw, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return _row_of(self._raw, self._rows[index])


def _row_of(raw: Any, row: int) -> Any:
    if isinstance(raw, Mapping):
        return {key: _row_of(value, row) for key, value in raw.items()}
    return tuple(_row_of(value, row) for value in raw) if isinstance(raw, tuple) else np.asarray(raw)[row]
