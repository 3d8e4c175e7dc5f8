"""Teaching a new network what a policy of any kind does, by DAgger (Ross et al. 2011).

The teacher plays the first round, and the student the others, so that it also learns to mend its own slips.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tfq.config.settings import Settings
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.vector.last_actions import LastActions
from tfq.evaluation.episodes import default_cap, time_steps
from tfq.losses.imitation import conservative_gap, mismatch
from tfq.nn.batch_renorm import BatchRenorm
from tfq.nn.distributions import ActionValues, Categorical, Gaussian, Mixed, SquashedGaussian, factors
from tfq.nn.layers import FromEnvUnits
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.compile import unfused
from tfq.policies.actor import Actor
from tfq.policies.backends.baseline import ConstantBackend
from tfq.spaces.actions import for_step
from tfq.spaces.observations import MASK, Observation, is_finite
from tfq.training.pipeline import Pipeline
from tfq.utils.errors import RunError
from tfq.utils.machine import require_room
from tfq.utils.seeding import Stream, episode_seed, generator

_ROUNDS = 4
_BATCH, _BATCH_OF_IMAGES, _BLOCK = 256, 32, 10
_LONGEST_SEQUENCE = 64
_LEARNING_RATE = 3e-3
# Slips that are made on purpose, so that the teacher is seen in more places than on its own path.
_SLIP_CHANCE, _SLIP_SIZE = 0.1, 0.3
# A copy that is certain would never try anything else.
_ENTROPY_WEIGHT, _SPREAD, _LARGEST_TANH, _VALUE_UNIT = 0.25, 0.25, 0.99, 0.25


def clone(settings: Settings, student: Policy, teacher: Actor, player: CheckedEnv) -> float:
    """Returns the mean `mismatch` of the last updates."""
    random = generator(settings.seed, Stream.CLONING)
    demonstrations = _Demonstrations(settings, student, random)
    fitting = _Fitting(student, demonstrations)
    for round_ in range(_ROUNDS):
        start, end = demonstrations.count, max(settings.clone_steps * (round_ + 1) // _ROUNDS, 1)
        demonstrations.play(teacher, player, end, by_student=round_ > 0)
        student.normalizer.add({name: rows[start:end] for name, rows in demonstrations.observation.items()})
        result = fitting.fit(1 + settings.clone_steps // _ROUNDS // _BLOCK)
    if isinstance(teacher.backend, ConstantBackend):
        _hold_amounts(student, teacher.backend)
    if not is_finite(student.weights):
        raise RunError(f"Cloning {settings.init} diverged. Try normalize=true.")
    return result


def _hold_amounts(student: Policy, constant: ConstantBackend) -> None:
    """A fit misses by some thousandths of a range, which may be all that a good action has."""
    network, box = student.network, student.spec.actions.box
    memory = student.body.action_memory
    is_plain = not any(isinstance(layer, FromEnvUnits) for layer in network.model.layers)
    is_plain &= not (memory and memory.rate_limit is not None)
    if box and constant.choice is not None and student.kind in (Gaussian, Mixed) and is_plain:
        weights = network.named(student.weights.copy())
        weights["mean/kernel"][:], weights["mean/bias"][:] = 0, constant.choice[-box.width :]
        student.set_weights(network.joined(weights))


class _Demonstrations:
    """Observations in the order of play, each with the teacher's choice."""

    def __init__(self, settings: Settings, student: Policy, random: np.random.Generator) -> None:
        self._student, self._random, self._actions = student, random, student.spec.actions
        leaves, size = student.spec.observations.leaves, settings.clone_steps
        row = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
        require_room({f"clone_steps={size}": size * row})
        self.observation = {leaf.name: np.zeros((size, *leaf.shape), leaf.dtype) for leaf in leaves}
        self._is_discrete = self._actions.is_discrete
        self._choice = np.zeros((size, self._actions.width), self._actions.choice_dtype)
        self._age, self._state, self.count = np.zeros(size, int), student.initial_state(size), 0
        self._batch = _BATCH_OF_IMAGES if student.features.has_images else _BATCH
        self._length = min(_LONGEST_SEQUENCE, self._batch) if student.state_size else 1

    def play(self, teacher: Actor, player: CheckedEnv, until: int, by_student: bool) -> None:
        state, age = self._student.initial_state(1), 0

        def act(observation: Observation) -> Any:
            nonlocal state
            index, actions, random = self.count, self._actions, self._random
            row = {name: value[None] for name, value in observation.items()} | last.inputs
            taught = teacher.act(observation, player.raw_observation, player.turn)
            self._choice[index] = actions.to_choice(np.asarray(taught))[0]
            for name, value in row.items():
                self.observation[name][index] = value[0]
            self._age[index], self._state[index], self.count = age, state, index + 1
            choice = self._choice[index : index + 1]
            if by_student:
                distribution, _, following = self._student.decide(row, state, np.zeros(1, bool))
                choice, state = distribution.greedy(), state if following is None else following
            choice = choice.copy()
            if actions.discrete and random.random() < _SLIP_CHANCE:
                choice[:, actions.columns[0]] = actions.discrete.random_choice(1, row.get(MASK), random)
            if actions.box:
                slip = random.standard_normal((1, actions.box.width), np.float32)
                choice[:, actions.columns[-1]] += _SLIP_SIZE * slip
            taken = last.take(actions.to_env(choice, np))
            teacher.note_taken(taken)
            return for_step(actions, taken)[0]

        while self.count < until:
            teacher.reset()
            last = LastActions(self._student.body.action_memory)
            state, seed = self._student.initial_state(1), episode_seed(self._random, Stream.TRAINING)
            for time_step in time_steps(act, player, seed, default_cap(player), "an episode for cloning"):
                age = time_step.step
                if self.count == until:
                    break

    def draw(self) -> Any:
        """Draws a block of batches of `[length, sequences]` steps. A sequence may run into the next episode."""
        starts = np.flatnonzero(self._age[: self.count] % self._length == 0)
        start = self._random.choice(starts, (_BLOCK, self._batch // self._length))
        index = (start[:, None] + np.arange(self._length)[:, None]) % self.count
        flat = index.reshape(_BLOCK, -1)
        observation = {name: rows[flat] for name, rows in self.observation.items()}
        recurrence = (self._state[start], self._age[index] == 0) if self._student.state_size else ()
        return observation, self._choice[flat], recurrence


class _Fitting:
    def __init__(self, student: Policy, demonstrations: _Demonstrations) -> None:
        self._student, self._demonstrations = student, demonstrations
        self._pipeline: Pipeline | None = None
        self._optimizer = Adam(student.network.weights, max_norm=1.0)

    def fit(self, blocks: int) -> float:
        student = self._student
        for block in range(blocks):
            self._rate = _LEARNING_RATE * (1 - block / blocks)
            if self._pipeline is None:
                self._pipeline = Pipeline(
                    lambda: (self._demonstrations.draw(), student.normalizer.statistics, self._rate)
                )
                self._run = self._pipeline.compile(self._run_block, student.xla)
            [mismatches] = self._run(next(self._pipeline))
        student.set_weights(student.network.weights.numpy())
        return float(mismatches.numpy().mean())

    def _mode(self) -> AbstractContextManager[None]:
        """A copy that was made without batch statistics would fall apart at the first update with them."""
        network = self._student.network
        if any(isinstance(layer, BatchRenorm) for layer in network.model.layers):
            return network.training_mode(self._optimizer.count.read_value(), reaches_encoder=False)
        return nullcontext()

    def _run_block(self, block: Any) -> Array:
        drawn, statistics, rate = block

        def update(k: Array) -> Array:
            observation, choice, recurrence = tf.nest.map_structure(lambda each: each[k], drawn)
            with self._mode(), tf.GradientTape() as tape:
                distribution = self._student.step(observation, *recurrence).distribution
                loss = tf.reduce_mean(_loss(distribution, choice))
            self._optimizer.step(tape.gradient(loss, self._student.network.weights), rate)
            return tf.reduce_mean(mismatch(distribution, choice))

        with self._student.body.tracing_with(statistics):
            return unfused(tf.map_fn(update, tf.range(_BLOCK), parallel_iterations=1, fn_output_signature=tf.float32))


def _loss(distribution: Any, choice: Array) -> Array:
    if isinstance(distribution, Mixed):
        return sum(_loss(*each) for each in factors(distribution, choice))
    if isinstance(distribution, ActionValues):
        return conservative_gap(distribution, choice, _VALUE_UNIT)
    if isinstance(distribution, Categorical):
        return -distribution.log_prob(choice) - _ENTROPY_WEIGHT * distribution.entropy()
    if isinstance(distribution, Gaussian):
        return mismatch(distribution, choice)
    # A tanh that is driven to its end has no gradient left to learn with.
    loss = mismatch(distribution, tf.clip_by_value(choice, -_LARGEST_TANH, _LARGEST_TANH))
    loss += 1e-3 * tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(distribution.mean) - math.atanh(_LARGEST_TANH))), 1)
    if isinstance(distribution, SquashedGaussian):
        loss += 0.1 * tf.reduce_sum(tf.square(distribution.log_std - math.log(_SPREAD)), 1)
    return loss
