"""What a user's algorithm must be, so that its runs can be set up, stored and read again."""

import functools
import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tfq.algorithms.base import Algorithm
from tfq.config.read import FLAT_KEYS
from tfq.config.redeclaring import inherited_types, is_built_in
from tfq.config.settings import Settings
from tfq.config.zoo.keys import GAPS
from tfq.utils.errors import UsageError
from tfq.utils.references import Named

# A setting of such a name would be taken for something else: in a settings file, or by `tfq.train`.
_TAKEN = {*FLAT_KEYS, *GAPS, "out", "config", "transforms", "ray", "seeds", "jobs", "progress"}


def checked(name: str, found: Any) -> type[Algorithm]:
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UsageError(f"{name} is no algorithm: it must subclass tfq.parts.ReplayAlgorithm or RolloutAlgorithm.")
    if inspect.isabstract(found):
        raise UsageError(f"{name} lacks the method {' and '.join(sorted(found.__abstractmethods__))}.")
    for base in found.__mro__[1:]:
        wanted = vars(base).get("Settings", Settings)
        if not (isinstance(own := getattr(found, "Settings", None), type) and issubclass(own, wanted)):
            owner = f"{base.__name__}.Settings" if "Settings" in vars(base) else "the Settings of its base class"
            raise UsageError(f"The Settings of {name} must be a subclass of {owner}.")
    for key, field in found.Settings.model_fields.items():
        if key in _TAKEN:
            raise UsageError(f"{name} has a setting {key}, a name that means something else to tfq. Rename it.")
        if field.is_required() and key not in ("algo", "env"):
            raise UsageError(f"The setting {key} of {name} needs a default.")
    _require_fitting_defaults(name, found.Settings)
    return found


@functools.cache
def _require_fitting_defaults(name: str, kind: type[Settings]) -> None:
    """Pydantic takes a default as it is."""
    own = {key for each in kind.__mro__ if not is_built_in(each) for key in inspect.get_annotations(each)}
    for key, inherited in inherited_types(kind).items():
        field = kind.model_fields[key]
        if key in own and not (field.is_required() or field.default_factory):
            try:
                TypeAdapter(inherited).validate_python(field.default)
            except ValidationError:
                raise UsageError(
                    f"{name} gives {key} the default {field.default!r:.80}, which tfq's setting of that name cannot "
                    "have. Declaring a key again only changes its default, so rename a key of your own."
                ) from None


def require_storable(settings: Settings) -> None:
    for key, value in settings:
        if not _is_plain(value):
            raise UsageError(
                f"{key} is {value!r:.80}, which config.yaml cannot hold. A setting of {settings.algo} can have text, "
                "numbers, switches, None, and lists, tuples and mappings of those."
            )


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, Named)
