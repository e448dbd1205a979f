"""How commands name the jobs that they work on: by id, or by what the jobs are."""

from contextlib import suppress
from typing import Any

import click

from gridden.cli import show
from gridden.client import Client
from gridden_core.errors import GriddenError
from gridden_core.jobs import STATES, require
from gridden_core.units import plural, some

_COMPLETED = 50


def _complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    with suppress(GriddenError):
        ids = [info.id for info in Client(context.meta.get("credentials")).jobs(limit=_COMPLETED)]
        return [
            each
            for each in (id_.removeprefix("J.") if typed.isdigit() else id_ for id_ in ids)
            if each.startswith(typed)
        ]
    return []


one_job = click.argument("job_id", metavar="JOB", shell_complete=_complete)
several_jobs = click.argument("job_ids", metavar="JOB...", nargs=-1, required=True, shell_complete=_complete)
state = click.option(
    "--state", type=click.Choice(STATES, case_sensitive=False), help="Only those in this state."
)


any_jobs = click.argument("job_ids", metavar="[JOB]...", nargs=-1, shell_complete=_complete)
tasks = click.option("--task", "tasks", metavar="RANGES", help="Only these tasks, like 7 or 1-10,15.")
_SELECTORS = [
    click.option("--name", metavar="GLOB", help="Only jobs with such a name, like 'sweep-*'."),
    click.option("--owner", metavar="USER", help="Only this user's."),
    state,
    click.option("--machine", metavar="NAME", help="Only those that run there, or have ended and ran there."),
    click.option("--since", metavar="TIME", help="Only those submitted since 09:00, 2027-03-01, or 2h ago."),
]


selectors = show.stacked(_SELECTORS)


def unfinished(client: Client, job_ids: tuple[str, ...], selectors: dict[str, Any]) -> list[str]:
    """The jobs that are named, or else selected. Others' jobs are selected only by --owner or --machine."""
    given = {key: value for key, value in selectors.items() if value is not None}
    require(
        job_ids or given, "name some jobs, or select them with --name, --owner, --state, --machine or --since"
    )
    require(not (job_ids and given), "name the jobs or select them, but not both")
    if job_ids:
        return list(job_ids)
    # Those that wait come first, so that one which starts meanwhile is not missed.
    states = [state for state in STATES[:2] if given.get("state", state) == state]
    rest = {key: value for key, value in given.items() if key != "state"}
    found = {info.id: info for state in states for info in client.jobs(state, **rest)}
    me = client.status()
    takes_all = "owner" in given or ("machine" in given and me.role == "admin")
    others = [info for info in found.values() if info.owner != me.you and not takes_all]
    if others and me.role == "admin":
        owners = some(sorted({info.owner for info in others}))
        show.say(f"leaving {plural(len(others), 'job')} of {owners}; --owner selects another user's")
    return sorted(found.keys() - {info.id for info in others})
