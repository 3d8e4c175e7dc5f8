"""What the JSON forms of all specs share."""

from dataclasses import asdict
from typing import Any

from tfq.spaces.action_leaves import ActionLeaf, ActionLeaves
from tfq.spaces.categories import Categories

Json = dict[str, Any]
"""The fields of a spec, by their names."""

# A data set's fingerprint covers its spec's text, so these are left out of a spec that does not use them.
_OF_TABLES = ("categories", "shares", "embedding", "may_lack", "span", "periods", "is_joined")
_OPTIONAL_FIELDS = ("origins", "items", "lists", "parts", "rounded", *_OF_TABLES)


def without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value or key not in _OPTIONAL_FIELDS}


def with_tuples(fields: Json) -> Json:
    """Returns a spec's fields as they were before JSON turned its tuples into lists."""
    kinds = {"categories": Categories}
    return {key: kinds.get(key, tuple)(value) if isinstance(value, list) else value for key, value in fields.items()}


def leaves_to_json(leaves: ActionLeaves) -> list[Json]:
    return [without_empty(asdict(leaf)) for leaf in leaves]


def leaves_from_json(content: Json) -> ActionLeaves:
    return tuple(ActionLeaf(**with_tuples(leaf)) for leaf in content.get("parts", ()))
