"""`slurm`: Slurm's commands, and their installation."""

import os
from pathlib import Path

import click

from gridden.cli import show
from gridden_slurm import COMMANDS


@click.group()
def slurm() -> None:
    """Slurm's commands, for scripts and tools that speak Slurm.

    \b
    Examples:
      gridden slurm sbatch job.sh
      gridden slurm install ~/.local/bin
    """


@slurm.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def install(folder: Path) -> None:
    """Put the commands in this folder, under their own names.

    \b
    Example:
      gridden slurm install ~/.local/bin
    """
    import shutil

    from gridden_slurm.install import install

    changed = install(folder)
    show.lines(
        [
            f"installed {', '.join(it.name for it in changed)} in {folder}"
            if changed
            else f"{folder} is up to date"
        ]
    )
    if not (found := shutil.which("sbatch")):
        show.say(f"{folder} is not on your PATH; add it, so that tools find them")
    elif not Path(found).samefile(folder / "sbatch"):
        show.say(f"your PATH leads to {found}; put {folder} before that, so that tools find these")


def _add(name: str) -> None:
    @slurm.command(
        name,
        help=f"As Slurm's {name}.\n\nExample:\n  gridden slurm {name} --version",
        add_help_option=False,
        cls=_Untouched,
    )
    @click.pass_context
    def command(context: click.Context) -> None:
        from gridden_slurm.main import main

        if path := context.meta.get("credentials"):
            os.environ["GRIDDEN_CREDENTIALS"] = os.path.abspath(path)
        main([name, *context.args])


class _Untouched(click.Command):
    """It reads its words itself, even a `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args


for _name in COMMANDS:
    _add(_name)
