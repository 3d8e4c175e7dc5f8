"""A Minari data set, read by Minari."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tfq.datasets.dataset import MOST_ROWS, Dataset
from tfq.datasets.episodes import RawRows, assemble_dataset
from tfq.spaces.action_leaves import flat_mask, flattened
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.observations import MASK, Leaf, MaskSource, ObservationSpec
from tfq.spaces.paths import walk
from tfq.spaces.spec import EnvSpec, require_same_spaces
from tfq.utils.errors import RunError, TfqError, UnfitData, import_extra
from tfq.utils.machine import require_room


def read_minari(name: str, folder: Path, env: EnvSpec | None, cost_key: str | None, for_rules: bool) -> Dataset:
    minari = import_extra("minari", "data", "A Minari data set")
    try:
        stated = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not stated.keys() >= {"observation_space", "action_space"}:
            # Minari would import and run whatever the file names as its environment.
            raise ValueError("it does not state its spaces")
        dataset = minari.MinariDataset(folder)
        log = _read(name, dataset, env, cost_key, for_rules)
        is_image = minari.dataset.minari_storage.is_image_space
        if stated.get("jpeg_encoding", True) and any(is_image(part) for _, part in walk(dataset.observation_space)):
            log.remarks.append(
                f"{name} stores its images as JPEG, so they differ a little from those that the policy will see. "
                "For exact ones, collect it with jpeg_encoding=False."
            )
        return log
    except (TfqError, MemoryError):
        raise
    # Damage shows as errors of many kinds, in Minari, h5py and Arrow.
    except Exception as error:
        raise UnfitData(f"Cannot read the Minari data set {name}: {error or repr(error)}") from error


def _read(name: str, dataset: Any, env: EnvSpec | None, cost_key: str | None, for_rules: bool) -> Dataset:
    spec, count = _spec_of(name, dataset, env), dataset.total_steps + dataset.total_episodes
    if count > MOST_ROWS:
        raise UnfitData(f"{name} has {count:,} rows, and the limit is {MOST_ROWS:,}.")
    leaves, actions = spec.observations.leaves, spec.actions
    doubles = [path for path, part in walk(dataset.observation_space) if part.dtype == np.float64]
    wide = [leaf.name for leaf in leaves if for_rules and leaf.path in doubles]
    dtypes = {leaf.name: np.dtype("float64" if leaf.name in wide else leaf.dtype) for leaf in leaves}
    require_room({name: count * sum(math.prod(leaf.shape) * dtypes[leaf.name].itemsize for leaf in leaves)})
    observation = {leaf.name: np.zeros((count, *leaf.shape), dtypes[leaf.name]) for leaf in leaves}
    action, reward = np.zeros((count, actions.width)), np.zeros(count, np.float32)
    cost = np.zeros(count if cost_key else 0, np.float32)
    acts, terminated, truncated = np.zeros((3, count), bool)
    episode, starts = np.zeros(count, np.int32), [0]

    def place(row: int, role: str) -> str:
        return f"{name}, episode {episode[row]:,}, step {row - starts[episode[row]]:,}, {role}"

    for index, each in enumerate(dataset.iterate_episodes()):
        start, end = starts[-1], starts[-1] + len(each.rewards)
        starts.append(end + 1)
        episode[start : end + 1], acts[start:end] = index, True
        try:
            for leaf in leaves:
                observation[leaf.name][start : end + 1] = _frames(each, leaf, spec.observations)
            taken = flattened(actions.parts, each.actions, (end - start,)) if actions.parts else each.actions
            action[start:end] = _rows(taken, "actions", end - start, (actions.width,))
            reward[start:end] = each.rewards
            if cost_key:
                cost[start:end] = _costs(each, cost_key)
            terminated[start:end] = _rows(each.terminations, "terminations", end - start, ())
            truncated[start:end] = _rows(each.truncations, "truncations", end - start, ())
        except (ValueError, RunError) as error:
            raise UnfitData(
                f"{name}, episode {index:,}, which has {end - start:,} rewards: {str(error).rstrip('.')}. "
                "Mend this episode, or leave it out of the data set."
            ) from None
    if starts[-1] != count:
        raise ValueError("it holds fewer steps than it states")
    choice, is_inside = actions.logged_choice(action)
    # Minari keeps an action as the agent gave it, before the environment clipped it.
    is_clipped = acts & ~is_inside & np.isfinite(action).all(1) & bool(actions.box)
    if picks := actions.discrete:
        is_clipped &= picks.logged_choice(action[:, : picks.width])[1]
    is_sound = {"action": is_inside | is_clipped | ~acts, "reward": np.isfinite(reward), "cost": np.isfinite(cost)}
    is_sound |= {
        key: np.isfinite(rows.reshape(count, -1)).all(1) for key, rows in observation.items() if rows.dtype.kind == "f"
    }
    for role, flags in is_sound.items():
        for row in np.flatnonzero(~flags)[:1]:
            raise UnfitData(f"{place(row, role)}: it is NaN, infinite or outside its space.")
    rows = RawRows(spec, observation, choice, acts, reward, None, terminated, truncated, episode, None)
    rows.cost = cost if cost_key else None
    rows.own_values = {key: observation[key] for key in wide}
    observation |= {key: observation[key].astype(np.float32) for key in wide}
    remarks = []
    if is_clipped.any():
        remarks.append(
            f"{is_clipped.sum():,} of {acts.sum():,} actions lie outside their space, and are clipped to it. "
            f"The first is {place(int(is_clipped.argmax()), 'action')}."
        )
    return assemble_dataset(name, rows, place, remarks)


def _spec_of(name: str, dataset: Any, env: EnvSpec | None) -> EnvSpec:
    """Minari has no field for a mask, but it may have kept `info`."""
    space, actions = dataset.observation_space, describe_actions(dataset.action_space)
    source: MaskSource | None = None
    if actions.discrete and dataset.total_episodes:
        is_observed = isinstance(space, spaces.Dict) and MASK in space.spaces
        source = "observation" if is_observed else "info" if MASK in (dataset[0].infos or {}) else None
    spec = EnvSpec.of(space, actions, 1, source)
    if env:
        require_same_spaces(spec, env, name)
    return env or spec


def _frames(episode: Any, leaf: Leaf, spec: ObservationSpec) -> np.ndarray:
    is_in_info = leaf.name == MASK and spec.mask_source != "observation"
    frames = episode.infos[MASK] if is_in_info else leaf.pick(episode.observations)
    if leaf.name == MASK and spec.parts and isinstance(frames, dict | tuple):
        frames = flat_mask(spec.parts, frames, lambda rows: np.reshape(rows, (len(episode.rewards) + 1, -1)))
    what = f"values of {leaf.label}" if leaf.path else "observations"
    return _rows(frames, what, len(episode.rewards) + 1, leaf.shape)


def _costs(episode: Any, key: str) -> np.ndarray:
    """Minari keeps the info of the reset too, before those of the steps."""
    if key not in (episode.infos or {}):
        raise ValueError(f"cost_limit needs each step's cost, and its infos have no {key!r}")
    return _rows(episode.infos[key], f"values of info[{key!r}]", len(episode.rewards) + 1, ())[1:]


def _rows(values: Any, what: str, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """NumPy would repeat a single row to fill an episode."""
    if len(values) != count:
        raise ValueError(f"it has {len(values):,} {what}, and needs {count:,}")
    if np.size(values) != count * math.prod(shape):
        raise ValueError(f"its {what} have the shape {np.shape(values)[1:]}, and their space has {shape}")
    return np.reshape(values, (count, *shape))
