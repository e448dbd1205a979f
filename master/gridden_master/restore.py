"""Puts a backup in place, such that the master gives no id twice and runs nothing twice."""

import math
import os
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from gridden_core import files, keys
from gridden_core.errors import BadInput, GriddenError
from gridden_core.records import KeyInfo
from gridden_master import store
from gridden_master.cluster import Cluster
from gridden_master.model import events
from gridden_master.startup import ADMIN_FILE
from gridden_master.store import Store, Unwritable

# What happened after a backup is unknown, so its counters skip as much as a master could have used since.
JOBS_PER_SECOND = 10_000
EPOCHS_PER_SECOND = 10
_LEAST_AGE_S = 10


class Restored(NamedTuple):
    taken: float | None  # shortly before the backup was
    next_job: int
    held: list[int]
    keys: list[KeyInfo]


def restore(backup: Path, state: Path) -> Restored:
    """What was there before is moved to a folder beside it, not deleted."""
    os.umask(0o077)
    with files.claim(state, "master"):
        draft = state / "backup-restoring"
        try:
            for leftover in state.glob(f"{draft.name}*"):
                leftover.unlink()
            shutil.copyfile(backup, draft)
            store.check(draft)
            with closing(Store(draft, journal="DELETE")) as saved:
                restored = prepare(saved, time.time(), _counters(state / store.FILE))
        except (OSError, Unwritable) as error:
            raise BadInput(f"cannot copy {backup}: {getattr(error, 'strerror', error)}") from None
        except GriddenError:
            draft.unlink()
            raise BadInput(f"{backup} is not a whole backup that this gridden can read") from None
        old, admin = list(state.glob(f"{store.FILE}*")), state / ADMIN_FILE
        if admin.exists() and keys.load(admin).public_key not in [key.public_key for key in restored.keys]:
            old.append(admin)
        aside = state / time.strftime("replaced-%Y%m%d-%H%M%S")
        for path in old:
            aside.mkdir(exist_ok=True)
            path.rename(aside / path.name)
        files.publish(draft, state / store.FILE)
        return restored


def prepare(saved: Store, now: float, known: tuple[int, int] = (0, 0)) -> Restored:
    """`known` has the last job and the epoch of the state that is replaced, in case the clock is wrong."""
    taken = saved.last_alive()
    age_s = _LEAST_AGE_S + math.ceil(max(now - (taken or now), 0))
    last_job = max((saved.last_job() // JOBS_PER_SECOND + 1 + age_s) * JOBS_PER_SECOND, known[0] + 1)
    saved.set("epoch", max(saved.get("epoch") + age_s * EPOCHS_PER_SECOND, known[1]))
    saved.set("is_backup", None)
    cluster = Cluster(saved, math.inf, 0, now)
    cluster.apply(events.Restored(last_job))
    cluster.commit()
    return Restored(taken, last_job + 1, sorted(cluster.state.jobs), list(cluster.state.keys.values()))


def _counters(path: Path) -> tuple[int, int]:
    with suppress(GriddenError, Unwritable):
        if path.exists():
            return store.counters(path)
    return 0, 0
