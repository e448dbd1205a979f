"""The limits of `ulimit`, which a task takes from its submitter."""

import resource
from functools import lru_cache

NONE = -1  # Python's own number for this differs between its versions

# Jobs are stored with theirs in this order.
KINDS = (
    resource.RLIMIT_AS,
    resource.RLIMIT_CORE,
    resource.RLIMIT_CPU,
    resource.RLIMIT_DATA,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_MEMLOCK,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_NPROC,
    resource.RLIMIT_STACK,
)


def own() -> tuple[int, ...]:
    """The soft ones."""
    return _soft(tuple(map(resource.getrlimit, KINDS)))


@lru_cache(maxsize=16)
def are_valid(limits: tuple[int, ...]) -> bool:
    return len(limits) <= len(KINDS) and all(_plain(limit) == limit for limit in limits)


def take_on(limits: tuple[int, ...]) -> None:
    """As soft ones, as far as this process's hard ones allow."""
    for kind, soft in zip(KINDS, limits, strict=False):
        hard = resource.getrlimit(kind)[1]
        is_within = soft != NONE and (_plain(hard) == NONE or soft < hard)
        resource.setrlimit(kind, (soft if is_within else hard, hard))


@lru_cache(maxsize=1)
def _soft(pairs: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    return tuple(_plain(soft) for soft, _ in pairs)


def _plain(limit: int) -> int:
    return limit if 0 <= limit < 2**63 else NONE
