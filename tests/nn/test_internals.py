"""Private names stay in `internals.py`, and tfq works without them."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import CHILD_ENV, ROOT, last_weights, scalars_of, without_export
from without_private_names import ATTRIBUTES, play, start

from tfq.nn.runtime.backend import keras, tf

LIBRARIES = ("tensorflow", "keras", "tensorboard")
PUBLIC_IMPORTS = {"tensorflow", "keras", "tensorboard.plugins.hparams.api"}
# Outside the libraries' documents, though they have no underscore.
PRIVATE_PACKAGES = {"tf.python", "tf.core", "tf.compiler", "keras.src"}


@pytest.mark.slow
def test_without_any_private_name_a_run_and_its_export_are_the_same():
    child = subprocess.run(
        [sys.executable, "-m", "without_private_names"], capture_output=True, text=True, env=CHILD_ENV
    )
    assert child.returncode == 0, child.stderr
    found = json.loads(child.stdout)
    without_export(start("private"))
    # Without barriers XLA fuses other operations, which changes the last bits.
    np.testing.assert_allclose(last_weights("public"), last_weights("private"), atol=1e-6)
    np.testing.assert_allclose(*(scalars_of(run)["train/critic_loss"] for run in ("public", "private")), rtol=1e-5)
    assert found["actions"] == play("public")
    assert set(found["missed"]) >= ATTRIBUTES.keys() - {"function_def", "inference_fn"}
    assert (found["has_started"], found["threads_after_asking"]) == ([False, True], 0)
    assert (found["dtype_policy"], found["greedy_under_determinism"]) == ("mixed_float16", found["actions"][0])
    assert "shape (1, 9)" in found["wrong_shape"]
    assert "layer 'culprit'" in found["unservable"]
    assert found["is_copied"]
    assert "takes get_config, and a registered class. Pass a function" in found["uncopyable"]
    assert "determinism" in found["determinism"]
    assert "experimental_enable_numpy_behavior" in found["numpy_behaviour"]


def private_names_in(source, private):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = (start + alias.name for alias in node.names)
            yield from (path for path in paths if path.split(".")[0] in LIBRARIES and path not in PUBLIC_IMPORTS)
        elif isinstance(node, ast.Attribute):
            path = ast.unparse(node)
            is_hidden = node.attr.startswith("_") and node.attr != "__version__"
            if node.attr in private or path in PRIVATE_PACKAGES or (is_hidden and path.startswith(("tf.", "keras."))):
                yield path
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            yield from {getattr(node.args[1], "value", None)} & private


@pytest.fixture(scope="module")
def sources():
    return {path.relative_to(ROOT): path.read_text() for path in (ROOT / "tfq").rglob("*.py")}


@pytest.fixture(scope="module")
def private(sources):
    """The attributes of the libraries' objects that begin with an underscore, unless tfq has one of that name too."""
    function = tf.function(lambda x: x)
    concrete = function.get_concrete_function(tf.TensorSpec(()))
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    samples = [function, concrete, concrete.graph, concrete.inputs[0], model, model.layers[0], model.weights[0]]
    samples += [tf.Variable(0), tf.constant(0), tf.data.Dataset.range(1), tf.compat.v1.Session]
    theirs = {name for each in samples for name in dir(each) if name[0] == "_" and not name.endswith("__")}
    nodes = [node for source in sources.values() for node in ast.walk(ast.parse(source))]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    ours |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    stored = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    ours |= {node.attr for node in stored if ast.unparse(node.value) == "self"}
    return (theirs - ours) | {*ATTRIBUTES, "call_flat"}


def test_one_file_alone_uses_private_names(sources, private):
    found = {path: names for path, source in sources.items() if (names := list(private_names_in(source, private)))}
    assert found.pop(Path("tfq/nn/runtime/internals.py"))
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "from tensorflow.python.eager import context",
        "from keras import src",
        "import tensorboard.compat.proto.event_pb2",
        "tf.__internal__.eager_context",
        "keras.src.backend",
        "concrete.inference_fn",
        "model._layers",
        "getattr(graph, '_functions')",
    ],
)
def test_a_private_name_is_noticed(private, source):
    assert list(private_names_in(source, private))
