"""What a log holds, and what in it would spoil learning."""

from collections.abc import Iterator

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.spaces.action_columns import components_of
from tfq.spaces.categories import REFUSED, Categories
from tfq.spaces.days import as_date
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.observations import MASK, Leaf

# Below this, the mean outcome of an action is mostly luck.
_FEW = 30
_SAMPLE = 200_000
_MOST_SAMPLED_NUMBERS = 2**22
_TELLING = 0.98
_SHOWN = 12
_LARGEST_UNSCALED = 30


def facts_of(log: Dataset) -> dict[str, str]:
    returns, lengths = log.sum_by_episode(log.reward), log.sum_by_episode(log.has_action)
    ended, finals = int(np.count_nonzero(log.terminated)), len(log.reward) - int(lengths.sum())
    mean_length = lengths.mean()
    chances = None if log.probability is None else log.probability[log.has_action]
    logged = f"{returns.mean():g}, std {returns.std():.3g}, from {returns.min():g} to {returns.max():g}"
    return {
        "rows": f"{len(log.reward):,}: {lengths.sum():,.0f} decisions and {finals:,} final observations",
        "steps": f"{np.count_nonzero(log.real):,} to learn from",
        "episodes": f"{log.episodes:,}, of {lengths.min():,.0f} to {lengths.max():,.0f} steps, mean {mean_length:g}",
        "endings": f"{ended:,} terminated, {log.episodes - ended:,} cut off",
        "logged return": logged if log.has_rewards else "unknown, since no column is named as the reward",
        "observations": f"\n{'':15}".join(_described(log, leaf) for leaf in log.spec.observations.leaves),
        "actions": log.spec.actions.summary,
        "coverage": f"\n{'':15}".join(_coverage(log)),
        "probabilities": "none" if chances is None else f"from {chances.min():.3g} to {chances.max():.3g}",
    }


def _described(log: Dataset, leaf: Leaf) -> str:
    values = log.observation[leaf.name]
    is_missing = values == leaf.categories.missing_code if leaf.categories else np.isnan(values)
    gaps = f"; missing in {is_missing.sum():,} rows ({is_missing.mean():.1%})" * bool(is_missing.any())
    if leaf.categories:
        known, takes_new = Categories(leaf.categories.known), leaf.categories.other_code != REFUSED
        return f"{leaf.key}: {len(known):,} categories, {known}{', and any other' * takes_new}{gaps}"
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if leaf.span and not is_missing.all():
        return f"{leaf.key}: date, from {as_date(float(low))} to {as_date(float(high))}{gaps}"
    kind = f"{list(leaf.shape)} {leaf.served_dtype}" if leaf.shape or not log.spec.is_table else "number"
    return f"{leaf.key}: {kind}, from {low:.6g} to {high:.6g}{gaps}"


def _labels(log: Dataset) -> list[str]:
    """What stands before each component's figures. An action with one component needs none."""
    actions = log.spec.actions
    return [f"action{each.name} " * (actions.width > 1) for each in components_of(actions)]


