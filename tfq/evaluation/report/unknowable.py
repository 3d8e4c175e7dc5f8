"""Why a report leaves out one of its parts."""

from tfq.policies.backends.base import Backend
from tfq.policies.backends.baseline import ConstantBackend


class Unknowable(Exception):
    """The page shows its text in place of that part."""


def require_inputs_matter(backend: Backend) -> None:
    if backend.is_uniform:
        raise Unknowable("Random play depends on no input.")
    if isinstance(backend, ConstantBackend):
        raise Unknowable("A constant action depends on no input.")
