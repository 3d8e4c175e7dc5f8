"""What the policy that is being judged would have done in each row of a log."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.table_match import TableMatch
from tfq.policies.backends.base import Backend, Model
from tfq.policies.backends.baseline import ConstantBackend, nearest_legal
from tfq.policies.backends.rule_rows import UNKNOWN
from tfq.policies.batches import row_pieces
from tfq.policies.history import History
from tfq.policies.metadata import GREEDY, INSPECT, SAMPLE
from tfq.policies.policy import InferencePolicy
from tfq.spaces.actions import ActionSpec
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.factor import ActionDistribution
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.propensities import (
    exploring,
)
from tfq.spaces.spec import require_same_spaces
from tfq.utils.errors import UsageError
from tfq.utils.machine import require_room

logger = logging.getLogger(__name__)

# Evenly spread, so they are exact for an even choice among 2, 3, 4 or 6.
_DRAWS = 12


class TargetPolicy(NamedTuple):
    """The policy that is being judged, as far as the estimators need it."""

    probability: np.ndarray  # [N], of the logged action
    choices: np.ndarray  # [N, draws, width]. A table that lacks a category has `UNKNOWN` for it


def constant_target(choice: np.ndarray, log: Dataset) -> TargetPolicy:
    choices = nearest_legal(log.spec.actions, choice, len(log.reward), log.observation.get(MASK))
    return TargetPolicy(_nearness(log.spec.actions, log.choice, choices), choices[:, None])


def target_of(policy: InferencePolicy, log: Dataset, stochastic: bool, rival: str | None = None) -> TargetPolicy:
    """A `rival`, given by its name, may refuse rows such as those with a new category. There it counts as the log."""
    backend = policy.backend
    if isinstance(backend, ConstantBackend) and backend.choice is not None:
        return constant_target(backend.choice, log)
    is_random = backend.is_uniform
    count, draws = len(log.reward), _DRAWS if stochastic or is_random else 1
    require_room({f"Asking the policy about {count:,} rows": count * (8 + 4 * draws * log.spec.actions.width)})
    target = TargetPolicy(np.zeros(count), np.zeros((count, draws, log.spec.actions.width), log.choice.dtype))
    random = np.random.default_rng(0)
    if isinstance(backend, Model):
        parts = _ModelTarget(backend, log, stochastic, random, rival).parts()
    else:
        parts = _of_random(log, random) if is_random else _of_rule(backend.at(log.spec.with_frames(1)), log)
    for rows, probability, choices in parts:
        target.probability[rows], target.choices[rows] = probability, choices
    return target


_Piece = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Some rows of a log, and the fields of `TargetPolicy` for them."""


def _mask(log: Dataset, rows: np.ndarray) -> np.ndarray | None:
    return log.observation[MASK][rows] if MASK in log.observation else None


def _of_rule(rule: Backend, log: Dataset) -> Iterator[_Piece]:
    # After a termination, a rule is never asked, and may well fail.
    rows = np.flatnonzero(log.has_action | ~np.roll(log.terminated, 1))
    for piece in row_pieces(len(rows), log.spec.observations.leaves):
        asked = rows[piece]
        choice = rule.greedy_choices(log.observe_as_logged(asked), log.ages[asked] == 0)
        yield asked, _nearness(log.spec.actions, log.choice[asked], choice), choice[:, None]


def _of_random(log: Dataset, random: np.random.Generator) -> Iterator[_Piece]:
    actions = log.spec.actions
    for rows in row_pieces(len(log.reward), log.spec.observations.leaves):
        mask = _mask(log, rows)
        probability = _probability(actions, actions.uniform(mask), log.choice[rows])
        if actions.discrete and not actions.box and mask is not None:
            yield rows, probability, _drawn(actions.discrete, mask, random)
        else:
            yield (
                rows,
                probability,
                _stratified_choices(actions, actions.uniform(_for_each_draw(mask)), len(rows), random),
            )


def _probability(actions: ActionSpec, distribution: ActionDistribution, choice: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(distribution.log_prob(actions.to_env(choice, np))))


def _nearness(actions: ActionSpec, choice: np.ndarray, greedy: np.ndarray) -> np.ndarray:
    """Returns the probability of each `choice` under a policy that draws uniformly from what counts as `greedy`."""
    return _probability(actions, actions.near(actions.to_env(greedy, np)), choice)


def _for_each_draw(rows: np.ndarray | None) -> np.ndarray | None:
    return None if rows is None else rows.repeat(_DRAWS, 0)


def _stratified_choices(
    actions: ActionSpec, distribution: ActionDistribution, rows: int, random: np.random.Generator
) -> np.ndarray:
    """Returns `[rows, draws, width]` from a distribution that has each row once for each draw."""
    return actions.to_choice(distribution.sample(rows * _DRAWS, _Stratified(random))).reshape(rows, _DRAWS, -1)


