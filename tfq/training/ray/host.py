"""The class that Ray starts for an actor. It loads TensorFlow and the user's code only once it is running."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq.algorithms.registry import start_backend
from tfq.envs.isolation.main_script import adopt
from tfq.runs.state import SourceState
from tfq.training.ray.file_transfer import UserCode, install
from tfq.utils.errors import portable
from tfq.utils.machine import allowed_cores, hide_gpus, share_machine

if TYPE_CHECKING:
    from tfq.training.ray.actor import Order


class ActorHost:
    def __init__(self, code: UserCode, task: bytes, index: int, state: SourceState | None) -> None:
        self._code, self._arguments = code, (task, index, state)
        self._actor: Any = None

    def collect(self, order: "Order") -> Any:
        """Returns a reply or an error. An error in a constructor would look like a death, so the actor is made here."""
        try:
            if self._actor is None:
                # Ray hides no GPU from a worker that asked for none.
                hide_gpus()
                folder = Path(tempfile.mkdtemp(prefix="tfq-code-"))
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                install(self._code, folder)
                if self._code.has_algorithm:
                    start_backend()
                adopt(self._code.script)
                share_machine(allowed_cores())
                from tfq.training.ray.actor import RemoteActor

                self._actor = RemoteActor(*self._arguments)
            return self._actor.collect(order)
        except Exception as error:
            return portable(error, "An actor")
