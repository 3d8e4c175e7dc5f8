"""A group: the same settings on several seeds, each in a run folder of its own."""

import itertools
import json
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from tfq.config.settings import Settings
from tfq.envs.transforms import Transform
from tfq.experiments.pools.jobs import Ended, Job, Messages, Pool
from tfq.runs.environments import stored_name
from tfq.runs.folder import GROUP_RECORD, RunFolder, numbered_folder
from tfq.runs.objects import objects_in, restored
from tfq.runs.resolve import changed, differences, stored_values, to_yaml
from tfq.training.launch import limit_stands
from tfq.utils.errors import RunError, TfqError, UsageError
from tfq.utils.files import FolderLock, parse_versioned, write_text, writing
from tfq.utils.references import is_placeholder

log = logging.getLogger(__name__)

FORMAT = 1


class Group:
    def __init__(self, path: Path, objects: Mapping[str, Any] | None = None) -> None:
        """`objects` are those that its `config.yaml` has only placeholders for."""
        self.objects = objects or {}
        # An environment may change the working directory.
        self.given_path, self.path = path, path.absolute()
        self._config = self.path / "config.yaml"
        record = path / GROUP_RECORD
        self.seeds = parse_versioned(record.read_bytes(), str(record), FORMAT).get("seeds", [])
        if not (isinstance(self.seeds, list) and self.seeds and all(type(seed) is int for seed in self.seeds)):
            raise RunError(f"{record} is damaged: it has no list of seeds.")

    @staticmethod
    def exists_at(path: Path) -> bool:
        return (path / GROUP_RECORD).is_file()

    @classmethod
    def create(cls, settings: Settings, seeds: Sequence[int], out: str | Path | None) -> Self:
        path = Path(out) if out else numbered_folder(settings)
        for folder in (path, *(path / f"seed_{seed}" for seed in seeds)):
            RunFolder(folder).require_unused()
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
        write_text(path / "config.yaml", to_yaml(changed(settings, {"seed": seeds[0]})))
        _write_record(path, seeds)
        return cls(path, objects_in(settings))

    def add_seeds(self, seeds: Sequence[int]) -> None:
        self.seeds = list(dict.fromkeys([*self.seeds, *seeds]))
        _write_record(self.path, self.seeds)

    @property
    def runs(self) -> list[Path]:
        return [self.path / f"seed_{seed}" for seed in self.seeds]

    def settings(self) -> Settings:
        return self._read(self._config)

    def _read(self, config: Path) -> Settings:
        return restored(config, "tfq.resume", {}, self.objects)

    def restore_objects(self, given: Mapping[str, Any], transforms: Sequence[Transform]) -> None:
        """Seeds that have not begun would take whatever they are given, and be pooled with the others."""
        env, named = given.get("env"), stored_values(self._config).get("env")
        if env is not None and not is_placeholder(named) and named != stored_name(env):
            raise UsageError("A group's environment has a name in its config.yaml, so it takes no --env.")
        self.objects = objects_in(restored(self._config, "tfq.resume", given, self.objects))
        for run in self.runs:
            with suppress(TfqError):
                began_with = RunFolder(run).status()["transforms"]
                break
        else:
            return
        if began_with != len(transforms):
            raise UsageError(f"This group was started with {began_with} transforms. Pass the same to tfq.resume.")

    def _extend(self, steps: Any) -> None:
        stored = self.settings()
        settings = changed(stored, {"steps": steps})
        if settings.steps < stored.steps:
            raise UsageError(f"steps is the new total, and the group already has {stored.steps:,}.")
        write_text(self._config, to_yaml(settings))

    def jobs_left(self, ray: str | None, prefix: str = "", transforms: Sequence[Transform] = ()) -> list[Job]:
        settings = self.settings()
        actors_at = ray if settings.actors else None
        return [
            Job(prefix + run.name, changed(settings, {"seed": seed}), run, actors_at=actors_at, transforms=transforms)
            for seed, run in zip(self.seeds, self.runs, strict=True)
            if not self._is_finished(RunFolder(run), settings.steps)
        ]

    def _is_finished(self, folder: RunFolder, steps: int) -> bool:
        """A folder that cannot be read is left to its job, which fails alone."""
        try:
            if folder.status()["status"] != "finished":
                return False
            settings = self._read(folder.config)
            return limit_stands(folder, settings) or folder.run().steps >= max(steps, settings.steps)
        except (UsageError, RunError):
            return False

    def _warn_of_own_settings(self) -> None:
        settings = self.settings()
        for run in self.runs:
            with suppress(TfqError):
                RunFolder(run).status()
                if keys := [key for key in differences(settings, self._read(RunFolder(run).config)) if key != "steps"]:
                    log.warning(f"{run.name} has started, so it takes {', '.join(keys)} from its own config.yaml.")

    def train(self, pool: Pool, ray: str | None, steps: Any = None, transforms: Sequence[Transform] = ()) -> Messages:
        """Finishes what is left. One seed's failure stops no other."""
        with FolderLock(self.path), closing(pool):
            if steps is not None:
                self._extend(steps)
            self._warn_of_own_settings()
            yield from run_all(pool, self.jobs_left(ray, transforms=transforms))


def _write_record(path: Path, seeds: Sequence[int]) -> None:
    write_text(path / GROUP_RECORD, json.dumps({"format": FORMAT, "seeds": list(seeds)}) + "\n")


def run_all(pool: Pool, jobs: Sequence[Job]) -> Messages:
    waiting, running = deque(jobs), 0
    while waiting or running:
        while waiting and running < pool.capacity:
            pool.submit(waiting.popleft())
            running += 1
        job, message = pool.receive()
        running -= isinstance(message, Ended)
        yield job, message


def warn_if_unlike(runs: Sequence[Path]) -> None:
    """Warns if runs that are to be pooled as seeds differ. Another library's have no settings to compare."""
    known = {run: RunFolder(run).values().items() for run in runs if RunFolder(run).record.is_file()}
    for one, other in itertools.pairwise(known):
        if keys := differences(known[one], known[other]):
            return log.warning(f"{one} and {other} are pooled as seeds, though they differ in {', '.join(keys[:5])}.")
    return None


def runs_in(path: Path) -> list[Path]:
    """Returns the runs of a group, of any other folder of runs, or a run itself."""
    # Their environment may change the working directory.
    path = path.absolute()
    if Group.exists_at(path):
        return Group(path).runs
    if RunFolder(path).record.is_file():
        return [path]
    return sorted(record.parent for record in path.glob("[!.]*/run.json"))
