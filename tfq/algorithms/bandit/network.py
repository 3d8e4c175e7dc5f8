"""The deep member of the reward model: a Keras network for each fold, which never sees that fold."""

import numpy as np

from tfq.nn.layers import Dense
from tfq.nn.network import Network, seeded_initializers
from tfq.nn.optimizers import Adam
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.compile import Xla, compiled
from tfq.nn.runtime.global_settings import default_settings
from tfq.regression.rewards import Decisions
from tfq.regression.ridge import Predictions

_FOLDS, _WIDTH, _BATCH = 3, 96, 128
_UPDATES_IN_A_ROUND, _MOST_ROUNDS, _PATIENCE = 100, 60, 4
_RATE, _DECAY = 4e-3, 0.05
_MOST_JUDGED, _PIECE = 10_000, 8192


@default_settings()
def fit_networks(numbers: np.ndarray, decisions: Decisions, xla: Xla, random: np.random.Generator) -> Predictions:
    """All networks stop together, at the round in which they predicted their own folds best."""
    count, rewards = len(decisions.places), decisions.rewards.astype(np.float32)
    folds = np.array_split(random.permutation(count), _FOLDS)
    others = [np.concatenate(folds[:fold] + folds[fold + 1 :]) for fold in range(_FOLDS)]
    judged = np.stack([rows[: min(count // _FOLDS, _MOST_JUDGED)] for rows in folds])
    with seeded_initializers(int(random.integers(2**31))):
        members = _Members(numbers.shape[1], len(decisions.options), rewards)
    learn, lowest, best, rate, stale = None, np.inf, members.weights.numpy(), _RATE, 0
    for _ in range(_MOST_ROUNDS):
        rows = np.stack([random.choice(each, (_UPDATES_IN_A_ROUND, _BATCH)) for each in others], 1)
        block = [tf.constant(each) for each in (numbers[rows], decisions.places[rows], rewards[rows], np.float32(rate))]
        learn = learn or compiled(members.learn, xla, *block)[0]
        learn(block)
        values = members.predict(numbers[judged])
        error = np.square(
            np.take_along_axis(values, decisions.places[judged, None], 2)[..., 0] - rewards[judged]
        ).mean()
        if error < lowest:
            lowest, best, stale = error, members.weights.numpy(), 0
        elif (stale := stale + 1) == _PATIENCE:
            break
        else:
            rate *= 0.7
    members.weights.assign(best)
    fitted = np.zeros((len(numbers), len(decisions.options)), np.float32)
    crossed, fold_of = np.zeros_like(fitted), np.zeros(len(numbers), int)
    for fold, rows in enumerate(folds):
        fold_of[rows] = fold
    for start in range(0, len(numbers), _PIECE):
        piece = slice(start, start + _PIECE)
        values = members.predict(np.stack([numbers[piece]] * _FOLDS))
        fitted[piece], crossed[piece] = values.mean(0), values[fold_of[piece], np.arange(values.shape[1])]
    return Predictions(fitted, crossed[:count])


class _Members:
    """Takes `[folds, rows, inputs]`. A reward of two values, such as a click, is fitted by its log-odds."""

    def __init__(self, inputs: int, options: int, rewards: np.ndarray) -> None:
        self._low, self._span = float(rewards.min()), float(np.ptp(rewards))
        self._is_binary = len(np.unique(rewards)) == 2
        share = -self._low / self._span if self._is_binary else 0.5
        self._start = float(np.log(share / (1 - share)))
        given = {str(fold): keras.Input((inputs,), name=str(fold)) for fold in range(_FOLDS)}
        self._network = Network(keras.Model(given, {name: _tower(x, options) for name, x in given.items()}))
        self.weights = self._network.weights
        self._optimizer = Adam(self.weights)

    def _outputs(self, numbers: Array) -> Array:
        outputs = self._network({str(fold): numbers[fold] for fold in range(_FOLDS)})
        stacked = tf.stack([outputs[str(fold)] for fold in range(_FOLDS)])
        return stacked[..., :1] + stacked[..., 1:] + self._start

    def predict(self, numbers: np.ndarray) -> np.ndarray:
        outputs = self._outputs(tf.constant(numbers))
        return np.asarray(self._low + self._span * tf.sigmoid(outputs) if self._is_binary else outputs)

    def learn(self, numbers: Array, places: Array, rewards: Array, rate: Array) -> Array:
        def update(k: Array) -> Array:
            with tf.GradientTape() as tape:
                outputs = self._outputs(numbers[k])
                taken = tf.reduce_sum(outputs * tf.one_hot(places[k], outputs.shape[-1]), -1)
                if self._is_binary:
                    losses = tf.nn.sigmoid_cross_entropy_with_logits((rewards[k] - self._low) / self._span, taken)
                else:
                    losses = tf.square(taken - rewards[k])
                loss = tf.reduce_mean(losses)
            self._optimizer.step(tape.gradient(loss, self.weights), rate)
            self.weights.assign(self.weights * (1 - _DECAY * rate))
            return loss

        return tf.map_fn(update, tf.range(numbers.shape[0]), parallel_iterations=1, fn_output_signature=tf.float32)


def _tower(x: Array, options: int) -> Array:
    """Its first output is shared by all options."""
    for _ in range(2):
        x = Dense(_WIDTH, "relu")(x)
    return Dense(1 + options, kernel_initializer="zeros")(x)
