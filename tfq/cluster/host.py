"""The class that Ray starts for an actor. It loads TensorFlow and the user's code only once it is running."""

from typing import Any

from tfq.cluster.parcels import Parcel, install
from tfq.config.settings import Settings
from tfq.cores import machine_cores, share_machine
from tfq.errors import portable


class ActorHost:
    def __init__(self, code: Parcel, settings: Settings, recipe: bytes, state: dict[str, Any] | None) -> None:
        self._code, self._arguments = code, (settings, recipe, state)
        self._actor: Any = None

    def collect(self, order: dict[str, Any]) -> Any:
        """A segment or an error. An error in a constructor would look like a death, so the actor is made here."""
        try:
            if self._actor is None:
                install(self._code)
                share_machine(machine_cores())
                from tfq.cluster.actor import RemoteActor

                self._actor = RemoteActor(*self._arguments)
            return self._actor.collect(order)
        except Exception as error:
            return portable(error, "An actor")
