"""The settings of IQL. `docs/settings.md` says what each means."""

from typing import Annotated, ClassVar

from pydantic import Field

from tfq.config.families import CriticLogSettings
from tfq.config.values import Number, Positive


class IQLSettings(CriticLogSettings):
    towers: ClassVar[tuple[str, ...]] = ("pi", "qf", "vf")

    expectile: Annotated[Number, Field(ge=0.5, lt=1)] = 0.9
    temperature: Positive = 0.3
