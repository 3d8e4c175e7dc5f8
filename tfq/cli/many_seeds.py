"""`tfq train --seeds`, and `tfq resume` on a group."""

import logging
from collections.abc import Iterator
from contextlib import chdir, closing
from typing import TYPE_CHECKING, Any

import click

from tfq.cli import options
from tfq.core.errors import RunError

if TYPE_CHECKING:
    from tfq.config.settings import Settings
    from tfq.experiments.groups import Group
    from tfq.experiments.jobs import Job, Messages, Pool

log = logging.getLogger(__name__)


def train(settings: "Settings", seeds: list[int], out: str | None, jobs: int | None, ray: str | None) -> None:
    from tfq.experiments.groups import Group

    pool = _checked_pool(settings, len(seeds), jobs, ray, is_new=True)
    _finish(Group.create(settings, seeds, out), pool, ray)


def resume(group: "Group", steps: Any, jobs: int | None, ray: str | None) -> None:
    left = len(group.jobs_left(ray) if steps is None else group.seeds)
    if not left:
        return click.echo(f"{group.given_path} is finished. Extend it with --steps.")
    return _finish(group, _checked_pool(group.settings(), left, jobs, ray, is_new=False), ray, steps)


def _checked_pool(settings: "Settings", count: int, jobs: int | None, ray: str | None, is_new: bool) -> "Pool":
    from tfq.experiments.pools import open_pool
    from tfq.training.launch import require_trainable

    # Both run the user's code. Wherever that goes, the group and its workers start where the command did.
    with chdir("."):
        require_trainable(settings, is_new)
        return open_pool(settings, count, jobs, ray)


def _finish(group: "Group", pool: "Pool", ray: str | None, steps: Any = None) -> None:
    from tfq.storage.folder import RunFolder

    settings, name = group.settings(), options.quoted(group.given_path)
    click.echo(f"Training {settings.algo} on {settings.env} in {group.given_path}, {pool.capacity} at a time", err=True)
    again, failed = f"tfq resume {name}" + (f" --ray {ray}" if ray else ""), []
    for job, failure in followed(group.train(pool, ray, steps), f"Continue with: {again}"):
        log.info(f"{job.name} failed. {failure}" if failure else f"{job.name} finished")
        failed += [job.name] if failure else []
    for path in group.runs:
        if path.name not in failed:
            run = RunFolder(path).run()
            best = "" if run.best_return is None else f", best evaluation return {run.best_return:.6g}"
            reason = "" if run.stopped_by == "steps" else f", stopped by {run.stopped_by}"
            click.echo(f"{path.name}: {run.steps:,} steps{reason}{best}")
    if failed:
        raise RunError(
            f"{len(failed)} of {len(group.seeds)} seeds failed: {', '.join(failed)}. Mend the cause, then: {again}"
        )
    click.echo(f"\nNext:\n  tfq compare {name} --baseline random\n  tfq plot {name} --out seeds.png")


def followed(messages: "Messages", after_stop: str) -> Iterator[tuple["Job", str | None]]:
    """Shows the progress and the warnings of jobs, and yields each job that ends, with its failure."""
    from tfq.experiments.jobs import Ended
    from tfq.training.progress import Display

    warned = set()
    try:
        with Display() as display, closing(messages):
            for job, message in messages:
                if isinstance(message, Ended):
                    display.remove(job.name)
                    yield job, message.failure
                elif not isinstance(message, str):
                    display.show(message, job.name)
                elif message not in warned:
                    warned.add(message)
                    log.warning(f"{job.name}: {message}")
    except KeyboardInterrupt as stop:
        stop.args = (f"Stopped. {after_stop}",)
        raise
