"""The settings of SAC. `docs/settings.md` says what each means."""

from collections.abc import Iterator
from typing import ClassVar, Self

from pydantic import Field, model_validator

from tfq.config.families import ContinuousSettings
from tfq.config.limits import Product, pairs_of_atoms
from tfq.config.settings import because
from tfq.config.values import (
    Count,
    Number,
    Size,
    Temperature,
)


class SACSettings(ContinuousSettings):
    meaningless: ClassVar[dict[str, str]] = {"log_std_init": "SAC's deviation depends on the state"}

    # At 1, entropy would outweigh all that a given policy knows.
    ent_coef: Temperature = Field(default_factory=lambda given: "auto_0.02" if given["init"] else "auto")
    target_entropy: Number | None = None
    n_quantiles: Size = 1
    top_quantiles_to_drop_per_net: Count = 2

    @model_validator(mode="after")
    def _some_quantiles_stay(self) -> Self:
        if 1 < self.n_quantiles <= self.top_quantiles_to_drop_per_net:
            raise ValueError(f"top_quantiles_to_drop_per_net must be below n_quantiles, which is {self.n_quantiles}")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.n_quantiles == 1:
            yield from because("n_quantiles is 1", "top_quantiles_to_drop_per_net")
        if not isinstance(self.ent_coef, str):
            yield from because("ent_coef is fixed", "target_entropy")

    def products(self) -> Iterator[Product]:
        yield from super().products()
        yield pairs_of_atoms("n_quantiles")
