"""`tfq train --seeds`, and `tfq resume` on a group."""

from typing import TYPE_CHECKING

import click

from tfq.cli import options

if TYPE_CHECKING:
    from tfq.experiments.seeds import Sitting


def finish(sitting: "Sitting") -> None:
    from tfq.config.groups import LogSettings

    settings, path = sitting.group.settings(), sitting.group.given_path
    click.echo(f"Training {settings.algo} on {settings.subject} in {path}, {sitting.pool.capacity} at a time", err=True)
    name = options.quoted(path)
    again = f"tfq resume {name}" + (f" --ray {sitting.ray}" if sitting.ray else "")
    if (finished := sitting.run(again, progress=True)).runs:
        click.echo(finished)
    sitting.require_success(again)
    if isinstance(settings, LogSettings):
        click.echo(f"\nNext:\n  tensorboard --logdir {name}")
        return
    click.echo(f"\nNext:\n  tfq compare {name} --baseline random\n  tfq plot {name} --out seeds.png")
