"""What to serve and where."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tfq.utils.errors import UsageError


@dataclass(frozen=True)
class VersionPolicy:
    """Among the versions on disk: the highest `most`, of those in `only` if that is given."""

    most: float = 1
    only: frozenset[int] | None = None
    labels: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ServerOptions:
    base: Path
    name: str
    host: str
    rest_port: int
    grpc_port: int
    models_config: Path | None = None
    decision_log: Path | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII):
            raise UsageError(
                f"--name may hold letters, digits, '_', '.' and '-', which {self.name!r} does not keep to."
            )
        if not self.host:
            raise UsageError("--host is empty. For every interface, give 0.0.0.0.")
        if self.rest_port == self.grpc_port != 0:
            raise UsageError("--rest-port and --grpc-port must differ.")

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
