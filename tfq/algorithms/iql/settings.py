"""The settings of IQL."""

from typing import Annotated, ClassVar

from pydantic import Field

from tfq.config.fields import setting
from tfq.config.groups import CriticLogSettings
from tfq.config.types import Number, Positive


class IQLSettings(CriticLogSettings):
    towers: ClassVar[tuple[str, ...]] = ("pi", "qf", "vf")

    expectile: Annotated[Number, Field(ge=0.5, lt=1)] = setting(
        0.9, "At 0.5 a state is valued by the logged policy, and towards 1 by the best of its logged actions."
    )
    temperature: Positive = setting(
        0.3, "The lower this is, the more the policy follows the advantages, and not the log."
    )
    relative_weights: bool = setting(
        True,
        "Caps the weights of discrete actions relative to the policy's own. If it is off, the cap is the paper's.",
    )
