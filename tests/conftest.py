import compileall
import gc
import hashlib
import os
import platform
import signal
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import forked
import pytest
from filelock import FileLock
from hypothesis import settings
from local_ray import ON_LOOPBACK

from tfq.utils.machine import cpu_features

TESTS = Path(__file__).parent


def xla_cache():
    """XLA finds an entry by the whole of its graph. It does not check which compiler made it, or for which CPU."""
    machine = hashlib.sha256(repr([platform.platform(), cpu_features()]).encode()).hexdigest()[:12]
    return TESTS.parent / ".pytest_cache" / "xla" / f"{version('tensorflow')}-{machine}"


# Compiling is most of a small run on the defaults. Workers, their children and later sessions share what is compiled.
os.environ.setdefault("TF_XLA_FLAGS", f'--tf_xla_persistent_cache_directory="{xla_cache()}"')
# Before any test imports Ray.
os.environ |= ON_LOOPBACK
# A shell starts a background job with SIGINT ignored, and children inherit that. A handled signal is reset for them.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
_pictures = SimpleNamespace(are_drawn=False)


def pytest_sessionstart(session):
    # The process that only hands tests to xdist's workers needs none of this.
    if session.config.pluginmanager.has_plugin("dsession"):
        return
    from tfq.evaluation import curves
    from tfq.nn.runtime.backend import use_threads

    # As in a run of its own, so that a run in this process and one in a child give the same bits.
    use_threads(1)
    # Drawing is a fifth of a small run. This comes before the modules that import the function by its name.
    draw = curves.draw_curves
    curves.draw_curves = lambda *arguments, **named: draw(*arguments, **named) if _pictures.are_drawn else None
    os.environ["PYTHONPATH"] = str(TESTS / "support/children")
    # A small run would wait for the disk dozens of times, which only a power cut could tell. Children still do.
    os.fsync = os.fstat
    # Under PYTHONDONTWRITEBYTECODE, every child would compile the package anew.
    compileall.compile_dir(TESTS.parent / "tfq", quiet=2)


def pytest_collection_finish():
    # Each full collection would search all that has been imported, for half a second.
    gc.freeze()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def trained_kind(tmp_path_factory):
    """Gives the finished run of a kind in `kinds.KINDS`. All tests and workers share it, so none may change it."""
    from kinds import arguments_of

    import tfq

    # Each of xdist's workers has a folder of its own within the session's.
    own = tmp_path_factory.getbasetemp()
    store = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "kinds"
    store.mkdir(exist_ok=True)

    def trained(kind):
        with FileLock(store / f"{kind}.lock"):
            if (store / kind).exists():
                return tfq.resume(store / kind)
            return tfq.train(out=store / kind, **arguments_of(kind))

    return trained


@pytest.fixture
def pictures(monkeypatch):
    """Without this, a run in the test's own process draws no `curves.png`."""
    monkeypatch.setattr(_pictures, "are_drawn", True)


@pytest.fixture
def forked_workers(monkeypatch):
    """The workers of a local pool skip the wait for TensorFlow."""
    starter = SimpleNamespace(get_context=lambda _: forked.Context())
    monkeypatch.setattr("tfq.experiments.pools.local.multiprocessing", starter)
