"""The spaces of a decision log, to which several versions may have written."""

from dataclasses import replace
from functools import reduce
from pathlib import Path

from tfq.core.actions import DiscreteActions
from tfq.core.categories import Categories
from tfq.core.errors import UnfitData
from tfq.core.files import parse_versioned
from tfq.core.observations import MASK
from tfq.core.spec import EnvSpec, require_same_spaces
from tfq.data.logs.formats import DECISIONS_FORMAT, spaces_file


def spaces_of(files: list[Path], env: EnvSpec | None) -> EnvSpec:
    specs = []
    for path, owner in {spaces_file(each): each for each in files}.items():
        if not path.exists() and env:
            continue
        try:
            specs.append(EnvSpec.from_json(parse_versioned(path.read_bytes(), str(path), DECISIONS_FORMAT)))
        except OSError:
            raise UnfitData(f"{owner} needs {path.name} beside it, which holds its spaces. Or give --env.") from None
        except (KeyError, TypeError) as error:
            raise UnfitData(f"{path} is damaged: {error!r}.") from None
        if not specs[-1].is_table:
            require_same_spaces(
                specs[-1].as_long_as(env or specs[0]),
                env or specs[0],
                str(owner),
                "this environment" if env else "an earlier file",
            )
    if not any(each.is_table for each in specs):
        return env or specs[0]
    return reduce(_united, specs)


def _united(one: EnvSpec, other: EnvSpec) -> EnvSpec:
    """Each version that was learned from a table knows the categories of its own."""

    def both(ours: Categories, theirs: Categories) -> Categories:
        return Categories(sorted({*ours, *theirs})) if ours and theirs and ours.dtype == theirs.dtype else ours

    def grown(spec: EnvSpec, by: EnvSpec) -> EnvSpec:
        known, leaves, actions = {leaf.name: leaf.categories for leaf in by.observations.leaves}, [], spec.actions
        for leaf in spec.observations.leaves:
            kinds = both(leaf.categories, known.get(leaf.name, Categories()))
            leaves.append(replace(leaf, categories=kinds, sizes=(len(kinds),)) if kinds else leaf)
        if (
            isinstance(actions, DiscreteActions)
            and MASK not in known
            and (kinds := both(actions.categories, by.actions.categories))
        ):
            actions = replace(actions, categories=kinds, sizes=(len(kinds),))
        return replace(spec, observations=replace(spec.observations, leaves=tuple(leaves)), actions=actions)

    require_same_spaces(united := grown(one, other), grown(other, one), "One version in the log", "another")
    return united
