"""What a probe prints: a Reading, and then the errors that came while it stayed. What is None is not known."""

from msgspec import Struct


class Process(Struct):
    pid: int
    mib: float | None
    draws: bool  # it has a graphics context, as a desktop's programs do


class GpuReading(Struct):
    """A whole card, or a MIG slice."""

    uuid: str
    model: str = ""
    mem_mib: int | None = None
    used_mib: int | None = None
    use_percent: int | None = None
    processes: list[Process] = []
    devices: list[tuple[int, int]] = []  # its card's node, and then a slice's own


class CardReading(Struct):
    number: int  # NVML's, which need not be CUDA's
    uuid: str = ""
    pci: tuple[int, int, int] | None = None
    trouble: str = ""
    forbidden: bool = False  # kept from the agent, as by a device cgroup. CUDA does not count such a card
    mig: bool = False
    ecc_errors: int | None = None  # uncorrected, since its last reset
    gpus: list[GpuReading] = []


class Reading(Struct):
    trouble: str = ""
    cards: list[CardReading] = []


Errors = dict[str, str]  # by a card's UUID
