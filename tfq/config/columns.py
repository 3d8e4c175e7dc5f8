"""The columns file, which says what the columns of a user's own table mean."""

import codecs
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic_core import ErrorDetails

from tfq.config.types import Count, Word, number
from tfq.config.yaml import Document, read_text
from tfq.utils.errors import UsageError, suggestion
from tfq.utils.limits import MOST_ARRAYS

NUMBER, CATEGORY, DATE = "number", "category", "date"
UNIFORM = "uniform"
_EXAMPLES = {"observation": "{Balance: number}", "action": "{Offer: category}"}


def _name(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("must be the name of a column. Quote one that YAML takes for something else, such as 'on'")
    return str(value)


def _action_kind(value: Any) -> Any:
    if isinstance(value, str) and value.lower() == CATEGORY:
        return CATEGORY
    if isinstance(value, list | tuple) and len(value) == 2 and number(value[0]) < number(value[1]):
        return [number(bound) for bound in value]
    raise ValueError("must be category, or the bounds of a number, such as [5, 50]")


def _probability(value: Any) -> float | str:
    """Text names a column, unless it is a fraction such as 1/3 or a percentage."""
    if isinstance(value, str):
        if not (share := re.fullmatch(r"(\d+) ?/ ?([1-9]\d*)|(\d+\.?\d*) ?%", value)):
            return UNIFORM if value.lower() == UNIFORM else value
        value = float(share[1] or share[3]) / float(share[2] or 100)
    if number(value) <= 0:
        raise ValueError("must be above 0")
    return number(value)


def _costs(value: Any) -> dict[str, float]:
    """Its keys are kept as text, which any stored form can hold."""
    if not isinstance(value, Mapping):
        raise ValueError("must give actions with their costs, as in {voucher: 5}")
    return {str(action): number(amount) for action, amount in value.items()}


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name
    except (LookupError, TypeError):
        raise ValueError("must be the name of an encoding, such as cp1252") from None


def _zone(value: Any) -> str:
    if not isinstance(value, str) or value not in available_timezones():
        raise ValueError("must be the name of a time zone, such as UTC or Europe/Berlin")
    return value


Name = Annotated[str, PlainValidator(_name)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError("must be lines of the form `key: value`")
        keys = [str(key).lower() for key in given]
        for key in keys:
            if key not in cls.model_fields:
                hint = suggestion(key, cls.model_fields) or f" These are: {', '.join(cls.model_fields)}"
                raise ValueError(f"{key} is no key here.{hint}")
            if keys.count(key) > 1:
                raise ValueError(f"{key} is there twice")
        return dict(zip(keys, given.values(), strict=True))


class ReadOptions(_Strict):
    """For what a file leaves open."""

    decimal: Literal[".", ","] | None = None
    skip: Count | None = None
    separator: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    encoding: Annotated[str, PlainValidator(_encoding)] | None = None
    dates: str | None = None
    zone: Annotated[str, PlainValidator(_zone)] | None = None
    letter_case: Annotated[Literal["keep", "ignore"], Word] | None = None


class Columns(_Strict):
    format: Literal[1] = 1
    episode: Name | None = None
    order: Name | None = None
    observation: Annotated[
        dict[Name, Annotated[Literal["number", "category", "date"], Word]], Field(min_length=1, max_length=MOST_ARRAYS)
    ]
    unknown: list[Name] = []
    action: Annotated[dict[Name, Annotated[Any, PlainValidator(_action_kind)]], Field(min_length=1)]
    reward: Name | None = None
    cost: Annotated[Any, PlainValidator(_costs)] = {}
    terminated: Name | None = None
    truncated: Name | None = None
    probability: Annotated[Any, PlainValidator(_probability)] | None = None
    mask: list[Name] = []
    read: ReadOptions = ReadOptions()

    @model_validator(mode="after")
    def _fits_the_action(self) -> Self:
        observed = set(map(str.casefold, self.observation))
        for name in self.action:
            if name.casefold() in observed:
                raise ValueError(f"{name} is the action, so it cannot be observed before it is chosen")
        kinds = list(self.action.values())
        for key in ("mask", "cost"):
            if getattr(self, key) and kinds != [CATEGORY]:
                raise ValueError(f"{key} needs an action that is a category, in one column")
        if self.cost and not self.reward:
            raise ValueError("cost is taken off the reward, so name a column for that")
        is_discrete = all(kind == CATEGORY for kind in kinds)
        if is_discrete and isinstance(self.probability, float) and self.probability > 1:
            raise ValueError("probability must be at most 1. Quote it if it is the name of a column")
        return self

    @model_validator(mode="after")
    def _unknown_categories(self) -> Self:
        categories = [name for name, kind in self.observation.items() if kind == CATEGORY]
        for name in self.unknown:
            if self.observation.get(name) != CATEGORY:
                raise ValueError(f"unknown names {name}, which is no observed category.{suggestion(name, categories)}")
        return self

    @property
    def names(self) -> list[str]:
        single = [self.episode, self.order, self.reward, self.terminated, self.truncated]
        single += [self.probability] * (self.probability != UNIFORM)
        return [*self.observation, *self.action, *self.mask, *(each for each in single if isinstance(each, str))]


def columns_of(given: Any) -> dict[str, Any] | None:
    """From a path or a mapping. A run keeps the content, so that it does not depend on the file."""
    if given is None:
        return None
    source = "columns"
    if isinstance(given, str | os.PathLike):
        source = os.fspath(given)
        document = Document(read_text(Path(source), "columns file"), source)
        given = document.value(document.root) if document.root else {}
    try:
        return Columns.model_validate(given).model_dump(exclude_defaults=True, warnings=False)
    except ValidationError as error:
        raise UsageError("\n".join(_explained(source, problem) for problem in error.errors())) from None


def _explained(source: str, problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    causes = {
        "missing": f"is missing, so add a line such as `{key}: {_EXAMPLES.get(key)}`",
        "dict_type": "must give each column with its kind, as in {Plan: category}",
        "list_type": f"must be a list of columns, as in {'[may none, may month]' if key == 'mask' else '[Plan]'}",
        "string_type": "must be text",
        "string_pattern_mismatch": 'must be one character other than a quote, such as ";"',
        "too_short": f"names no column, so give one, as in {_EXAMPLES.get(key)}",
        "too_long": f"names over {MOST_ARRAYS:,} columns, which is the limit, so leave some out",
    }
    cause = causes.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{source}: {key} {cause}".replace(":  ", ": ") + "." * (cause[-1] not in ".?")


ColumnsSetting = Annotated[dict[str, Any] | None, BeforeValidator(columns_of)]
