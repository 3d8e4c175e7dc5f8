"""Reading TF Serving's `models.config`."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format

# Not through `protos`: this one message needs no TensorFlow.
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tfq.core.errors import UsageError


def read_models_config(path: Path) -> Any:
    try:
        return text_format.Parse(path.read_text("utf-8-sig"), ModelServerConfig())
    except (OSError, ValueError, text_format.ParseError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None


def model_named(name: str, configs: Any, path: Path) -> Any:
    for config in configs.model_config_list.config:
        if config.name == name:
            return config
    raise UsageError(f"{path} has no model named {name}. Give one of its models as --name.")
