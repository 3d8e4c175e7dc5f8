"""The embedded server's limits and timeouts. docs/reference/server.md states each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfq.serving.errors import Overloaded

MAX_BODY_BYTES = 8 * 2**20
MAX_DEPTH = 32
MAX_ROWS = 4096
MAX_WAITING = 1024
MAX_PADDED_BYTES = 64 * 2**20

# Up to here, reading a request or writing a reply takes about 2 ms at worst.
SMALL_BYTES = 32 * 2**10
# A stack of Atari frames is below this.
LARGE_BYTES = 512 * 2**10
MAX_HELD_BYTES = 256 * 2**20

MAX_CONNECTIONS = 4096
MAX_UNREAD_CALLS = 100_000
UNREAD_SECONDS = 300.0

CLIENT_SECONDS = 30.0
CROWDED_SECONDS = 1.0
HANDSHAKE_SECONDS = 5.0
GRACE_SECONDS = 10.0

Hold = Callable[[int], None]


class MemoryBudget:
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
