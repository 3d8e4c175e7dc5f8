"""The settings of DQN."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from tfq.config.fields import Condition, Derived, Values, setting
from tfq.config.groups import RecallSettings
from tfq.config.limits import Product, pairs_of_atoms
from tfq.config.types import Amount, Architecture, Fraction, Integer, Number, Positive, Rate, Schedule, Size, Word

_FIXED_RATES = Condition("each actor has a fixed rate, from actor_epsilon", lambda settings: settings.actors)
_NOT_CATEGORICAL = Condition(
    "distributional is not categorical", lambda settings: settings.distributional != "categorical"
)
_NOT_QUANTILE = Condition("distributional is not quantile", lambda settings: settings.distributional != "quantile")


def _first_epsilon(given: Values) -> float:
    """A policy that is given is played from the first step."""
    return given["exploration_final_eps"] if given["init"] else 0.0 if given["noisy"] else 1.0


def _highest_return(given: Values) -> float:
    """This is the value of an endless reward of 1, which is the size that rewards are scaled to."""
    return 10.0 if given["clip_rewards"] or given["center_rewards"] else round(1 / max(1 - given["gamma"], 1e-3), 3)


class DQNSettings(RecallSettings):
    first_values: ClassVar[tuple[str, ...]] = ("noisy_std",)
    product_limits: ClassVar[tuple[Product, ...]] = (
        pairs_of_atoms("n_atoms", when=("distributional", "categorical")),
        pairs_of_atoms("n_quantiles", when=("distributional", "quantile")),
    )

    net_arch: Architecture = setting([128, 128])
    learning_rate: Schedule = "lin_1e-3"
    max_grad_norm: Positive | None = 10.0
    batch_size: Size = 128
    buffer_size: Size = 100_000
    train_freq: Size = 16
    gradient_steps: Integer = 8
    tau: Rate = 1.0
    target_update_interval: Size = 250
    n_steps: Size = 3
    double: bool = setting(
        True, "Turns on Double DQN: the learning network chooses the next action, and the target network values it."
    )
    dueling: bool = setting(True, "Learns the value of the state and the advantage of each action apart.")
    loss: Annotated[Literal["huber", "mse"], Word] = setting(
        "huber", "This loss is applied to the TD error: Huber's, or the squared error.", unless="distributional"
    )
    weight_decay: Amount = setting(
        0.0, "Each update shrinks the weights by this times the learning rate, so that noise is not learned by heart."
    )
    adam_epsilon: Positive = setting(1e-8, "The Adam optimizer adds this to its denominator.")
    noisy: bool = setting(False, "Explores by learned noise on the network's weights, as in noisy networks.")
    noisy_std: Positive = setting(
        0.5, "This is the noise's first size, before it is divided by the root of a layer's inputs.", needs="noisy"
    )
    exploration_final_eps: Fraction = setting(
        Derived("0.05, or 0 with `noisy`", lambda given: 0.0 if given["noisy"] else 0.05),
        "The probability of a random action falls to this.",
        unless=_FIXED_RATES,
    )
    exploration_initial_eps: Fraction = setting(
        Derived("1, or 0 with `noisy`, or `exploration_final_eps` with `init`", _first_epsilon),
        "The probability of a random action starts at this.",
        unless=_FIXED_RATES,
    )
    exploration_fraction: Fraction = setting(
        0.2, "The probability of a random action falls over this share of `steps`.", unless=_FIXED_RATES
    )
    actor_epsilon: Fraction = setting(
        Derived("0.4, or 0 with `noisy`", lambda given: 0.0 if given["noisy"] else 0.4),
        "The boldest remote actor takes a random action with this probability.",
        needs="actors",
    )
    distributional: Annotated[Literal["none", "categorical", "quantile"], Word] = setting(
        "none",
        "Learns the distribution of the return, and not only its mean. `categorical` is C51, and `quantile` QR-DQN.",
    )
    n_quantiles: Size = setting(
        32, "The network gives this many quantiles of the return.", most=2_048, unless=_NOT_QUANTILE
    )
    n_atoms: Size = setting(
        51, "The network gives the probabilities of this many returns.", most=2_048, unless=_NOT_CATEGORICAL
    )
    v_max: Number = setting(
        Derived("1 / (1 - `gamma`) up to 1,000, or 10 with `clip_rewards` or `center_rewards`", _highest_return),
        "This is the highest return that the network knows.",
        unless=_NOT_CATEGORICAL,
    )
    v_min: Number = setting(
        Derived("minus the size of `v_max`", lambda given: -abs(given["v_max"])),
        "This is the lowest return that the network knows.",
        unless=_NOT_CATEGORICAL,
    )

    @model_validator(mode="after")
    def _a_real_support(self) -> Self:
        if self.n_atoms < 2 or self.v_min >= self.v_max:
            raise ValueError("n_atoms must be at least 2, and v_min must be below v_max")
        return self

    def for_actor(self, place: float) -> dict[str, float | None]:
        epsilon = self.actor_epsilon ** (1 + 7 * place)
        return {"exploration_initial_eps": epsilon, "exploration_final_eps": epsilon}