def _counts(log: Dataset, actions: DiscreteFactor) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Yields for each component of the action its name, and the names and counts of its values."""
    labels = _labels(log)
    for index, (size, start) in enumerate(zip(actions.sizes, actions.starts, strict=True)):
        names = [f"{each!r:.40}" for each in log.spec.actions.categories_at(index) or range(start, start + size)]
        yield labels[index], names, np.bincount(log.choice[log.has_action, index].astype(int), minlength=size)


def _coverage(log: Dataset) -> Iterator[str]:
    actions, decisions = log.spec.actions, np.count_nonzero(log.has_action)
    if picks := actions.discrete:
        for _, (component, names, counts) in zip(range(_SHOWN), _counts(log, picks), strict=False):
            shown = range(len(counts)) if len(counts) <= _SHOWN else counts.argsort(kind="stable")[[-1, -2, 1, 0]]
            parts = [f"{names[each]} {counts[each]:,} ({counts[each] / decisions:.1%})" for each in shown]
            yield component + ", ".join(parts if len(counts) <= _SHOWN else [*parts[:2], "...", *parts[2:]])
    if box := actions.box:
        labels = _labels(log)
        for index in range(actions.width - box.width, actions.width)[:_SHOWN]:
            choices = log.choice[log.has_action, index]
            span = (-1, 1) if box.is_bounded else (choices.min(), choices.max())
            shares = np.histogram(np.clip(choices, *span), 5, span)[0] / decisions
            yield f"{labels[index]}{' '.join(f'{share:.0%}' for share in shares)} in the fifths of its range"


def warnings_of(log: Dataset, uses_rewards: bool = True) -> list[str]:
    of_rewards = [*_of_rewards(log), *_of_coverage(log)] if uses_rewards and log.has_rewards else []
    return [*log.remarks, *_of_actions(log), *of_rewards, *_of_columns(log)]


def _of_actions(log: Dataset) -> Iterator[str]:
    actions, choices = log.spec.actions, log.choice[log.has_action]
    if (choices == choices[0]).all():
        yield "The log holds only one action, so it cannot show what any other would do."
    if (box := actions.box) and (reach := np.abs(choices[:, -box.width :]).max()) > _LARGEST_UNSCALED:
        yield f"The actions have no bounds and reach {reach:.3g}, which is slow to learn. Give bounds."


def _of_coverage(log: Dataset) -> Iterator[str]:
    if (actions := log.spec.actions.discrete) and not log.spec.observations.chosen:
        rare = [
            f"{component}{names[each]} ({counts[each]})"
            for component, names, counts in _counts(log, actions)
            for each in np.flatnonzero(counts < _FEW)
        ]
        if rare:
            more = f" and {len(rare) - _SHOWN:,} more" * (len(rare) > _SHOWN)
            yield f"Some actions were taken under {_FEW} times, too few to judge: {', '.join(rare[:_SHOWN])}{more}."
    if log.probability is not None and (log.probability[log.has_action] == 1).all():
        yield "Every action had the probability 1, so the log shows no alternative in any situation. Expect its policy."


def _of_rewards(log: Dataset) -> Iterator[str]:
    rows = np.flatnonzero(log.real)
    rows = rows[:: 1 + len(rows) // _SAMPLE]
    rewards = log.reward[log.real]
    if (rewards == rewards[0]).all() and (not rewards[0] or log.terminated[log.real].all() or not log.terminated.any()):
        yield f"Every reward is {rewards[0]:g}, so no action is better than another."
    if (lost := np.count_nonzero(log.has_action & ~log.real)) > 0.2 * np.count_nonzero(log.has_action):
        yield (
            f"{lost:,} decisions are the last row of an episode that was cut off, so their rewards are not learned "
            "from. If those episodes did end there, name a column for terminated."
        )
    for leaf in log.spec.observations.seen if len(rows) >= _FEW else ():
        values = log.observation[leaf.name]
        sample = rows[:: 1 + len(rows) * values[0].size // _MOST_SAMPLED_NUMBERS]
        shares = _explained(values[sample].reshape(len(sample), -1), log.reward[sample], leaf)
        if leaf.name != MASK and len(sample) >= _FEW and shares.max() > _TELLING:
            name = leaf.key + f"[{shares.argmax()}]" * bool(leaf.shape)
            yield (
                f"{name!r} gives the reward away: it explains {shares.max():.1%} of its variance, whatever the "
                "action. If it is known only after the decision, leave it out of the observation."
            )


def _explained(values: np.ndarray, rewards: np.ndarray, leaf: Leaf) -> np.ndarray:
    """Returns the share of the rewards' variance that a line through each element explains, or its groups' means."""
    centred = rewards - rewards.mean(dtype=np.float64)
    if not (total := centred @ centred):
        return np.zeros(1)
    if leaf.kind == "discrete" and not leaf.shape:
        codes = values[:, 0] - leaf.starts[0]
        counts = np.bincount(codes)
        within = total - (np.bincount(codes, centred) ** 2 / np.maximum(counts, 1)).sum()
        # Adjusted, since many small groups explain anything.
        freedom = len(codes) - np.count_nonzero(counts)
        return np.array([1 - within / freedom / (total / len(codes)) if freedom >= _FEW else 0.0])
    if leaf.may_lack:
        # That a value is missing may be what gives the reward away.
        is_missing = np.isnan(values)
        values = np.hstack([np.where(is_missing, 0, values), is_missing])
    values = values - values.mean(0, dtype=np.float64)
    return (centred @ values) ** 2 / np.maximum(np.square(values).sum(0) * total, np.finfo(float).tiny)


def _of_columns(log: Dataset) -> Iterator[str]:
    for leaf in log.spec.observations.seen if log.spec.is_table else ():
        values = log.observation[leaf.name]
        low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
        if np.isnan(low) or leaf.categories[:1] == (None,):
            yield f"{leaf.label} is always missing, so nothing is learned from it."
        elif low == high and not leaf.may_lack:
            yield f"{leaf.label} never changes, or by less than float32 can hold, so nothing is learned from it."
        elif not (leaf.categories or leaf.span) and 0 < high - low < 2**-16 * abs(high):
            yield f"{leaf.label} changes so little beside its size that float32 rounds it. Subtract {low:.6g} from it."
        elif len(leaf.categories) > max(_FEW, len(values) / 10) and leaf.categories.other_code == REFUSED:
            yield (
                f"{leaf.label} has {len(leaf.categories):,} categories in {len(values):,} rows, and a new one will "
                "be refused unless it is listed under unknown. If it is an amount, make it a number. If it is a name, "
                "leave it out."
            )
