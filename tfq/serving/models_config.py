"""Reading TF Serving's `models.config`."""

import math
from pathlib import Path
from typing import Any

from google.protobuf import text_format

# Unlike the official messages of the protocol, this one needs no TensorFlow.
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tfq.serving.options import VersionPolicy
from tfq.utils.errors import UsageError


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


def choice_in(path: Path, name: str) -> VersionPolicy:
    config = model_named(name, read_models_config(path), path)
    policy, labels = config.model_version_policy, dict(config.version_labels)
    if policy.HasField("specific"):
        return VersionPolicy(math.inf, frozenset(policy.specific.versions), labels)
    return VersionPolicy(math.inf if policy.HasField("all") else policy.latest.num_versions or 1, None, labels)
