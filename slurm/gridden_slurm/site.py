"""What the names in a script mean on this cluster: partitions, constraints and types of GPU."""

import os
from functools import cached_property

from msgspec import Struct, ValidationError, convert

from gridden import Client, MachineInfo, places, stdio
from gridden_core import files
from gridden_core.jobs import DEFAULT_GROUP
from gridden_core.records import Status
from gridden_slurm.arguments import Given, listed
from gridden_slurm.errors import Failure

SYSTEM_FILE = "/etc/gridden/slurm.toml"


class Names(Struct, forbid_unknown_fields=True):
    """The admin's file."""

    default_partition: str = ""
    partitions: dict[str, str] = {}  # each to a group; * stands for any other
    constraints: dict[str, str] = {}  # each to an envhard pair; empty if every machine will do
    gpu_types: dict[str, str] = {}  # each to words of a card's model; empty if any will do
    accounts: list[str] = []


class Site:
    def __init__(self) -> None:
        self.client = Client(on_trouble=stdio.say)

    @cached_property
    def names(self) -> Names:
        own = str(places.config() / "slurm.toml")
        path = os.environ.get("GRIDDEN_SLURM_CONFIG") or next(
            filter(os.path.exists, (own, SYSTEM_FILE)), None
        )
        try:
            return convert(files.read_toml(path), Names) if path else Names()
        except ValidationError as error:
            raise Failure(f"{path}: {error}; it may have {', '.join(Names.__struct_fields__)}") from None

    @cached_property
    def status(self) -> Status:
        return self.client.status()

    @cached_property
    def machines(self) -> list[MachineInfo]:
        return self.client.machines(ports=False)

    @property
    def partitions(self) -> dict[str, str]:
        """Each with its group."""
        mapped = {name: group for name, group in self.names.partitions.items() if name != "*"}
        return {group: group for group in self.status.groups} | mapped

    @property
    def default_partition(self) -> str:
        groups = self.status.groups
        return self.names.default_partition or (groups[0] if len(groups) == 1 else DEFAULT_GROUP)

    def group_of(self, partition: str) -> str | None:
        """While there is one group and no mapping, any name can only mean that group."""
        is_obvious = len(self.status.groups) == 1 and not self.names.partitions
        return self.partitions.get(
            partition, self.status.groups[0] if is_obvious else self.names.partitions.get("*")
        )

    def choose_partition(self, wanted: str) -> tuple[str, str]:
        """The first of a list that means something here, and its group."""
        for partition in (wanted or self.default_partition).split(","):
            if group := self.group_of(partition):
                return partition, group
        cause = f"invalid partition specified: {wanted[:100] or self.default_partition + ', the default'}"
        known = ", ".join(self.partitions) or "none, since there is no machine"
        raise Failure(f"{cause}. This cluster has {known}; an admin maps other names in {SYSTEM_FILE}")

    def owners(self, given: Given) -> list[str] | None:
        """Those of --user and --me. One's own login stands for one's key too, which may have another name."""
        if "me" in given:
            return [self.status.you]
        users = listed(given, "user")
        return [*users, self.status.you] if users and {login(), str(os.getuid())} & set(users) else users


def login() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER", "")
