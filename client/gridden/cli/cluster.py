"""The commands for the cluster itself."""

import os
from typing import Literal

import click

from gridden import places
from gridden.cli import show
from gridden_core.errors import GriddenError
from gridden_core.jobs import require
from gridden_core.records import MachineInfo
from gridden_core.requests import Role
from gridden_core.resources import CORE, total
from gridden_core.units import format_size, plural


@click.command()
@click.option(
    "--agents", type=int, metavar="N", help="How many machines to play.  [default: 1, or as last time]"
)
@click.option("--cpus", type=float, metavar="N", help="Cores for each. Default: they divide the host's.")
@click.option("--algorithm", metavar="NAME", help="Default: lachesis, or as last time.")
def up(agents: int | None, cpus: float | None, algorithm: str | None) -> None:
    """Start a cluster on this host, kept in $GRIDDEN_HOME.

    \b
    Example:
      gridden up --agents 3 --cpus 2
    """
    from gridden import local

    home = places.home()
    local.up(home, agents, cpus, algorithm)
    show.say(f"the cluster is up, in {home}; try `gridden run -- hostname`, and end it with `gridden down`")
    if (other := places.credentials()) != (own := places.admin_credentials(home)):
        show.say(f"but commands will use {other}; for this cluster, export GRIDDEN_CREDENTIALS={own}")


@click.command()
@click.option("--force", is_flag=True, help="Do not ask, even if tasks run. They end as lost.")
def down(force: bool) -> None:
    """Stop the cluster of `gridden up`. Its jobs and output are kept.

    \b
    Example:
      gridden down
    """
    from gridden import local

    if not force and (count := local.running_tasks(places.home())):
        loss = f"{plural(count, 'running task')} would be lost"
        require(os.isatty(0), f"{loss}; wait for the jobs or stop them, or add --force")
        if not click.confirm(f"{loss}. Go on?", err=True):
            raise GriddenError("the cluster stays up")
    show.say("the cluster is down" if local.down(places.home()) else f"no cluster is up in {places.home()}")


@show.command()
@show.json_option
def machines(json: bool) -> None:
    """List the machines, with what is free of what they have.

    \b
    Example:
      gridden machines
    """
    client = show.client()
    infos = client.machines(ports=json)
    if json:
        show.as_json(infos)
    else:
        headers = "MACHINE STATE IP GROUP ROLES FREE_CORES FREE_MEMORY FREE_GPUS TASKS LOAD LIMITS REASON"
        show.table([header.replace("_", " ") for header in headers.split()], map(_machine_row, infos))
    if notice := client.status().notice:
        show.say(f"gridden: {notice}")


def _machine_row(m: MachineInfo) -> tuple[object, ...]:
    cpu, mem, gpu = (
        [total(triples, kind) for triples in (m.free, m.resources)] for kind in ("CPU", "MEM", "GPU")
    )
    free = [
        "/".join(f"{round(amount / CORE, 2):g}" for amount in cpu),
        "/".join(map(format_size, mem)),
        "/".join(f"{amount:g}" for amount in gpu) if gpu[1] else "",
    ]
    return m.name, m.state, m.ip, m.group, ",".join(m.roles), *free, m.tasks, m.load, m.enforcement, m.reason


@show.command()
@click.argument("action", type=click.Choice(["drain", "resume", "remove"]))
@click.argument("name")
@click.option(
    "--force",
    is_flag=True,
    help="Remove it even if it runs tasks, which end as lost, or if its output cannot be copied.",
)
def machine(action: Literal["drain", "resume", "remove"], name: str, force: bool) -> None:
    """Drain, resume or remove a machine.

    A drained one finishes its tasks and takes no more. Resuming also ends whatever was set aside on it.
    Removing one that answers first copies its output to the master.
    A removed machine joins again when its agent is restarted, unless its key has been revoked.

    \b
    Example:
      gridden machine drain node2
    """
    show.client().change_machine(name, action, force)


@show.command()
@show.json_option
def routes(json: bool) -> None:
    """List the domains that tasks are served under.

    \b
    Example:
      gridden routes
    """
    found = show.client().routes()
    if json:
        show.as_json(found)
        return
    rows = [
        (
            r.domain,
            r.location,
            r.owner,
            ",".join(r.jobs),
            " ".join(r.backends),
            ",".join(r.through) or "no machine",
        )
        for r in found
    ]
    show.table(("DOMAIN", "LOCATION", "OWNER", "JOBS", "BACKENDS", "THROUGH"), rows)


@show.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False))
def backup(file: str) -> None:
    """Copy the master's state to a file, while it runs. It holds secrets, and replaces FILE.

    \b
    Example:
      gridden backup gridden.backup
    """
    show.client().backup(file)


@click.group()
def key() -> None:
    """Add, list and revoke the keys of users and agents.

    \b
    Example:
      gridden key add gpu01 --role agent --out gpu01.toml
    """


@show.command(key)
@click.argument("name")
@click.option("--role", type=click.Choice(["agent", "user", "admin"]), required=True)
@click.option(
    "--out", type=click.Path(readable=False), metavar="FILE", required=True, help="It must not exist yet."
)
def add(name: str, role: Role, out: str) -> None:
    """Make credentials. NAME is an agent's machine, or the Unix user that a person's tasks run as.

    \b
    Example:
      gridden key add "$USER" --role user --out credentials.toml
    """
    show.client().add_key(name, role, out)


@show.command(key, name="list")
@show.json_option
def list_keys(json: bool) -> None:
    """List the keys.

    \b
    Example:
      gridden key list
    """
    keys = show.client().keys()
    if json:
        show.as_json(keys)
    else:
        show.table(("NAME", "ROLE", "ADDED"), [(key.name, key.role, show.moment(key.added)) for key in keys])


@show.command(key)
@click.argument("name")
def revoke(name: str) -> None:
    """Revoke all the keys of this name, at once. A user's jobs run on.

    \b
    Example:
      gridden key revoke gpu01
    """
    show.client().revoke_key(name)


class _Algorithms(click.Group):
    """`check` needs the simulator, which the other two need not wait for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*super().list_commands(ctx), "check"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "check":
            from gridden.cli.analyse import check

            return check
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Algorithms)
def algorithm() -> None:
    """List, swap and check scheduling algorithms.

    \b
    Example:
      gridden algorithm use clotho
    """


@show.command(algorithm, name="list")
@show.json_option
def list_algorithms(json: bool) -> None:
    """List the algorithms that the master can run.

    \b
    Example:
      gridden algorithm list
    """
    status = show.client().status()
    if json:
        rows = [(name, name == status.algorithm) for name in status.algorithms]
        show.as_json(
            [{"name": name, "active": on, "notice": status.notice if on else ""} for name, on in rows]
        )
    else:
        show.table(
            ("ALGORITHM", "STATE"),
            [(n, "active" if n == status.algorithm else "") for n in status.algorithms],
        )
    if status.notice:
        show.say(f"gridden: {status.notice}")


@show.command(algorithm)
@click.argument("name")
def use(name: str) -> None:
    """Swap the algorithm under running work. The choice lasts. A path is one on the master's host.

    \b
    Example:
      gridden algorithm use ./first_fit.py
    """
    show.client().use_algorithm(os.path.abspath(name) if "/" in name or os.path.isfile(name) else name)
