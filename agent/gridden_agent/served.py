"""The cluster, the machine and the highest epoch that a state folder has served. It serves no other."""

from pathlib import Path

import msgspec

from gridden_core import files
from gridden_core.errors import BadInput

_FILE = "served.json"


class Served(msgspec.Struct, frozen=True):
    cluster: str  # the master's public key
    machine: str
    epoch: int

    def objection(self, claim: "Served") -> str | None:
        remedy = "use its own key, or give another --state"
        if claim.cluster != self.cluster:
            return f"this state folder belongs to {self.machine} of another cluster; {remedy}"
        if claim.machine != self.machine:
            return f"this state folder belongs to {self.machine}, not {claim.machine}; {remedy}"
        if claim.epoch < self.epoch:
            return (
                f"this machine has served a later master (epoch {self.epoch}, not {claim.epoch}); "
                "if the master runs on an old copy of its state, put that in place with `gridden restore`"
            )
        return None


def load(state: Path) -> Served | None:
    try:
        return msgspec.json.decode((state / _FILE).read_bytes(), type=Served)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise BadInput(f"{state / _FILE} is damaged ({error}); delete it") from None


def save(state: Path, served: Served) -> None:
    files.write_private(state / _FILE, msgspec.json.encode(served))