class _Stratified:
    """Uniform numbers that are spread over the draws of each row, which follow one another."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def random(self, size: tuple[int, ...], dtype: type) -> np.ndarray:
        rows, columns = size[0] // _DRAWS, math.prod(size[1:])
        spread = _spread(rows * columns, self._random).reshape(rows, columns, _DRAWS)
        return spread.swapaxes(1, 2).reshape(size).astype(dtype)


def _spread(rows: int, random: np.random.Generator) -> np.ndarray:
    """Returns uniform numbers for each row, one from each twelfth."""
    return random.permuted(np.arange(_DRAWS) + random.random((rows, 1)), axis=1) / _DRAWS


def _drawn(factor: DiscreteFactor, probabilities: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns `[rows, draws, width]` from a weight for each option."""
    components = []
    for part in np.split(probabilities, factor.offsets[1:], 1):
        sums = part.cumsum(1, dtype=float)
        points = _spread(len(part), random) * sums[:, -1:]
        components.append(np.stack([(sums[:, :-1] <= each[:, None]).sum(1) for each in points.T], 1))
    return np.stack(components, 2)


class _ModelTarget:
    """Asks a model. If it was learned from a table, this log may have other categories, and in another order."""

    def __init__(
        self, model: Model, log: Dataset, stochastic: bool, random: np.random.Generator, rival: str | None
    ) -> None:
        model = model.at(log.spec)
        self._model, self._log, self._stochastic, self._random = model, log, stochastic, random
        self._told, self._spec = model.description, model.spec.as_long_as(log.spec)
        self._seen = log.spec.without(model.critic_inputs).with_frames(self._told.frame_stack)
        self._match = match = TableMatch(self._spec, log) if self._spec.is_table else None
        if not match:
            require_same_spaces(self._spec, self._seen, other=log.name)
        elif match.refusal and not rival:
            raise UsageError(f"The policy cannot act on all of {log.name}: {match.refusal}.")
        elif match.refusal:
            logger.warning(
                f"In {match.is_refused.sum():,} rows of {log.name}, what was logged stands in for {rival}, which "
                f"cannot act there: {match.refusal}."
            )

    def parts(self) -> Iterator[_Piece]:
        log, leaves = self._log, self._spec.observations.leaves
        if not self._told.state_size:
            for rows in row_pieces(len(log.reward), leaves):
                yield self._part(rows, History((), 0))
            return
        lengths = np.diff(log.starts)
        for episodes in row_pieces(log.episodes, leaves):
            history = History((), self._told.state_size)
            for age in range(lengths[episodes].max()):
                goes_on = lengths[episodes] > age
                episodes = episodes[goes_on]
                history.keep_rows(goes_on)
                yield self._part(log.starts[episodes] + age, history)

    def _part(self, rows: np.ndarray, history: History) -> _Piece:
        """Moves `history` on by a step."""
        match, logged, observed = self._match, self._log.choice[rows], self._log.observe(rows, self._seen)
        inputs = history.inputs_for(match.inputs(observed) if match else observed)
        outputs = self._model.run(GREEDY, inputs)
        history.remember(inputs, outputs)
        history.correct(self._model.action_memory, logged)
        greedy = self._spec.actions.to_choice(np.asarray(outputs["action"]))
        if not match:
            return rows, *self._probabilities(inputs, greedy, logged)
        probability, choices = self._probabilities(inputs, greedy, known := match.for_policy(logged))
        probability = probability * (known[:, : len(self._spec.actions.sizes)] != UNKNOWN).all(1)
        is_refused, as_logged = match.is_refused[rows], self._log.probability
        return (
            rows,
            np.where(is_refused, 1.0 if as_logged is None else as_logged[rows], probability),
            np.where(is_refused[:, None, None], logged[:, None], match.for_log(choices)),
        )

    def _probabilities(
        self, inputs: Observation, greedy: np.ndarray, logged: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, epsilon, mask = self._spec.actions, self._told.explore, inputs.get(MASK)
        if not self._stochastic:
            return _nearness(actions, logged, greedy), greedy[:, None]
        if epsilon:
            action = actions.to_env(greedy, np)
            repeated = exploring(actions, _for_each_draw(action), _for_each_draw(mask), epsilon)
            probability = _probability(actions, exploring(actions, action, mask, epsilon), logged)
            return probability, _stratified_choices(actions, repeated, len(greedy), self._random)
        if actions.box or not actions.discrete:
            draws = [actions.to_choice(np.asarray(self._model.run(SAMPLE, inputs)["action"])) for _ in range(_DRAWS)]
            # A model tells the density of its own draws alone.
            return np.mean([_nearness(actions, logged, each) for each in draws], 0), np.stack(draws, 1)
        probabilities = np.asarray(self._model.run(INSPECT, inputs)["probabilities"])
        probability = np.take_along_axis(probabilities, logged + actions.discrete.offsets, 1).prod(1)
        return probability, _drawn(actions.discrete, probabilities, self._random)
