"""Starting workers from a script that has no `__main__` guard."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def main_script_hidden() -> Iterator[None]:
    """A process that is spawned meanwhile does not run the main script again, and so knows none of its objects.

    `multiprocessing` finds the script by these two names.
    """
    main = vars(sys.modules["__main__"])
    hidden: dict[str, object] = {name: main[name] for name in ("__spec__", "__file__") if name in main}
    main.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        main.update(hidden)
