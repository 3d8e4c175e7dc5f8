"""The settings of DQN. `docs/settings.md` says what each means."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tfq.config.groups import RecallSettings
from tfq.config.limits import Product, pairs_of_atoms
from tfq.config.settings import because
from tfq.config.types import Architecture, Fraction, Integer, Number, Positive, Rate, Schedule, Size, Word


class DQNSettings(RecallSettings):
    first_values: ClassVar[tuple[str, ...]] = ("noisy_std",)

    net_arch: Architecture = Field(default=[128, 128])
    learning_rate: Schedule = "lin_1e-3"
    max_grad_norm: Positive | None = 10.0
    batch_size: Size = 128
    buffer_size: Size = 100_000
    train_freq: Size = 16
    gradient_steps: Integer = 8
    tau: Rate = 1.0
    target_update_interval: Size = 250
    n_steps: Size = 3
    double: bool = True
    dueling: bool = True
    loss: Annotated[Literal["huber", "mse"], Word] = "huber"
    adam_epsilon: Positive = 1e-8
    noisy: bool = False
    noisy_std: Positive = 0.5
    exploration_final_eps: Fraction = Field(default_factory=lambda given: 0.0 if given["noisy"] else 0.05)
    exploration_initial_eps: Fraction = Field(default_factory=lambda given: _first_epsilon(given))
    exploration_fraction: Fraction = 0.2
    actor_epsilon: Fraction = Field(default_factory=lambda given: 0.0 if given["noisy"] else 0.4)
    distributional: Annotated[Literal["none", "categorical", "quantile"], Word] = "none"
    n_quantiles: Size = 32
    n_atoms: Size = 51
    v_max: Number = Field(default_factory=lambda given: 10.0 if given["clip_rewards"] else _horizon(given["gamma"]))
    v_min: Number = Field(default_factory=lambda given: -abs(given["v_max"]))

    @model_validator(mode="after")
    def _a_real_support(self) -> Self:
        if self.n_atoms < 2 or self.v_min >= self.v_max:
            raise ValueError("n_atoms must be at least 2, and v_min must be below v_max")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.actors:
            schedule = "exploration_initial_eps exploration_final_eps exploration_fraction"
            yield from because("each actor has a fixed rate, from actor_epsilon", schedule)
        else:
            yield from because("actors is 0", "actor_epsilon")
        if not self.noisy:
            yield from because("noisy is off", "noisy_std")
        unused = {
            "none": "n_quantiles n_atoms v_min v_max",
            "categorical": "n_quantiles loss",
            "quantile": "n_atoms v_min v_max loss",
        }
        yield from because(f"distributional is {self.distributional}", unused[self.distributional])

    def products(self) -> Iterator[Product]:
        yield from super().products()
        if self.distributional != "none":
            yield pairs_of_atoms("n_atoms" if self.distributional == "categorical" else "n_quantiles")

    def for_actor(self, place: float) -> dict[str, Any]:
        epsilon = self.actor_epsilon ** (1 + 7 * place)
        return {"exploration_initial_eps": epsilon, "exploration_final_eps": epsilon}


def _first_epsilon(given: dict[str, Any]) -> float:
    """A policy that is given is played from the first step."""
    return given["exploration_final_eps"] if given["init"] else 0.0 if given["noisy"] else 1.0


def _horizon(gamma: float) -> float:
    """The value of an endless reward of 1, which is the size that rewards are scaled to."""
    return round(1 / max(1 - gamma, 1e-3), 3)
