"""What a network's outputs mean. Each kind has a greedy choice, and some can be sampled. Choices are `[N, width]`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from tfq.nn.runtime.arrays import Array, clip, log_softmax, namespace
from tfq.spaces.actions import ActionSpec
from tfq.spaces.discrete import padding

_ILLEGAL_LOGIT = np.float32(-1e9)
_ILLEGAL_VALUE = np.finfo(np.float32).min
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Noise(Protocol):
    def normal(self, like: Array) -> Array: ...

    def gumbel(self, like: Array) -> Array: ...


def pick(values: Array, index: Array) -> Array:
    """`values[..., index]`. A comparison fuses under XLA, where a gather's gradient would scatter."""
    xp = namespace(values)
    return xp.sum(xp.where(index[..., None] == xp.places(values, -1), values, np.float32(0)))


class Distribution(ABC):
    outputs: ClassVar[tuple[str, ...]]
    """The model's outputs that it is made of."""
    loadings: Array = None  # under gSDE

    @classmethod
    def of(cls, outputs: Mapping[str, Array], mask: Array | None, actions: Any) -> Self:
        return cls(*(outputs[name] for name in cls.outputs))

    @staticmethod
    def columns(actions: ActionSpec) -> int | None:
        """How wide each of `outputs` is for these actions, or None if it cannot stand for them."""
        return None if actions.discrete else actions.width

    @classmethod
    def output_widths(cls, actions: ActionSpec) -> dict[str, int] | None:
        columns = cls.columns(actions)
        return None if columns is None else dict.fromkeys(cls.outputs, columns)

    @abstractmethod
    def greedy(self) -> Array:
        """Returns the best legal choice for each row."""


class Stochastic(Distribution):
    @abstractmethod
    def sample(self, noise: Noise) -> Array: ...

    @abstractmethod
    def sample_with_log_prob(self, noise: Noise) -> tuple[Array, Array]:
        """Returns a sampled choice for each row, and the logarithm of its probability or density."""


class ActionValues(Distribution):
    """Holds Q-values, `[N, actions]`, and chooses the best legal action.

    A distributional head also gives `atoms`, `[N, atoms, actions]`, which the Q-values sum up.
    """

    outputs = ("q_values",)

    def __init__(self, q_values: Array, mask: Array | None = None, atoms: Array | None = None) -> None:
        self.q_values, self.mask, self.atoms = q_values, mask, atoms
        self._xp = namespace(q_values)
        self._legal_values = q_values if mask is None else self._xp.where(mask > 0, q_values, _ILLEGAL_VALUE)

    @classmethod
    def of(cls, outputs: Mapping[str, Array], mask: Array | None, actions: Any) -> Self:
        return cls(outputs["q_values"], mask, outputs.get("atoms"))

    @staticmethod
    def columns(actions: ActionSpec) -> int | None:
        return actions.sizes[0] if actions.is_discrete and actions.width == 1 else None

    def greedy(self) -> Array:
        return self._xp.argmax(self._legal_values)[:, None]

    def value_of(self, choice: Array) -> Array:
        """Returns the Q-value of each row's choice."""
        return pick(self._legal_values, choice[:, 0])

    preference = value_of


class Categorical(Stochastic):
    """Chooses independent discrete components, whose logits and masks lie side by side in `[N, sum(sizes)]`."""

    outputs = ("logits",)

    def __init__(self, logits: Array, sizes: tuple[int, ...], mask: Array | None = None) -> None:
        xp = self._xp = namespace(logits)
        self._sizes = sizes
        if mask is not None:
            logits = xp.where(mask > 0, logits, _ILLEGAL_LOGIT)
        if len(sizes) == 1:
            # An index into a list has as many options as the list is long.
            self._logits = xp.expand(logits, 1)
        elif len(set(sizes)) == 1:
            self._logits = xp.reshape(logits, (-1, len(sizes), sizes[0]))
        else:
            columns, exists = padding(sizes)
            self._logits = xp.where(exists, xp.take(logits, columns), _ILLEGAL_LOGIT)

    @classmethod
    def of(cls, outputs: Mapping[str, Array], mask: Array | None, actions: Any) -> Self:
        return cls(outputs["logits"], actions.sizes, mask)

    @staticmethod
    def columns(actions: ActionSpec) -> int | None:
        return sum(actions.sizes) if actions.is_discrete else None

    def greedy(self) -> Array:
        return self._xp.argmax(self._logits)

    def sample(self, noise: Noise) -> Array:
        return self._xp.argmax(self._logits + noise.gumbel(self._logits))

    def sample_with_log_prob(self, noise: Noise) -> tuple[Array, Array]:
        choice = self.sample(noise)
        return choice, self.log_prob(choice)

    def log_prob(self, choice: Array) -> Array:
        """Returns the log-probability of each row's choice."""
        return self._xp.sum(pick(log_softmax(self._logits), choice))

    preference = log_prob

    def entropy(self) -> Array:
        """Returns each row's entropy, summed over the components."""
        xp, log_probabilities = self._xp, log_softmax(self._logits)
        return -xp.sum(xp.sum(xp.exp(log_probabilities) * log_probabilities))

    def most_entropy(self) -> Array:
        """That of an even choice among the legal options."""
        xp = self._xp
        legal = xp.sum(xp.astype(self._logits > _ILLEGAL_LOGIT, "float32"))
        return xp.sum(xp.log(xp.maximum(legal, np.float32(1))))

    def probabilities(self) -> Array:
        if len(self._sizes) == 1:
            return self._xp.exp(log_softmax(self._logits))[:, 0]
        xp, (_, exists) = self._xp, padding(self._sizes)
        return xp.take(xp.reshape(xp.exp(log_softmax(self._logits)), (-1, exists.size)), np.flatnonzero(exists))


