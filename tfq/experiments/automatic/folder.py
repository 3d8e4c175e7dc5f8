"""The folder of an automatic run. Its candidates are runs inside it, and it ends as a copy of the best."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tfq.experiments.automatic.portfolio import Candidate
from tfq.policies.export_folder import publish, versions
from tfq.runs.folder import RunFolder, numbered_folder
from tfq.runs.objects import restored
from tfq.runs.record import PlannedCandidate, RunRecord
from tfq.runs.resolve import to_yaml
from tfq.utils.errors import TfqError
from tfq.utils.files import write_text, writing


class AutomaticFolder(RunFolder):
    @classmethod
    def plan(cls, candidates: Sequence[Candidate], seconds: float, out: str | Path | None) -> Self:
        """Makes the folder, and locks it."""
        first = candidates[0].settings
        folder = cls.create(first, out or numbered_folder(first.model_copy(update={"algo": "auto"})))
        folder.update_status(time=seconds, plan=[])
        for candidate in candidates:
            folder.add(candidate)
        return folder

    @staticmethod
    def is_unfinished(path: Path) -> bool:
        """A finished one is a run like any other."""
        status = RunFolder(path).status()
        return "plan" in status and not status.get("candidates")

    def add(self, candidate: Candidate) -> None:
        with writing(self._candidates):
            self._candidates.mkdir(exist_ok=True)
        write_text(self._candidates / f"{candidate.name}.yaml", to_yaml(candidate.settings))
        planned = PlannedCandidate(name=candidate.name, lane=candidate.lane, weight=candidate.weight)
        self.update_status(plan=[*self.status()["plan"], planned])

    def candidates(self, given: Mapping[str, Any], at_hand: Mapping[str, Any]) -> list[Candidate]:
        """Reads the plan. The arguments hold objects, as `restored` takes them."""
        return [
            Candidate(
                settings=restored(self._candidates / f"{each['name']}.yaml", "tfq.resume", given, at_hand), **each
            )
            for each in self.status()["plan"]
        ]

    @property
    def _candidates(self) -> Path:
        return self.path / "candidates"

    def of(self, name: str) -> RunFolder:
        return RunFolder(self._candidates / name)

    def status_of(self, name: str) -> RunRecord:
        """Is empty for a candidate that has not begun."""
        with suppress(TfqError):
            return self.of(name).status()
        return {}

    def adopt(self, name: str) -> None:
        """Copies a candidate's settings, checkpoints and logs to the top, in the place of any other's."""
        theirs = self.of(name)
        with writing(self.path):
            for part in (theirs.config, theirs.monitor, theirs.curves, theirs.checkpoints, theirs.tensorboard):
                ours = self.path / part.name
                shutil.rmtree(ours) if ours.is_dir() else ours.unlink(missing_ok=True)
                if part.exists():
                    shutil.copytree(part, ours) if part.is_dir() else shutil.copyfile(part, ours)
        status = theirs.status()
        del status["status"]
        status.pop("time", None)
        self.update_status(**status)

    def adopt_export(self, name: str) -> None:
        newest = max(versions(self.of(name).export).items())[1]
        with writing(self.export):
            self.export.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self.path) as scratch:
                # Whole before it lies among the versions, where a server may be looking.
                publish(Path(shutil.copytree(newest, Path(scratch, "copy"))).replace(self.export / Path(scratch).name))

    def forget(self, name: str) -> None:
        """Removes the winner's own folder, once all of it lies at the top, and the settings of the plan."""
        shutil.rmtree(self.of(name).path, ignore_errors=True)
        for file in self._candidates.glob("*.yaml"):
            file.unlink()
