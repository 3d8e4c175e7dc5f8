"""The settings of IQL. `docs/settings.md` says what each means."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from tfq.config.groups import CriticLogSettings
from tfq.config.types import Number, Positive


class IQLSettings(CriticLogSettings):
    _before_the_key: ClassVar[dict[str, Any]] = {"relative_weights": False}
    towers: ClassVar[tuple[str, ...]] = ("pi", "qf", "vf")

    expectile: Annotated[Number, Field(ge=0.5, lt=1)] = 0.9
    temperature: Positive = 0.3
    relative_weights: bool = True
