"""How the work of a call is carried out, apart from its settings."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from tfq.envs.transforms import Transform
from tfq.training.progress import is_interactive
from tfq.utils.arguments import Expected

MOST_RUNS = 10_000

Progress = Annotated[bool | Literal["always"], Expected("True, False or 'always'")]


class Execution(NamedTuple):
    """The arguments that one run, a group and a study all take."""

    jobs: int | None = None
    ray: str | None = None
    transforms: Sequence[Transform] = ()
    progress: Progress = True

    @property
    def shows_progress(self) -> bool:
        return self.progress == "always" or (bool(self.progress) and is_interactive())
