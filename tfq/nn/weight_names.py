"""Names for a model's weights that are the same in every process."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tfq.nn.backend import keras
from tfq.nn.internals import layers_of


def weight_names(model: keras.Model) -> dict[int, str]:
    """By each weight's `id`, its path through the layers, such as `pi_0/kernel`."""
    names: dict[int, str] = {}
    for path, weight in _paths(model):
        names.setdefault(id(weight), unnumbered_directions(path))
    return names


def unnumbered_directions(path: str) -> str:
    """`Bidirectional` names its two halves after a layer that Keras has numbered through the whole process."""
    return re.sub(r"(?<=/)((?:for|back)ward_(?:lstm|gru|simple_rnn|rnn))_\d+(?=/)", r"\1", path)


def _paths(layer: keras.Layer) -> Iterator[tuple[str, Any]]:
    children = sublayers(layer)
    theirs = {id(weight) for child in children for weight in child.weights}
    own = [weight for weight in layer.weights if id(weight) not in theirs]
    named = dict(zip(_numbered([*own, *children]), [*own, *children], strict=True))
    for name, each in named.items():
        if isinstance(each, keras.Layer):
            yield from ((f"{name}/{path}", weight) for path, weight in _paths(each))
        else:
            yield name, each


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    if isinstance(layer, keras.Model):
        return layer.layers
    within = layers_of(layer)[1:]
    deeper = {id(each) for child in within for each in layers_of(child)[1:]}
    return [each for each in within if id(each) not in deeper]


def _numbered(siblings: list[Any]) -> Iterator[str]:
    """Keras numbers what has no name through the whole process. Here the count starts anew among siblings."""
    seen, taken = Counter[str](), set[str]()
    for each in siblings:
        stem = re.sub(r"_\d+$", "", each.name)
        is_automatic = stem.replace("_", "") == re.sub(r"[\W_]", "", type(each).__name__.lower())
        name = base = stem if is_automatic else each.name
        while name in taken:
            seen[base] += 1
            name = f"{base}_{seen[base]}"
        taken.add(name)
        yield name
