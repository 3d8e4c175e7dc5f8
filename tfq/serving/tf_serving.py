"""Handing over to an installed `tensorflow_model_server`."""

import logging
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tfq.policies.checksums import require_checksums
from tfq.policies.export_folder import FORMATS, SAVED_MODEL, format_of, versions
from tfq.serving.options import ServerOptions
from tfq.serving.server import greeting
from tfq.utils.errors import UsageError, import_extra

log = logging.getLogger(__name__)


def become_tf_serving(options: ServerOptions, show: Callable[[str], None]) -> NoReturn:
    program = shutil.which("tensorflow_model_server")
    if program is None:
        raise UsageError("tensorflow_model_server is not on the PATH. Install it, or leave out --tf-serving.")
    for version in versions(options.base).values():
        if (format := format_of(version)) and format != SAVED_MODEL:
            raise UsageError(
                f"TF Serving cannot run {version}, which is {FORMATS[format].title}. Leave out --tf-serving."
            )
        # TF Serving reads no checksums, and with a config it may load any version.
        require_checksums(version)
    if not (options.rest_port and options.grpc_port):
        raise UsageError("tensorflow_model_server takes port 0 to mean off. Give both ports a number.")
    if options.models_config:
        import_extra("tensorflow_serving", "serve", "--models-config")
        from tfq.serving.tf_serving_config import keep_copy

        model = [
            f"--model_config_file={keep_copy(options.models_config, options.name, options.base)}",
            "--model_config_file_poll_wait_seconds=1",
            "--allow_version_labels_for_unavailable_models=true",
        ]
    else:
        model = [f"--model_name={options.name}", f"--model_base_path={options.base.resolve()}"]
    model.append(f"--monitoring_config_file={Path(__file__).with_name('monitoring.config')}")
    log.warning("tensorflow_model_server listens on every interface, with no authentication.")
    show(greeting(options, max(versions(options.base).items())[1]))
    sys.stdout.flush()
    os.execv(program, [program, *model, f"--rest_api_port={options.rest_port}", f"--port={options.grpc_port}"])
