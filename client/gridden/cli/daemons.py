"""`master`, `agent` and `restore`."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

from gridden.cli import show
from gridden.parts import request
from gridden_core import daemon, files, jobs, keys, limits, wire
from gridden_core.errors import BadInput, hint
from gridden_core.jobs import require
from gridden_core.resources import ANY, Triple, with_ids
from gridden_core.units import format_pairs, parse_pairs, parse_size, parse_time, plural

_PATH = click.Path(path_type=Path, resolve_path=True, readable=False)


def _read_config(context: click.Context, _: click.Parameter, path: str | None) -> None:
    options = {
        name[2:]: option for option in context.command.params for name in option.opts if name != "--config"
    }
    context.default_map = {}
    for key, value in files.read_toml(path).items() if path else ():
        if (option := options.get(key.lower().replace("_", "-"))) is None:
            raise BadInput(f"{path} has the unknown key {key}{hint(key, options)}")
        if isinstance(value, dict):
            value = format_pairs(value)
        if option.multiple:
            value = [str(item) for item in (value if isinstance(value, list) else [value])]
        elif not isinstance(value, str | int | float):
            raise BadInput(f"{path}: {key} takes one value")
        context.default_map[option.name or ""] = value if isinstance(value, list | bool) else str(value)


_config = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_read_config,
    help="These options, in TOML.",
)
_state = click.option(
    "--state", type=_PATH, metavar="DIR", required=True, help="Its own folder, which it makes private."
)


@click.command()
@_config
@_state
@click.option("--listen", metavar="HOST:PORT", default=f"127.0.0.1:{wire.DEFAULT_PORT}", show_default=True)
@click.option(
    "--advertise", metavar="HOST:PORT", multiple=True, help="Its address as written into new credentials."
)
@click.option("--algorithm", metavar="NAME", help="Default: $AntDenSchedulerTemple, then lachesis.")
@click.option("--algorithm-dir", type=_PATH, metavar="DIR", help="A folder of algorithms.")
@click.option(
    "--dataplace-dir", type=_PATH, metavar="DIR", envvar="DATAPLACEFILE_DIR", help="For `grid run`."
)
@click.option(
    "--lost-after", metavar="TIME", default="5m", show_default=True, help="A silent machine's tasks are lost."
)
@click.option(
    "--retention", metavar="TIME", default="30d", show_default=True, help="For ended jobs and their output."
)
@click.option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
@click.option(
    "--transcripts", type=_PATH, metavar="DIR", help="Record all that the algorithm reads and prints."
)
def master(lost_after: str, retention: str, advertise: tuple[str, ...], **given: Any) -> None:
    """Run the master, in the foreground. Its first start writes DIR/admin.toml.

    \b
    Example:
      gridden master --state /var/lib/gridden/master --listen 0.0.0.0:7411
    """
    from gridden_master.config import Config
    from gridden_master.daemon import run

    config = Config(advertise=list(advertise), lost_after_s=parse_time(lost_after), **given)
    config.retention_s = parse_time(retention)
    require(min(config.lost_after_s, config.retention_s) >= 1, "--lost-after and --retention are at least 1s")
    daemon.start_logging()
    run(config)


@click.command()
@click.argument("file", type=_PATH)
@_state
def restore(file: Path, state: Path) -> None:
    """Put a backup in a stopped master's state folder. What was there is moved aside.

    \b
    Example:
      gridden restore gridden.backup --state /var/lib/gridden/master
    """
    from gridden_master.restore import restore

    done = restore(file, state)
    held = ", ".join(map(jobs.job_id, done.held[:20])) + (", ..." if done.held[20:] else "")
    show.lines(
        [
            f"Restored a backup from about {show.moment(done.taken)}."
            if done.taken
            else "Restored a backup.",
            "It cannot know which jobs were submitted, run or stopped since, nor which keys were added or revoked.",
            f"New jobs are numbered from {jobs.job_id(done.next_job)}, so that no id is used twice.",
            "Tasks that still run are left to finish.",
            f"{plural(len(done.held), 'job')} had not ended, and may have run since{held and ': '}{held}.",
            "Those are held until an admin runs `gridden release JOB` or `gridden stop JOB`.",
            "These keys are valid. Revoke again any that was revoked since, with `gridden key revoke NAME`:",
        ]
    )
    keys = sorted(done.keys, key=lambda key: (key.role, key.name))
    show.table(("NAME", "ROLE", "ADDED"), [(key.name, key.role, show.moment(key.added)) for key in keys])


@click.command()
@_config
@_state
@click.option("--credentials", metavar="FILE", required=True, help="The machine takes this key's name.")
@click.option(
    "--master", metavar="HOST:PORT", multiple=True, help="Instead of the addresses in the credentials."
)
@click.option("--ip", metavar="ADDRESS", help="Where other machines reach it. Default: towards the master.")
@click.option("--group", default=jobs.DEFAULT_GROUP, show_default=True)
@click.option("--role", metavar="R,R", multiple=True, help="Of slave, master and ingress.  [default: slave]")
@click.option("--cpus", type=float, metavar="N", help="Cores to offer.")
@click.option("--mem", metavar="SIZE", help="Memory to offer.")
@click.option("--ports", metavar="A-B", default="20000-20063", show_default=True, help="Ports to hand out.")
@click.option(
    "--resource", metavar="NAME:ID:AMOUNT", multiple=True, help="A kind given here is not detected."
)
@click.option("--envhard", metavar="K=V,...", multiple=True, help="Besides arch, os and gpu.")
@click.option("--envsoft", metavar="K=V,...", multiple=True, help="Software that it has now.")
@click.option(
    "--switchable/--no-switchable",
    default=True,
    help="Whether a job's envsoft is only a preference, as by default.",
)
@click.option(
    "--switch", metavar="KEY=PROGRAM", multiple=True, help="`PROGRAM VALUE` switches this envsoft key."
)
@click.option(
    "--shared-account", is_flag=True, help="Not as root: run every user's tasks as the agent's own user."
)
@click.option(
    "--max-output", metavar="SIZE", default="1G", show_default=True, help="For each stream of a task."
)
@click.option("--external-runner", is_flag=True, help="Never start the runner; systemd keeps it.")
@click.option("--nginx", metavar="COMMAND", default="nginx", show_default=True, help="For the role ingress.")
@click.option(
    "--nginx-conf", type=_PATH, metavar="FILE", default="/etc/nginx/conf.d/gridden.conf", show_default=True
)
@click.option("--ingress-listen", metavar="[HOST:]PORT", default="80", show_default=True)
@click.option("--share", metavar="I/N", default="1/1", hidden=True)
def agent(**given: Any) -> None:
    """Run an agent, in the foreground. What is not given is detected. Ending it leaves its tasks running.

    \b
    Example:
      gridden agent --state /var/lib/gridden/agent --credentials gpu01.toml --group gpu
    """
    from gridden_agent.config import Config
    from gridden_agent.daemon import run

    credentials = keys.load(given["credentials"])
    require(
        credentials.role == "agent",
        f"{given['credentials']} is the key of a person, not of an agent",
    )
    credentials.masters = [
        wire.join_address(*wire.split_address(m)) for m in given["master"]
    ] or credentials.masters
    require(
        not (given["shared_account"] and os.getuid() == 0), "--shared-account would run every task as root"
    )
    require(
        re.fullmatch(r"([\w.\[\]:-]+:)?\d+", given["ingress_listen"]), "--ingress-listen is PORT or HOST:PORT"
    )
    require(given["cpus"] is None or 0.001 <= given["cpus"] <= 1e6, "--cpus is from 0.001 to a million")
    which, agents = map(int, given["share"].split("/"))
    config = Config(
        credentials=credentials,
        roles=" ".join(given["role"]).replace(",", " ").lower().split() or ["slave"],
        mem_mib=given["mem"] and parse_size(given["mem"]),
        ports=_ports(given["ports"]),
        resources=[triple for text in given["resource"] for triple in _resource(text)],
        share=(which - 1, agents),
        envhard=parse_pairs(given["envhard"]),
        envsoft=parse_pairs(given["envsoft"]),
        switches=parse_pairs(given["switch"]),
        max_output_bytes=parse_size(given["max_output"]) * limits.MIB,
        own_runner=not given["external_runner"],
        nginx=shlex.split(given["nginx"]),
        **{name: given[name] for name in _AS_GIVEN},
    )
    for role in set(config.roles) - set(_ROLES):
        raise BadInput(f"there is no role {role}{hint(role, _ROLES) or '; there are ' + ', '.join(_ROLES)}")
    daemon.start_logging()
    run(config)


_AS_GIVEN = ("state", "ip", "group", "cpus", "switchable", "shared_account", "nginx_conf", "ingress_listen")
_ROLES = ("slave", "master", "ingress")


def _ports(text: str) -> range:
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text.replace(" ", ""))
    if not (match and 0 < int(match[1]) <= int(match[2] or match[1]) < 65536):
        raise BadInput(f"{text!r} is not a range of ports; write it like 20000-20099")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _resource(text: str) -> list[Triple]:
    match = re.fullmatch(r"([^:]+):(?:([^:]+):)?(\d+\.?\d*)", text.strip())
    if not match:
        raise BadInput(f"{text!r} is not a resource; write it like LICENCE:0:10")
    return with_ids(request(match[1], match[2] or ANY, float(match[3])))
