"""`exec`."""

import os
import signal
from contextlib import ExitStack, suppress

import click

from gridden.cli import job_options, selection, show
from gridden.console import Console
from gridden.stdio import copying, interrupts, terminal
from gridden.stdio.piping import Piping
from gridden_core.consoles import ABORTED
from gridden_core.jobs import require


@show.command(name="exec")
@selection.one_job
@click.option(
    "--task", type=click.IntRange(0), metavar="INDEX", help="In this task.  [default: the first that runs]"
)
@click.option("--all", "everywhere", is_flag=True, help="In every task that runs.")
@click.option("--pty", is_flag=True, help="On a terminal. With no COMMAND, run your shell.")
@click.option("--shell", metavar="TEXT", help="Run this with bash, instead of a COMMAND.")
@click.option("--env", multiple=True, metavar="K=V", help="Set a variable; K alone passes yours on.")
@click.option("--cwd", type=click.Path(readable=False), metavar="DIR", help="Default: the task's directory.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def exec(
    job_id: str,
    command: tuple[str, ...],
    task: int | None,
    everywhere: bool,
    pty: bool,
    shell: str | None,
    env: tuple[str, ...],
    cwd: str | None,
) -> int:
    """Run a command inside a running job, with its cards, limits, directory and environment.

    It exits with the command's code; with --all, with the highest. What is piped to it is the command's input.

    \b
    Examples:
      gridden exec 12 -- nvidia-smi
      gridden exec 12 --task 3 --pty -- bash
      gridden exec 12 --all -- hostname
    """
    require(not (everywhere and task is not None), "give --task or --all, not both")
    require(not (everywhere and pty), "a terminal is in one task; choose it with --task, in place of --all")
    variables = dict(map(job_options.variable, env))
    if pty:
        command = command or (() if shell else terminal.own_shell())
        variables = {"TERM": os.environ.get("TERM") or "dumb"} | variables
    piping = None
    with suppress(OSError):  # it is closed, or is nohup's
        if not (pty or os.isatty(0)) and (source := Piping(may_repeat=everywhere)).whole() != b"":
            piping = source
    interrupts.interrupt_on(signal.SIGTERM, signal.SIGHUP)
    job, window = show.client().job(job_id), terminal.window() if pty else None
    with ExitStack() as stack:
        consoles = job.start_steps(
            command, task, not everywhere, piping is not None, shell=shell, env=variables, cwd=cwd, pty=window
        )
        for console in consoles:
            stack.enter_context(console)
            if piping:
                piping.send_to(console, console.close)
        if pty:
            terminal.Terminal().join(consoles[0])
        else:
            sources = [_output(console, consoles) for console in consoles]
            for stream, data in copying.side_by_side(sources) if len(sources) > 1 else sources[0]:
                show.write(data, stream)
    for it in consoles:
        if it.message or not (it.result or "").startswith("exit") or (everywhere and it.exit_code):
            show.say(": ".join(filter(None, (f"the step in task {it.task}", it.result, it.message))))
    return max(console.exit_code or 0 for console in consoles)


def _output(console: Console, everybody: list[Console]) -> copying.Pieces:
    yield from console.read()
    for other in everybody if console.message == ABORTED else ():
        other.close()
