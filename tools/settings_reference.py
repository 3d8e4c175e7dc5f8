"""Writes docs/reference/settings.md from the declarations of the settings and the table of conflicts.

python tools/settings_reference.py
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo

from tfq.algorithms.conflicts import CONFLICTS
from tfq.algorithms.registry import built_in
from tfq.config import plant, types
from tfq.config.columns import ColumnsSetting
from tfq.config.fields import conditions_against, declarations
from tfq.config.limits import Product, products_of
from tfq.config.settings import Settings

PAGE = Path(__file__).parent.parent / "docs/reference/settings.md"

_INTRODUCTION = """\
# Settings

<!-- tools/settings_reference.py writes this page from the code. Do not edit it. -->

Give a setting with `--set KEY=VALUE`, in a `--config` file, or as a keyword argument of `tfq.train`. The defaults here
are the algorithm's own, and a preset for the environment may replace them. `tfq config` prints the values in force.

- A *schedule* is a number, or `lin_3e-4`, which falls from 3e-4 to 0 over the run, or `module:function`, a function of
  the run's progress from 0 to 1.
- A new run past a *limit* is refused before TensorFlow loads. Limits do not bind a stored run.
- If you change a setting that has *no effect*, tfq warns you.
"""
_NAMED_TYPES: list[tuple[Any, str]] = [
    (bool, "`true` or `false`"),
    (types.Algo, "a name, or from Python a class"),
    (types.Architecture, "a list of whole numbers, or a mapping of such lists"),
    (types.Data, "a path or an id, or from Python a data frame"),
    (types.Encoder, ", ".join(f"`{name}`" for name in types.ENCODERS) + " or `module:function`"),
    (types.Env, "a name, or from Python an environment or a function that makes one"),
    (types.Key, "text"),
    (types.Kwargs, "a mapping"),
    (types.Names, "a list of texts"),
    (types.Schedule, "a schedule"),
    (types.Source, "a path, an address or `module:function`, or from Python a policy"),
    (types.Temperature, "a number, `auto` or `auto_NUMBER`"),
    (types.Wrappers, "a list"),
    (plant.Amounts, "a number, or a list with one for each component"),
    (plant.Rates, "a number above 0, a list with one for each component, or `null`"),
    (plant.Delay, f"a whole number from 0 to {plant.MOST_DELAY:,}, or a list of two"),
    (plant.Noise, "a number, a list with one for each element, or a mapping of those"),
    (plant.Ranges, "a mapping from names to lists of two numbers"),
    (ColumnsSetting, "the path of a columns file, or a mapping"),
]
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


class Entry(NamedTuple):
    """A key with one meaning. Two groups of algorithms may mean different things by one key."""

    key: str
    description: str


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def type_in_words(hint: Any) -> str:
    for known, words in _NAMED_TYPES:
        if hint == known:
            return words
    arguments = get_args(hint)
    if get_origin(hint) is Literal:
        return listed((f"`{each}`" for each in arguments), "or")
    if get_origin(hint) is list:
        return f"a list of any of {type_in_words(arguments[0])}"
    if get_origin(hint) is Annotated:
        rules = [rule for each in arguments[1:] if isinstance(each, FieldInfo) for rule in each.metadata]
        bounds = [
            f"{words} {getattr(rule, name)}" for rule in rules for name, words in _BOUNDS.items() if hasattr(rule, name)
        ]
        return type_in_words(arguments[0]) + (f", {listed(bounds)}" if bounds else "")
    if type(None) in arguments:
        return f"{type_in_words(arguments[0])}, or `null`"
    return {int: "a whole number", float: "a number"}[hint]


def default_in_words(kind: type[Settings], key: str) -> str:
    field = kind.model_fields[key]
    if field.default_factory:
        return declarations(kind)[key].derivation
    if field.is_required():
        return "none, so it must be given"
    if field.default in (None, ""):
        return "not set"
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


def _names(algos: Iterable[str]) -> str:
    return listed(algo.upper() for algo in algos)


def _fact(label: str, by_algo: Mapping[str, list[str]]) -> Iterator[str]:
    """Gives one line for a fact that all algorithms share, and otherwise a line for each statement."""
    algos_by_text = defaultdict(list)
    for algo, texts in by_algo.items():
        for text in texts:
            algos_by_text[text].append(algo)
    lines = [
        text if len(algos) == len(by_algo) else f"{_names(algos)}: {text}" for text, algos in algos_by_text.items()
    ]
    if len(lines) == 1:
        yield f"- **{label}:** {lines[0]}"
    elif lines:
        yield f"- **{label}:**"
        yield from (f"    - {line}" for line in lines)


def _setting(entry: Entry, kinds: Mapping[str, type[Settings]]) -> Iterator[str]:
    key = entry.key
    yield f"### `{key}`\n\n{entry.description}\n"
    hints = {algo: get_type_hints(kind, include_extras=True)[key] for algo, kind in kinds.items()}
    limits = {algo: declarations(kind)[key].limit for algo, kind in kinds.items()}
    conditions = {algo: [each.text for each in conditions_against(kind, key)] for algo, kind in kinds.items()}
    yield from _fact("Type", {algo: [type_in_words(hint)] for algo, hint in hints.items()})
    yield from _fact("Default", {algo: [default_in_words(kind, key)] for algo, kind in kinds.items()})
    yield from _fact("Limit", {algo: [str(limit)] if limit else [] for algo, limit in limits.items()})
    yield from _fact("No effect if", conditions)
    yield ""


def _settings(kinds: Mapping[str, type[Settings]]) -> Iterator[str]:
    """Gives a section for each set of algorithms that have settings in common, the largest set first."""
    owners: dict[Entry, list[str]] = defaultdict(list)
    for algo, kind in kinds.items():
        for key, declared in declarations(kind).items():
            owners[Entry(key, declared.description)].append(algo)
    sections: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry, names in owners.items():
        sections[tuple(names)].append(entry)
    for algos in sorted(sections, key=len, reverse=True):
        yield f"## {'Every algorithm' if len(algos) == len(kinds) else _names(algos)}\n"
        for entry in sections[algos]:
            yield from _setting(entry, {algo: kinds[algo] for algo in algos})


def _products(kinds: Mapping[str, type[Settings]]) -> Iterator[str]:
    owners: dict[Product, list[str]] = defaultdict(list)
    for algo, kind in kinds.items():
        for product in products_of(kind):
            owners[product].append(algo)
    yield "## Limits on several settings\n\nA factor below 1 counts as 1.\n"
    yield "| Product | Meaning | Algorithms | At most |\n|---|---|---|--:|"
    for product, algos in owners.items():
        factors = " x ".join(f"`{key}`" for key in product.factors)
        when = ", with `{}={}`".format(*product.when) if product.when else ""
        whose = "All" if len(algos) == len(kinds) else _names(algos)
        yield f"| {factors}{when} | {product.meaning.capitalize()} | {whose} | {product.most:,} |"
    yield ""


def _conflicts() -> Iterator[str]:
    yield "## Conflicts\n\nA run that combines these features is refused before its first step.\n"
    yield "| This | cannot be combined with | since |\n|---|---|---|"
    for one, other, reason, remedy in CONFLICTS:
        names = (name if " " in name else f"`{name}`" for name in (one.name, other.name))
        yield f"| {' | '.join(names)} | {f'{reason}. {remedy}'.strip()} |"


def page() -> str:
    kinds = {name: algorithm.Settings for name, algorithm in built_in().items()}
    return "\n".join([_INTRODUCTION, *_settings(kinds), *_products(kinds), *_conflicts()]) + "\n"


if __name__ == "__main__":
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page())
