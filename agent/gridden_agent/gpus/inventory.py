"""The host's cards: their ids, which last until it reboots, and which of them are fit for work."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from gridden_agent.channel import GpuAccess
from gridden_agent.gpus.readings import CardReading, Errors, GpuReading, Process, Reading
from gridden_core.records import Gpu
from gridden_core.units import format_size, plural

# Outsiders withhold a card if they hold more than both this share of it and this many MiB.
COMPUTING = 0.1, 1024
DRAWING = 1 / 3, 2048  # a desktop holds less


class Memory(Struct):
    """What the next agent must know, since running tasks have booked the cards by their ids."""

    boot: str
    uuids: list[str] = []  # in the order of their ids; empty for a card that has never answered
    errors: Errors = {}


class Cards(NamedTuple):
    gpus: list[Gpu]  # those of this agent, withheld ones too
    access: list[GpuAccess]  # all of the host's
    by_uuid: bool  # an index might name the wrong one
    note: str


def in_order(reading: Reading, known: list[CardReading]) -> list[CardReading]:
    """The known cards keep their places, even when NVML no longer lists them. New ones follow, in PCI order."""
    found = _in_pci_order([card for card in reading.cards if not card.forbidden])
    uuids = {card.uuid for card in known} - {""}
    by_uuid = {card.uuid: card for card in found if card.uuid in uuids}
    others = [card for card in found if card.uuid not in uuids]
    ordered = []
    for old in known:
        card = by_uuid.get(old.uuid) or next((it for it in others if not (it.uuid and old.uuid)), None)
        if card is None:
            card = CardReading(old.number, trouble=reading.trouble or "NVML no longer lists it")
        elif card in others:
            others.remove(card)
        if card.trouble:
            card.uuid, card.pci, card.mig, card.gpus = card.uuid or old.uuid, old.pci, old.mig, old.gpus
        ordered.append(card)
    return ordered + others


def conclude(
    cards: list[CardReading], errors: Errors, is_outsider: Callable[[int], bool], share: tuple[int, int]
) -> Cards:
    visible, gpus, access = os.environ.get("CUDA_VISIBLE_DEVICES"), [], []
    for index, card, reading in _each_gpu(cards):
        id_ = str(index) if reading.uuid == card.uuid else reading.uuid
        pids = () if card.trouble else tuple(process.pid for process in reading.processes)
        access.append(GpuAccess(id_, reading.uuid, tuple(reading.devices), pids))
        if visible is None or _among(visible, str(index), [card.uuid, reading.uuid]):
            withheld = _fault(card, reading, errors) or _outsiders(reading, is_outsider)
            gpus.append(gpu := Gpu(id_, reading.uuid, reading.model, reading.mem_mib, withheld=withheld))
            if not card.trouble:
                gpu.used_mem_mb, gpu.use_percent = reading.used_mib, reading.use_percent
    # CUDA may not count a card that is in trouble, and it counts slices by rules of its own.
    in_doubt = any(card.trouble or card.mig for card in cards) or cards != _in_pci_order(cards)
    models = {reading.model for _, _, reading in _each_gpu(cards)} - {""}
    return Cards(gpus[share[0] :: share[1]], access, in_doubt or len(models) > 1, "")


def _each_gpu(cards: list[CardReading]) -> Iterator[tuple[int, CardReading, GpuReading]]:
    for index, card in enumerate(cards):
        for reading in card.gpus or [GpuReading(card.uuid)]:
            yield index, card, reading


def _fault(card: CardReading, reading: GpuReading, errors: Errors) -> str:
    if card.trouble:
        return card.trouble
    if card.ecc_errors:
        return f"it has had {plural(card.ecc_errors, 'uncorrected ECC error')}; reset it"
    if error := errors.get(card.uuid):
        return f"it has had {error}; reset it, and run `gridden machine resume`"
    return "MIG is on, and it has no slices" if card.mig and reading.uuid == card.uuid else ""


def _outsiders(gpu: GpuReading, is_outsider: Callable[[int], bool]) -> str:
    outsiders = [process for process in gpu.processes if is_outsider(process.pid)]
    computing = [process for process in outsiders if not process.draws]
    for processes, (share, least_mib) in ((computing, COMPUTING), (outsiders, DRAWING)):
        if _held_mib(processes) > max(share * (gpu.mem_mib or 0), least_mib):
            return f"a process outside gridden holds {format_size(_held_mib(outsiders))} of it"
    return ""


def _held_mib(processes: list[Process]) -> float:
    return sum(process.mib or 0 for process in processes)


def _in_pci_order(cards: list[CardReading]) -> list[CardReading]:
    """A card whose address is unknown keeps its place."""
    by_address = iter(sorted((card for card in cards if card.pci), key=lambda card: card.pci or ()))
    return [next(by_address) if card.pci else card for card in cards]


def _among(visible: str, index: str, uuids: list[str]) -> bool:
    """As CUDA reads CUDA_VISIBLE_DEVICES: indexes, and the first letters of UUIDs."""
    names = [name.strip() for name in visible.split(",")]
    prefixes = tuple(name for name in names if name.startswith(("GPU-", "MIG-")))
    return index in names or any(uuid.startswith(prefixes) for uuid in uuids)
