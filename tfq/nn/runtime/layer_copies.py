"""A Keras layer of the user's, copied attribute by attribute.

Keras copies through `get_config`, which most subclassed layers lack, and which loses the globals of a `Lambda`.
"""

from typing import Any

from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.internals import can_readdress, readdress
from tfq.utils.errors import UsageError
from tfq.utils.references import Snapshot, reduction

# What `fit`, `evaluate` and `predict` leave behind, and would make again.
_LEFT_BEHIND = ("train_function", "test_function", "predict_function", "history")


def copy_of(layer: keras.Layer, name: str, remedy: str) -> keras.Layer:
    """With its present weights. Those that are not made yet follow the seed that is in force now."""
    try:
        copied = Snapshot(layer).copy()
    # Copying runs the code of whatever the layer holds.
    except Exception as error:
        how = (
            ""
            if can_readdress()
            else f"Under Keras {keras.__version__}, that takes get_config, and a registered class. "
        )
        raise UsageError(f"{name} cannot be copied ({type(error).__name__}: {error}). {how}{remedy}") from error
    readdress(copied)
    return copied


@reduction.register(keras.Operation)
@reduction.register(keras.Optimizer)
@reduction.register(keras.Metric)
@reduction.register(keras.Loss)
def _by_attributes(part: Any) -> Any:
    if not can_readdress():
        return NotImplemented
    attributes = {name: None if name in _LEFT_BEHIND else value for name, value in vars(part).items()}
    return object.__new__, (type(part),), attributes, None, None, _set_attributes


def _set_attributes(part: Any, attributes: dict[str, Any]) -> None:
    vars(part).update(attributes)


@reduction.register(list | dict | set)
def _tracked(container: Any) -> Any:
    """Keras's containers tell their layer of each item, so the usual way would fill them before they know it."""
    if not type(container).__module__.startswith("keras."):
        return NotImplemented
    items = dict(container) if isinstance(container, dict) else list(container)
    return type(container), (), (items, vars(container)), None, None, _fill


def _fill(container: Any, state: tuple[Any, dict[str, Any]]) -> None:
    (container.extend if isinstance(container, list) else container.update)(state[0])
    vars(container).update(state[1])


@reduction.register(tf.distribute.Strategy)
def _strategy(_: Any) -> tuple[Any, ...]:
    return tf.distribute.get_strategy, ()


@reduction.register(keras.Initializer)
def _initializer(initializer: keras.Initializer) -> Any:
    """One without a seed has drawn its own when it was made."""
    if not type(initializer).__module__.startswith("keras."):
        return NotImplemented
    return type(initializer).from_config, (initializer.get_config(),)
