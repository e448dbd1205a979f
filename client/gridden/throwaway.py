"""A cluster that lasts for one block of code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gridden import places
from gridden.client import Client


@contextmanager
def local_cluster(
    agents: int = 1, cpus: float | None = None, algorithm: str | None = None
) -> Iterator[Client]:
    """A throw-away cluster on this host. Leaving the block stops its tasks and deletes its state."""
    from tempfile import TemporaryDirectory  # here, like `local`, since every command imports this file

    from gridden import local

    with TemporaryDirectory(prefix="gridden-") as home:
        try:
            local.up(Path(home), agents, cpus, algorithm)
            with Client(places.admin_credentials(Path(home))) as client:
                yield client
        finally:
            local.down(Path(home))
