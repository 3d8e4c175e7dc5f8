"""A bound on the memory that large requests and their replies hold together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfq.serving.server.limits import LARGE_BYTES, MAX_HELD_BYTES
from tfq.serving.server.refusals import Overloaded

Hold = Callable[[int], None]


class Budget:
    def __init__(self) -> None:
        self._held = 0

    @contextmanager
    def request(self) -> Iterator[Hold]:
        """Gives a function that counts bytes until the request ends. It never refuses a small or a lone request."""
        own = 0

        def hold(size: int) -> None:
            nonlocal own
            own += size
            self._held += size
            if own > LARGE_BYTES and self._held - own > MAX_HELD_BYTES:
                raise Overloaded(f"Other requests hold over {MAX_HELD_BYTES} bytes. Try again.")

        try:
            yield hold
        finally:
            self._held -= own
