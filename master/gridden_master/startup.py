"""The state folder: the first start, the socket, the algorithm and the admin's credentials."""

import os
import pwd
import socket
from contextlib import suppress
from pathlib import Path

from gridden_core import keys, pipe, wire
from gridden_core.errors import GriddenError
from gridden_core.records import KeyInfo
from gridden_master import store
from gridden_master.cluster import Cluster
from gridden_master.config import Config
from gridden_master.listener import Listener
from gridden_master.model import events
from gridden_master.store import Store

ADMIN_FILE = "admin.toml"

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}


def open_store(state: Path) -> Store:
    path = state / store.FILE
    if not path.exists():
        if (state / ADMIN_FILE).exists():
            raise store.Damaged("it is missing", path)
        public, secret = keys.new_pair()
        store.create(
            path, {"cluster": os.urandom(4).hex(), "epoch": 0, "public_key": public, "secret_key": secret}
        )
    for leftover in state.glob("backup-*"):
        leftover.unlink()
    saved = Store(path)
    if saved.get("is_backup"):
        raise GriddenError(
            f"{path} is a backup; move it away, and run `gridden restore FILE --state {state}` on it"
        )
    return saved


def listen(config: Config, saved: Store) -> Listener:
    """Port 0 takes a free port, and at later starts the same one if it can."""
    host, port = wire.split_address(config.listen)
    if not port and saved.get("port"):
        with suppress(GriddenError):
            return Listener(wire.join_address(host, saved.get("port")), saved.get("secret_key"))
    return Listener(config.listen, saved.get("secret_key"))


def addresses(config: Config, port: int) -> list[str]:
    """For other hosts to reach the master at."""
    host, _ = wire.split_address(config.listen)
    given = [wire.join_address(*wire.split_address(address)) for address in config.advertise]
    return given or [wire.join_address(socket.gethostname() if host in _EVERYWHERE else host, port)]


def choose_algorithm(config: Config, saved: Store) -> str:
    """`gridden algorithm use` lasts until the master is started with another choice than before."""
    temple = os.environ.get("AntDenSchedulerTemple", "")  # noqa: SIM112
    given = config.algorithm or temple.removeprefix("pandora:") or None
    if given and given != saved.get("algorithm_given"):
        pipe.find(given, config.algorithm_dir)
        saved.set("algorithm", given)
    saved.set("algorithm_given", given)
    return str(saved.get("algorithm") or pipe.DEFAULT)


def ensure_admin(config: Config, cluster: Cluster, port: int) -> None:
    """Whoever can delete the file and restart the master gets a new one."""
    path, (host, _) = config.state / ADMIN_FILE, wire.split_address(config.listen)
    masters = [wire.join_address(_EVERYWHERE.get(host, host), port)]
    if path.exists():
        credentials = keys.load(path)
    else:
        credentials = keys.Credentials(_me(), "admin", [], cluster.state.public_key, *keys.new_pair())
        others = [key for key in cluster.state.keys.values() if key.name == credentials.name]
        key = KeyInfo(credentials.name, "admin", credentials.public_key, cluster.state.wall)
        cluster.apply(events.KeysSet(key.name, [*others, key]))
    cluster.store.set("port", port)
    cluster.commit()
    if credentials.masters != masters:
        credentials.masters = masters
        credentials.save(path)


def _me() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
