"""A grid property's data, and how its steps read and write it."""

import csv
import io
from collections import Counter
from dataclasses import dataclass, field

from gridden_core.grid import GOOD, INFO_VALUES, TOO_MANY_ERRORS, Row, StepOutcome, Subjob
from gridden_master.model.records import LOST, GridRecord, Outcome, StepRecord

READY = Subjob()
SKIPPED = Subjob("noexec", result="skipped")  # because of an earlier step
NO_NODE = "all its nodes are lost, or could never take it"
ANYWHERE = ("",)

_INFO = [b"UGPSM_DATAINFO"] + [b"UGPSM_DATAINFO%02d" % number for number in range(2, INFO_VALUES + 1)]


@dataclass(eq=False)
class Grid:
    record: GridRecord
    rows: list[Row] = field(default_factory=list)  # empty until registered. A row's index counts from 1
    steps: dict[str, "Step"] = field(default_factory=dict)

    def add_step(self, record: StepRecord) -> "Step":
        before = next(reversed(self.steps.values()), None)
        step = Step(self, record, before, [READY] * len(self.rows), Counter(ready=len(self.rows)))
        self.steps[record.name] = step
        return step

    def awaits(self, job: int) -> bool:
        """Whether a command that attaches would look at this job."""
        record = self.record
        is_program = record.job == job and (record.post is not None or not self.rows)
        return is_program or any(step.job == job and not step.seen for step in record.steps)

    def summary(self) -> bytes:
        """What the post-processing program reads."""
        last = next(reversed(self.steps.values()), None)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            (row.id, subjob.state, subjob.exit_code, subjob.node, *row.info)
            for row, subjob in zip(self.rows, last.subjobs if last else [READY] * len(self.rows), strict=True)
        )
        return text.getvalue().encode()


@dataclass(eq=False)
class Step:
    grid: Grid
    record: StepRecord
    before: "Step | None"
    subjobs: list[Subjob]
    counts: Counter[str]
    skipped: int = 0

    def put(self, index: int, subjob: Subjob) -> None:
        old, self.subjobs[index - 1] = self.subjobs[index - 1], subjob
        self.counts[old.state] -= 1
        self.counts[subjob.state] += 1
        self.skipped += (subjob.result == SKIPPED.result) - (old.result == SKIPPED.result)

    def inherited(self, index: int) -> str:
        return self.before.subjobs[index - 1].state if self.before and self.record.rules.inherit else "normal"

    def nodes(self, index: int) -> tuple[str, ...]:
        if self.record.rules.same_node and self.before and (node := self.before.subjobs[index - 1].node):
            return (node,)
        return self.grid.rows[index - 1].nodes or ANYWHERE

    @staticmethod
    def shared_env(grid: str, step: str) -> dict[bytes, bytes]:
        return dict.fromkeys(_INFO, b"") | {b"GRIDDEN_GRID": grid.encode(), b"GRIDDEN_STEP": step.encode()}

    def env(self, index: int) -> dict[bytes, bytes]:
        row = self.grid.rows[index - 1]
        env = dict(zip(_INFO, map(str.encode, row.info), strict=False))
        env[b"UGPSM_DATAID"] = row.id.encode()
        if self.before:
            code = self.before.subjobs[index - 1].exit_code
            env[b"GRIDDEN_PREVIOUS_EXIT"] = b"" if code is None else b"%d" % code
        return env

    def judge(self, index: int, state: str, outcome: Outcome | None, node: str | None, job: str) -> Subjob:
        """The subjob of a task in this state. One that failed on no node could not be run."""
        code = outcome.exit_code if outcome else None
        if state == "waiting":
            return READY
        if state == "success":
            warned = (code or 0) > self.record.rules.warn_above or self.inherited(index) == "warning"
            state = "warning" if warned else "normal"
        elif state == "failed":
            state = "unknown" if outcome == LOST else "error" if node else "noexec"
        elif state == "stopped":
            state = "cancel"
        return Subjob(state, node, code, job, str(outcome) if outcome else None)

    def outcome(self) -> StepOutcome:
        rules, counts = self.record.rules, +self.counts
        not_run = self.skipped + counts["ready"]
        failures = len(self.subjobs) - not_run - sum(counts[state] for state in GOOD)
        if failures:
            code = TOO_MANY_ERRORS if failures > rules.max_errors else 50
        elif not_run:
            code = 40
        elif counts["warning"]:
            code = 20 if rules.max_warnings is not None and counts["warning"] > rules.max_warnings else 10
        else:
            code = 0
        return StepOutcome(code, counts)