class Gaussian(Stochastic):
    """Draws continuous actions from a diagonal Gaussian.

    A sample may leave the bounds. It is clipped on its way to the environment, but not for the learner.
    """

    outputs = ("mean", "log_std")

    def __init__(self, mean: Array, log_std: Array) -> None:
        self.mean, self.log_std = mean, log_std
        self._xp = namespace(mean)

    def greedy(self) -> Array:
        return self.mean

    def sample(self, noise: Noise) -> Array:
        return self.mean + self._xp.exp(self.log_std) * noise.normal(self.mean)

    def sample_with_log_prob(self, noise: Noise) -> tuple[Array, Array]:
        standard = noise.normal(self.mean)
        return self.mean + self._xp.exp(self.log_std) * standard, self._log_density(standard)

    def log_prob(self, choice: Array) -> Array:
        """Returns the log-density of each row's choice."""
        return self._log_density((choice - self.mean) * self._xp.exp(-self.log_std))

    def _log_density(self, standard: Array) -> Array:
        return -self._xp.sum(0.5 * standard * standard + self.log_std + _HALF_LOG_TWO_PI)

    def entropy(self) -> Array:
        """Returns each row's entropy, summed over the components."""
        return self._xp.sum(self.log_std + 0.5 + _HALF_LOG_TWO_PI)


class Mixed(Stochastic):
    """A Categorical beside an independent Gaussian. A choice holds the indices first, as floats."""

    outputs = (*Categorical.outputs, *Gaussian.outputs)

    def __init__(self, picks: Categorical, amounts: Gaussian) -> None:
        self.picks, self.amounts, self.log_std = picks, amounts, amounts.log_std
        self._xp = namespace(amounts.mean)

    @classmethod
    def of(cls, outputs: Mapping[str, Array], mask: Array | None, actions: Any) -> Self:
        return cls(Categorical.of(outputs, mask, actions), Gaussian.of(outputs, None, actions))

    @classmethod
    def output_widths(cls, actions: ActionSpec) -> dict[str, int] | None:
        if not (actions.discrete and actions.box):
            return None
        return {"logits": sum(actions.sizes)} | dict.fromkeys(Gaussian.outputs, actions.box.width)

    def split(self, choice: Array) -> tuple[Array, Array]:
        width = self.amounts.mean.shape[1]
        return self._xp.astype(choice[:, :-width], "int64"), choice[:, -width:]

    def _joined(self, picks: Array, amounts: Array) -> Array:
        return self._xp.concat([self._xp.astype(picks, "float32"), amounts])

    def greedy(self) -> Array:
        return self._joined(self.picks.greedy(), self.amounts.greedy())

    def sample(self, noise: Noise) -> Array:
        return self._joined(self.picks.sample(noise), self.amounts.sample(noise))

    def sample_with_log_prob(self, noise: Noise) -> tuple[Array, Array]:
        (picks, of_picks), (amounts, of_amounts) = (
            each.sample_with_log_prob(noise) for each in (self.picks, self.amounts)
        )
        return self._joined(picks, amounts), of_picks + of_amounts

    def log_prob(self, choice: Array) -> Array:
        picks, amounts = self.split(choice)
        return self.picks.log_prob(picks) + self.amounts.log_prob(amounts)

    def entropy(self) -> Array:
        return self.picks.entropy() + self.amounts.entropy()


def factors(distribution: Any, choice: Array) -> list[tuple[Any, Array]]:
    """Returns the distribution and the choice of each of an action's factors."""
    if isinstance(distribution, Mixed):
        return list(zip((distribution.picks, distribution.amounts), distribution.split(choice), strict=True))
    return [(distribution, choice)]


def log_tanh_slope(x: Array) -> Array:
    """`log(1 - tanh(x)^2)`, in a form that stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - x - namespace(x).softplus(-2 * x))


class SquashedGaussian(Stochastic):
    """Draws bounded actions as the tanh of a Gaussian (Haarnoja et al. 2018, appendix C)."""

    outputs = ("mean", "log_std")

    def __init__(self, mean: Array, log_std: Array) -> None:
        self.mean, self.log_std = mean, log_std
        self._gaussian = Gaussian(mean, clip(log_std, -20.0, 2.0))
        self._xp = namespace(mean)

    def greedy(self) -> Array:
        return self._xp.tanh(self._gaussian.mean)

    def sample(self, noise: Noise) -> Array:
        return self._xp.tanh(self._gaussian.sample(noise))

    def sample_with_log_prob(self, noise: Noise) -> tuple[Array, Array]:
        unsquashed, log_prob = self._gaussian.sample_with_log_prob(noise)
        return self._xp.tanh(unsquashed), log_prob - self._xp.sum(log_tanh_slope(unsquashed))


class Deterministic(Distribution):
    """The tanh of its output."""

    outputs = ("mean",)

    def __init__(self, mean: Array) -> None:
        self.mean = mean

    def greedy(self) -> Array:
        return namespace(self.mean).tanh(self.mean)


KINDS: dict[str, type[Distribution]] = {
    "action_values": ActionValues,
    "categorical": Categorical,
    "gaussian": Gaussian,
    "squashed_gaussian": SquashedGaussian,
    "deterministic": Deterministic,
    "mixed": Mixed,
}
"""Under the names that stored exports know them by."""
