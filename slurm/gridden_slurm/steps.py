"""Runs one step of a job to its end."""

import os
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import groupby

from gridden import Console, Entry, GriddenError, Job, Rank, Step, stdio
from gridden.stdio import copying, interrupts
from gridden.stdio.piping import Piping
from gridden_core import indexes
from gridden_core.consoles import ABORTED
from gridden_slurm import filenames, ids, layouts, ranks, spellings
from gridden_slurm.arguments import Given
from gridden_slurm.errors import Failure, insist
from gridden_slurm.outputs import Outputs

_QUIET_S = 10.0  # a shorter wait for other steps is not mentioned
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGQUIT)


def run(given: Given, command: list[str], job: Job, entry: Entry) -> int:
    """Returns the highest exit code of its tasks."""
    layout, limit_s = layouts.of_step(given, entry), spellings.limit_s(given.get("time", "0"))
    folder = os.path.abspath(given.get("chdir", "."))
    if layout.remark and "quiet" not in given:
        stdio.say(f"srun: {layout.remark}")
    interrupts.interrupt_on(signal.SIGTERM, signal.SIGHUP)
    waiting = f"srun: Job {ids.raw(entry)} step creation waits for other steps to end; --overlap would not"
    notice = _later(_QUIET_S, lambda: stdio.say(waiting))
    with job.claim(layout.shares, entry.tasks[0][0] if entry.tasks else None, layout.among) as step:
        notice.cancel()
        its_ranks = ranks.each(entry, layout, step)
        outputs = Outputs(given, folder, [_file_values(entry, step, it) for it in its_ranks])
        piping, readers = (None, range(0)) if "pty" in given else _input(given, len(its_ranks))
        window = None
        if "pty" in given:
            from gridden.stdio import terminal

            window = terminal.window()
        consoles = step.start(
            ranks.command(command),
            its_ranks,
            readers,
            mpi=given.get("mpi") != "none",
            base_env=ranks.environment(given, entry, layout, step),
            cwd=folder,
            pty=window,
        )
        _pass_signals_on(step)
        if limit_s:
            _later(limit_s, step.stop)
        if piping:
            for rank in readers:
                piping.send_to(consoles[rank], step.stop)
        _follow(given, step, consoles, outputs)
    if "quiet" not in given:
        _tell_failures(consoles)
    return max(console.exit_code or 0 for console in consoles)


def _later(delay_s: float, work: Callable[[], object]) -> threading.Timer:
    def guarded() -> None:
        with suppress(GriddenError):  # the main thread meets the same
            work()

    timer = threading.Timer(delay_s, guarded)
    timer.start()
    return timer


def _file_values(entry: Entry, step: Step, rank: Rank) -> Mapping[str, object]:
    number, tasks = ids.array_of(entry) or (entry.job, [(filenames.NO_INDEX, 0, 0)])
    of_the_job = {"A": number, "a": tasks[0][0], "j": ids.raw(entry), "u": entry.owner, "x": entry.name}
    of_the_step = {"J": f"{ids.raw(entry)}.{step.number}", "s": step.number}
    return (
        of_the_job
        | of_the_step
        | {"N": step.machines[rank.share], "n": rank.share, "t": rank.env["SLURM_PROCID"]}
    )


def _input(given: Given, tasks: int) -> tuple[Piping | None, range]:
    """Our standard input, and the ranks that get it."""
    source = given.get("input", "all")
    readers = range(int(source), int(source) + 1) if source.isdecimal() else range(tasks)
    insist(readers[-1] < tasks, f"--input={source} names no task of this step")
    insist("%" not in source, "gridden cannot honour a pattern in --input")
    if source == "none":
        return None, range(0)
    if source not in ("all", "-") and not source.isdecimal():
        try:
            os.dup2(os.open(source, os.O_RDONLY), 0)
        except OSError as error:
            raise Failure(f"Could not open stdin file {source}: {error.strerror}") from None
    with suppress(OSError):  # it is closed, or is nohup's
        # To read a terminal from the background would suspend us.
        if not (os.isatty(0) and os.tcgetpgrp(0) != os.getpgrp()):
            piping = Piping(may_repeat=len(readers) > 1)
            return (None, range(0)) if piping.whole() == b"" else (piping, readers)
    return None, range(0)


def _pass_signals_on(step: Step) -> None:
    """In threads, since a handler may interrupt a call to the master. The tasks' last output is still copied."""
    interrupted = threading.Event()

    def handle(number: int, _: object) -> None:
        if number in _PASSED_ON or (number == signal.SIGINT and not interrupted.is_set()):
            _later(0, lambda: step.signal(number))
        else:
            _later(0, lambda: step.stop(now=number == signal.SIGINT))
        if number == signal.SIGINT:
            interrupted.set()

    for number in (*_PASSED_ON, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number in _PASSED_ON or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)


def _follow(given: Given, step: Step, consoles: list[Console], outputs: Outputs) -> None:
    is_raw = "unbuffered" in given or len(consoles) == 1
    one_ends_all = given.get("kill-on-bad-exit", "0") != "0"
    patience_s = spellings.number(
        given.get("wait", "0"), "wait", least=0
    )  # with the rest, once one has ended
    lock, troubles = threading.Lock(), list[Exception]()

    def copy(rank: int) -> None:
        console = consoles[rank]
        try:
            if "pty" in given and not rank:
                from gridden.stdio.terminal import Terminal

                Terminal().join(console)
            for stream, data in console.read() if is_raw else copying.in_lines(console.read()):
                with lock:
                    outputs.write(rank, stream, data)
            if (one_ends_all and console.exit_code) or console.message == ABORTED:
                step.stop(now=True)
            elif patience_s:
                _later(patience_s, lambda: step.stop(now=True))
        except (OSError, GriddenError) as error:
            troubles.append(error)
            for each in consoles:
                each.close()

    others = [threading.Thread(target=copy, args=(rank,), daemon=True) for rank in range(1, len(consoles))]
    for thread in others:
        thread.start()
    copy(0)
    for thread in others:
        thread.join()
    if troubles:
        raise troubles[0]


def _tell_failures(consoles: list[Console]) -> None:
    for (machine, words), run in groupby(enumerate(consoles), key=lambda it: (it[1].machine, _ending(it[1]))):
        if words:
            failed = [rank for rank, _ in run]
            tasks = f"task{'s' * (len(failed) > 1)} {spellings.indexes(indexes.compress(failed))}"
            stdio.say(f"srun: error: {machine}: {tasks}: {words}")


def _ending(console: Console) -> str:
    kind, _, number = (console.result or "").partition(":")
    if kind == "exit":
        return f"Exited with exit code {number}" if console.exit_code else ""
    if kind == "signal":
        return signal.strsignal(int(number)) or f"Signal {number}"
    return ": ".join(filter(None, ("Terminated" if kind == "stopped" else kind, console.message)))
