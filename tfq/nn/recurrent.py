"""An LSTM or GRU whose state resets at the start of each episode."""

from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import keras, tf


class RecurrentCore(keras.layers.Layer):
    """Takes `x` as `[T * B, F]` time-major rows, the state before them as `[B, S]`, and `first` as `[T, B]`.

    Returns the output and the state after each row. Acting is the case T = 1. No gradient flows through the first
    `burn_in` rows of a longer sequence.
    """

    def __init__(self, kind: str, units: int, name: str, burn_in: int = 0) -> None:
        super().__init__(name=name)
        self.units, self._burn_in = units, burn_in
        self.cell = keras.layers.LSTMCell(units) if kind == "lstm" else keras.layers.GRUCell(units)
        self.state_size = units * (2 if kind == "lstm" else 1)

    def build(self, x_shape: tuple[int, ...]) -> None:
        self.cell.build(x_shape)

    def compute_output_spec(self, x: Array, state: Array, first: Array) -> tuple[Array, Array]:
        return keras.KerasTensor((None, self.units)), keras.KerasTensor((None, self.state_size))

    def call(self, x: Array, state: Array, first: Array) -> tuple[Array, Array]:
        if first.shape[0] == 1:
            states = self._step(state, (x, first[0]))
        else:
            states = tf.reshape(
                self._scan(tf.reshape(x, (*first.shape, x.shape[-1])), first, state), (-1, self.state_size)
            )
        return states[:, : self.units], states

    def _scan(self, x: Array, first: Array, state: Array) -> Array:
        if not 0 < (cut := self._burn_in) < first.shape[0]:
            return tf.scan(self._step, (x, first), state)
        burnt = tf.stop_gradient(tf.scan(self._step, (x[:cut], first[:cut]), state))
        return tf.concat([burnt, tf.scan(self._step, (x[cut:], first[cut:]), burnt[-1])], 0)

    def _step(self, state: Array, row: tuple[Array, Array]) -> Array:
        x, first = row
        state = tf.where(first[:, None], 0.0, state)
        _, parts = self.cell(x, tf.split(state, self.state_size // self.units, axis=1))
        return tf.concat(parts, 1)


def recurrent_inputs(state_size: int) -> dict[str, Array]:
    return {
        "state": keras.Input((state_size,), name="state"),
        "first": keras.Input((None,), dtype="bool", name="first"),
    }
