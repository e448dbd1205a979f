"""Requests about the cluster itself: machines, keys, the algorithm, backups."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from gridden_core import VERSION, keys, limits, pipe
from gridden_core import requests as ask
from gridden_core.errors import GriddenError, NotFound, hint
from gridden_core.jobs import check_name, require
from gridden_core.records import KeyInfo, MachineInfo, Route, Sample, Status
from gridden_master import store
from gridden_master.api import streams
from gridden_master.api.context import Caller, Context, Steps, handles
from gridden_master.model import events, machines, routes
from gridden_master.model.state import Machine
from gridden_master.views import machines as views

_SAMPLES = 400


@handles()
def status(context: Context, caller: Caller, request: ask.GetStatus) -> Status:
    return Status(
        version=VERSION,
        you=caller.name,
        role=caller.key.role,
        addresses=context.addresses,
        algorithm=context.supervisor.running,
        algorithms=sorted({*pipe.installed(context.config.algorithm_dir), context.supervisor.running}),
        notice=context.notice,
        free_disk_mb=shutil.disk_usage(context.config.state).free // limits.MIB,
        groups=sorted({machine.host.group for machine in context.state.machines.values()}),
    )


@handles()
def list_machines(context: Context, caller: Caller, request: ask.ListMachines) -> Steps[list[MachineInfo]]:
    infos = []
    for _, machine in sorted(context.state.machines.items()):
        infos.append(views.machine_info(context.state, machine, request.ports))
        yield None
    return infos


@handles()
def list_routes(context: Context, caller: Caller, request: ask.ListRoutes) -> list[Route]:
    doors = [machine for machine in context.state.machines.values() if machine.routes is not None]
    return [
        replace(route, through=[machine.name for machine in doors if machine.host.group == route.group])
        for route in routes.routes(context.state)
    ]


@handles()
def list_samples(context: Context, caller: Caller, request: ask.ListSamples) -> list[Sample]:
    require(0 < request.seconds < 1e10, "a span of time is above 0")
    past = context.store.samples(context.state.wall - request.seconds, request.seconds / _SAMPLES)
    return [*past, views.sample(context.state)]


@handles(writes=True, admin=True)
def change_machine(context: Context, caller: Caller, request: ask.ChangeMachine) -> Steps[bool]:
    try:
        machine = machines.find(context.state, request.name)
    except NotFound:
        removed = context.state.removed.values()
        if request.action == "remove" and any(request.name in (it.name, it.description.ip) for it in removed):
            return True
        raise
    if request.action != "remove":
        context.cluster.apply(events.Drained(machine.name, request.action == "drain"))
    elif not (yield from _remove(context, machine, request.force)):
        return False
    context.exports.pop(machine.name, None)
    return True


def _remove(context: Context, machine: Machine, force: bool) -> Steps[bool]:
    """If it answers, its output is copied first, and it is drained meanwhile."""
    machines.check_removable(machine, force)
    if machine.session or machine.name in context.exports:
        context.cluster.apply(events.Drained(machine.name, True))
        try:
            if not (yield from streams.save_output(context, machine)):
                return False
        except GriddenError as error:
            if not force and context.state.machines.get(machine.name):
                raise GriddenError(f"{error}. It stays, drained; --force removes it all the same") from None
    if machine.name in context.state.machines:  # or a repeat of this request has been quicker
        context.cluster.apply(events.MachineRemoved(machine.name, force))
    return True


@handles(writes=True, admin=True)
def add_key(context: Context, caller: Caller, request: ask.AddKey) -> list[str]:
    """Returns the master's addresses, for the credentials. A user may have several keys."""
    known = context.state.keys
    check_name("a key", request.name)
    require(keys.is_key(request.public_key), "that is not a public key")
    if same := known.get(request.public_key):
        require((same.name, same.role) == (request.name, request.role), "that public key is in use")
        return context.addresses
    others = [key for key in known.values() if key.name == request.name]
    for key in others:
        remedy = f"`gridden key revoke {key.name}` frees the name"
        require("agent" not in (key.role, request.role), f"the {key.role} {key.name} has a key; {remedy}")
    key = KeyInfo(request.name, request.role, request.public_key, context.state.wall)
    context.cluster.apply(events.KeysSet(key.name, [*others, key]))
    context.cluster.pending.log.append(f"{caller.name} added a key for the {key.role} {key.name}")
    return context.addresses


@handles(admin=True)
def list_keys(context: Context, caller: Caller, request: ask.ListKeys) -> list[KeyInfo]:
    return sorted(context.state.keys.values(), key=lambda key: (key.role, key.name))


@handles(writes=True, admin=True)
def revoke_key(context: Context, caller: Caller, request: ask.RevokeKey) -> None:
    name, known = request.name, context.state.keys.values()
    left = [key for key in known if key.name != name]
    if len(left) < len(known):
        require(any(key.role == "admin" for key in left), f"{name} is the last admin; add another first")
        context.cluster.apply(events.KeysSet(name, []))
        context.cluster.pending.log.append(f"{caller.name} revoked the keys of {name}")
    elif not context.store.was_removed("key", name):
        raise NotFound(f"there is no key for {name[:100]}{hint(name[:100], (key.name for key in left))}")


@handles(writes=True, admin=True)
def use_algorithm(context: Context, caller: Caller, request: ask.UseAlgorithm) -> None:
    require("\0" not in request.name and len(request.name) < 250, "that cannot name an algorithm")
    pipe.find(request.name, context.config.algorithm_dir)
    context.store.set("algorithm", request.name)
    context.supervisor.use(request.name)
    context.cluster.pending.log.append(f"{caller.name} chose the algorithm {request.name}")


@handles(admin=True)
def backup(context: Context, caller: Caller, request: ask.Backup) -> bytes | None:
    """The copy is made beside the state, in a thread, and deleted when its end has been read."""
    require(
        request.token.isalnum() and len(request.token) < 50 and 0 <= request.offset < 2**60, "a bad request"
    )
    path = context.config.state / f"backup-{request.token}"
    if request.token not in context.backups:
        if request.offset:
            raise GriddenError("the master restarted during the backup; try again")
        context.backups[request.token] = ThreadPoolExecutor(1).submit(store.copy, context.store.path, path)
    if not context.backups[request.token].done():
        return None
    data = b""
    try:
        context.backups[request.token].result()
        with path.open("rb") as file:
            file.seek(request.offset)
            return (data := file.read(4 * limits.MIB))
    except (store.Unwritable, OSError) as error:
        raise GriddenError(f"the master cannot copy its state: {error}") from None
    finally:
        if not data:
            del context.backups[request.token]
            path.unlink(missing_ok=True)
