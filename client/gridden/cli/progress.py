"""Shows a job while it runs."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Literal

from gridden.cli import show
from gridden.job import Job
from gridden.stdio import copying
from gridden_core.errors import GriddenError
from gridden_core.jobs import ENDED

_EVERY_S = 0.25
_AT_REST_S = 2.0  # when all its tasks have started
_EXPLAIN_AFTER_S = 2.0


@contextmanager
def stopped_on_interrupt(job: Job) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, BrokenPipeError):
        job.stop()
        with suppress(OSError):  # the terminal may have gone
            show.say(f"stopping {job.id}; Ctrl-C again to leave without waiting")
        job.wait()
        raise


def watch(job: Job, streams: Sequence[Literal["out", "err"]] = ()) -> None:
    """Until it ends, copy these streams to ours. A terminal also gets a bar, or the reason for a wait."""
    if job.warning:
        show.say(job.warning)
    bar = threading.Thread(target=_draw, args=(job,), daemon=True) if sys.stderr.isatty() else None
    aside: AbstractContextManager[object] = nullcontext()
    if bar:
        from gridden.cli.bars import tqdm

        bar.start()
        if not job.warning:
            explain_a_wait(job, lambda text: tqdm.write(show.safe(text), sys.stderr))
    for stream, data in copying.follow(job, streams) if streams else ():
        with tqdm.external_write_mode(sys.stdout if stream == "out" else sys.stderr) if bar else aside:
            show.write(data, stream)
    job.wait()
    if bar:
        bar.join()


def explain_a_wait(job: Job, say: Callable[[str], None] = show.say) -> None:
    """At once if it has a warning, and otherwise when it has waited for a while."""
    if job.warning:
        say(job.warning)
    else:
        threading.Thread(target=_tell_why, args=(job, say), daemon=True).start()


def _tell_why(job: Job, say: Callable[[str], None]) -> None:
    with suppress(GriddenError):
        if (info := job.info(_EXPLAIN_AFTER_S)).state not in ENDED and not info.started:
            say(f"{job.id} waits: {job.why().lines[0]}")


def _draw(job: Job) -> None:
    from gridden.cli.bars import tqdm

    with suppress(GriddenError):
        info = job.info(_EVERY_S)
        if (total := sum(info.counts.values())) == 1:
            return
        with tqdm(total=total, desc=job.id, unit="task", leave=False) as bar:
            while info.state not in ENDED:
                bar.set_postfix_str(
                    f"{info.counts['running']} running, {info.counts['failed']} failed", False
                )
                bar.update(sum(info.counts[state] for state in ENDED) - bar.n)
                info = job.info(_EVERY_S if info.counts["waiting"] else _AT_REST_S)
