"""What --mail-type runs, as a job's --notify: the job's JSON is its input, and the addresses are its argument."""

import os
import shutil
import subprocess
import sys
from email.message import EmailMessage

import msgspec

from gridden import JobInfo, stdio
from gridden_slurm import spellings

_OUTCOMES = {"success": "Ended, COMPLETED", "failed": "Failed, FAILED", "stopped": "Ended, CANCELLED"}


def compose(job: JobInfo, event: str, to: str) -> EmailMessage:
    number, message = job.id.removeprefix("J."), EmailMessage()
    if event == "start":
        news = f"Began, Queued time {spellings.span((job.started or job.submitted) - job.submitted)}"
    else:
        run_s = job.ended - job.started if job.ended and job.started else 0
        news = f"{_OUTCOMES[job.state]}, Run time {spellings.span(run_s)}"
    message["To"] = stdio.safe(to)
    message["Subject"] = f"Slurm Job_id={number} Name={stdio.safe(job.name)} {news}"
    message["Auto-Submitted"] = "auto-generated"
    tasks = ", ".join(f"{count:,} {state}" for state, count in job.counts.items() if count)
    facts = {"Tasks": tasks, "Reason": job.reason, "Machines": ", ".join(job.machines), "Directory": job.cwd}
    lines = [f"{name}: {text}" for name, text in facts.items() if text]
    message.set_content(
        "\n".join([*lines, "", f"`gridden why {number}` and `gridden logs {number}` tell more."])
    )
    return message


def main() -> int | str:
    job = msgspec.json.decode(sys.stdin.buffer.read(), type=JobInfo)
    if not (sendmail := shutil.which("sendmail", path=f"{os.environ['PATH']}:/usr/sbin:/usr/lib")):
        return f"no mail was sent about {job.id}: {os.environ['GRIDDEN_MACHINE']} has no sendmail"
    message = compose(job, os.environ["GRIDDEN_EVENT"], sys.argv[1])
    return subprocess.run([sendmail, "-oi", "--", *sys.argv[1].split(",")], input=bytes(message)).returncode


if __name__ == "__main__":
    sys.exit(main())
