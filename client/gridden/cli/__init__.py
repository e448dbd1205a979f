"""The `gridden` command. A subcommand's module is imported only when it is called, to keep the start quick."""

import gc
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from gridden.cli import show
from gridden.stdio import interrupts
from gridden_core import VERSION
from gridden_core.errors import GriddenError, hint

_SECTIONS = {
    "Jobs": {
        "submit": "submit run",
        "steps": "exec",
        "jobs": "wait jobs job tasks logs why",
        "control": "stop hold release signal requeue retry renice update delete",
        "grid": "grid",
        "slurm": "slurm",
    },
    "The cluster": {
        "cluster": "up down machines machine routes key algorithm backup",
        "daemons": "master agent restore",
        "tools": "doctor dashboard completion",
        "analyse": "analyse",
    },
}
_MODULES = {
    name: module for part in _SECTIONS.values() for module, names in part.items() for name in names.split()
}


# What other schedulers, and habit, call our commands.
_OTHER_NAMES = {
    "stop": "cancel kill abort qdel bkill",
    "jobs": "list ls ps queue status stat qstat bjobs",
    "job": "show info describe inspect",
    "logs": "log output tail cat",
    "submit": "qsub bsub start",
    "exec": "attach enter shell ssh",
    "machines": "nodes hosts workers",
    "hold": "pause suspend",
    "release": "resume unhold",
    "retry": "rerun restart resubmit",
    "delete": "rm remove",
}
_SLURMS_OPTIONS = {
    "--exclude": "--not-on",
    "--nodelist": "--on",
    "--gres": "--gpus",
    "--nodes": "--count",
    "--ntasks": "--count",
    "--ntasks-per-node": "--per-machine",
    "--cpus-per-task": "--cpus",
    "--partition": "--group",
    "--wrap": "--shell",
    "--dependency": "--after",
    "--mail-type": "--notify",
}


def _near_miss(word: str) -> str:
    from gridden_slurm import COMMANDS

    if word in COMMANDS:
        return f"; did you mean `gridden slurm {word}`?"
    meant = next((ours for ours, theirs in _OTHER_NAMES.items() if word.lower() in theirs.split()), word)
    return hint(meant, _MODULES)


def _complaint(error: click.UsageError) -> str:
    if isinstance(error, click.NoSuchOption) and error.option_name in _SLURMS_OPTIONS:
        return f"{error.option_name} is Slurm's; the nearest here is {_SLURMS_OPTIONS[error.option_name]}"
    return error.format_message()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(f"there is no command {cmd_name}{_near_miss(cmd_name)}", ctx)
        command: click.Command = getattr(import_module(f"gridden.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in " ".join(modules.values()).split()}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, it.get_short_help_str(100)) for name, it in commands.items() if it]
                )


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION, message="gridden %(version)s")
@show.credentials_option
def gridden() -> None:
    """A batch scheduler for one to a thousand Linux hosts.

    \b
    Example:
      gridden up
      gridden run --array 1-10 --shell 'echo task $GRIDDEN_INDEX'
    """


def main() -> NoReturn:
    gc.set_threshold(100_000)  # or a million rows are walked again and again while they are read
    interrupts.exit_after(_run, _complain)


def _run() -> object:
    try:
        return gridden.main(prog_name="gridden", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message(), file=sys.stderr)
        return 2
    except click.UsageError as error:
        show.say(f"gridden: {_complaint(error)}")
        show.say(f"See `{error.ctx.command_path if error.ctx else 'gridden'} --help`.")
        return 2
    except click.Abort:
        return 128 + signal.SIGINT


def _complain(error: GriddenError | OSError) -> int:
    show.say(f"gridden: {error}")
    return (error if isinstance(error, GriddenError) else GriddenError).exit_code
