"""A job's story: what happened to it and to its attempts, in order."""

from collections.abc import Iterator

from gridden_core.indexes import LARGEST
from gridden_core.records import JobEvent, Story
from gridden_core.resources import describe
from gridden_master.model.records import EndedAttempt, LiveAttempt, Summary
from gridden_master.model.state import Job
from gridden_master.store import Store

MOST = 1000  # attempts, and notes about the job as a whole


def tell(store: Store, job: Job | Summary, task: int | None, own: bool) -> Story:
    facts, history = job.facts, store.history
    first, last = (0, LARGEST) if task is None else (task, task)
    notes, ended = (
        history.notes(facts.number, MOST + 1),
        history.attempts(facts.number, first, last, MOST + 1),
    )
    live = [
        (it.index, it.attempts + 1, it.live)
        for state in ("running", "waiting")
        for it in history.tasks(facts.number, first, MOST + 1, state)
        if it.live and it.index <= last
    ]
    events = [JobEvent(facts.submitted, "submitted", by=facts.owner)]
    events += [JobEvent(note.time, note.event, note.detail, note.by) for note in notes[-MOST:]]
    # The machines' clocks are not the master's, so an attempt's times are kept within what the master saw.
    end = job.status.ended or float("inf")
    for attempt in ended[:MOST]:
        events += _beginning(attempt.index, attempt.number, attempt, end)
        events.append(_ending(attempt, own, end))
    for index, number, it in live[:MOST]:
        events += _beginning(index, number, it, end)
    events.sort(key=lambda event: (event.time, event.event == "finished"))
    return Story(events, complete=max(len(notes), len(ended), len(live)) <= MOST)


def _beginning(
    index: int, number: int, attempt: EndedAttempt | LiveAttempt, end: float
) -> Iterator[JobEvent]:
    yield JobEvent(
        attempt.placed, "placed", describe(attempt.resources), None, index, number, attempt.machine
    )
    if attempt.started:
        yield JobEvent(
            _within(attempt.started, attempt.placed, end), "started", "", None, index, number, attempt.machine
        )


def _ending(attempt: EndedAttempt, own: bool, end: float) -> JobEvent:
    stop = attempt.stop if attempt.result == "stopped" else None
    detail = ": ".join(
        filter(None, (attempt.result, stop.text if stop else "", attempt.message if own else ""))
    )
    time = _within(attempt.ended, stop.time if stop else attempt.placed, end)
    return JobEvent(
        time, "ended", detail, stop.by if stop else None, attempt.index, attempt.number, attempt.machine
    )


def _within(time: float, earliest: float, latest: float) -> float:
    return max(min(time, latest), earliest)
