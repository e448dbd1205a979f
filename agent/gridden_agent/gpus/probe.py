"""A process that asks NVML about every card, and ends when its standard input does.

An open NVML handle keeps a card from being reset, and hides an upgrade of the driver. So the agent holds none.
"""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pynvml

from gridden_agent.gpus.readings import CardReading, Errors, GpuReading, Process, Reading
from gridden_core.limits import MIB

HUNG_S = 5.0

# A program can cause these on a healthy card. NVIDIA's device plugin for Kubernetes passes them over too.
_PROGRAMS_XIDS = {13, 31, 32, 43, 45, 68, 69, 109}
_XID, _ECC = pynvml.nvmlEventTypeXidCriticalError, pynvml.nvmlEventTypeDoubleBitEccError
_FATAL = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_MOST_EVENTS = 1000

T = TypeVar("T")


def main() -> None:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        _print(Reading(trouble=f"NVML says: {error}"))
    else:
        events = None
        with contextlib.suppress(pynvml.NVMLError):
            events = pynvml.nvmlEventSetCreate()
        _print(Reading(cards=_read_cards(count, events)))
        sys.stdin.read()
        _print(_errors(events) if events else {})
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _print(value: Reading | Errors) -> None:
    with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as agent:
        agent.write(msgspec.json.encode(value) + b"\n")


def _optional(query: Callable[..., T], *arguments: object) -> T | None:
    """A reading that fails is unknown, unless the error says that the card is out of order."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _FATAL:
            raise
    except UnicodeError:
        pass
    return None


def _read_cards(count: int, events: Any) -> list[CardReading]:
    """Each in a thread, since NVML can hang on one. It may serve them in turn, so each answer renews the patience."""
    cards = [CardReading(number, trouble="NVML hangs on it") for number in range(count)]
    answers: queue.Queue[None] = queue.Queue()

    def read(card: CardReading) -> None:
        try:
            _read_card(card, events)
            card.trouble = ""
        except (pynvml.NVMLError, UnicodeError) as error:
            card.trouble = f"NVML says: {error}"
            card.forbidden = not card.uuid and isinstance(error, pynvml.NVMLError_NoPermission)
        answers.put(None)

    for card in cards:
        threading.Thread(target=read, args=(card,), daemon=True).start()
    with contextlib.suppress(queue.Empty):
        for _ in cards:
            answers.get(timeout=HUNG_S)
    return cards


def _read_card(card: CardReading, events: Any) -> None:
    handle = pynvml.nvmlDeviceGetHandleByIndex(card.number)
    card.uuid = pynvml.nvmlDeviceGetUUID(handle)
    if pci := _optional(pynvml.nvmlDeviceGetPciInfo, handle):
        card.pci = pci.domain, pci.bus, pci.device
    if events:
        supported = _optional(pynvml.nvmlDeviceGetSupportedEventTypes, handle) or _XID
        _optional(pynvml.nvmlDeviceRegisterEvents, handle, supported & (_XID | _ECC), events)
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    card.ecc_errors = _optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected)
    minor, mode = (
        _optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        _optional(pynvml.nvmlDeviceGetMigMode, handle),
    )
    node = _device(f"/dev/nvidia{minor}")
    card.mig = mode is not None and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    if card.mig:
        places = range(_optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
        handles = filter(
            None, (_optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, at) for at in places)
        )
        card.gpus = [
            _measure(each, uuid, node and node + _slices_devices(each, minor))
            for each in handles
            if (uuid := _optional(pynvml.nvmlDeviceGetUUID, each))
        ]
    if not card.gpus:
        card.gpus = [gpu := _measure(handle, card.uuid, node)]
        if use := _optional(pynvml.nvmlDeviceGetUtilizationRates, handle):  # never known of a slice
            gpu.use_percent = use.gpu


def _measure(handle: Any, uuid: str, devices: list[tuple[int, int]]) -> GpuReading:
    gpu = GpuReading(uuid, _optional(pynvml.nvmlDeviceGetName, handle) or "", devices=devices)
    # Old drivers have only the first version, which counts what the driver reserves as used.
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    if memory := memory or _optional(pynvml.nvmlDeviceGetMemoryInfo, handle):
        gpu.mem_mib, gpu.used_mib = memory.total // MIB, memory.used // MIB
    # On an old driver, the names without a version raise an error that is no NVMLError.
    computing = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle) or []
    through_mps = _optional(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, handle) or []
    drawing = _optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, handle) or []
    # A process can be on several lists, each time with all of its memory.
    sizes = {it.pid: it.usedGpuMemory for it in computing + through_mps + drawing}
    gpu.processes = [
        Process(pid, size and size / MIB, any(it.pid == pid for it in drawing)) for pid, size in sizes.items()
    ]
    return gpu


def _device(path: str) -> list[tuple[int, int]]:
    try:
        number = os.stat(path).st_rdev
    except OSError:
        return []
    return [(os.major(number), os.minor(number))] if number else []


def _slices_devices(handle: Any, card_minor: int | None) -> list[tuple[int, int]]:
    """The nodes that guard its GPU instance and its compute instance, found as NVIDIA's container toolkit does."""
    instance = f"gpu{card_minor}/gi{_optional(pynvml.nvmlDeviceGetGpuInstanceId, handle)}"
    names = (
        f"{instance}/access",
        f"{instance}/ci{_optional(pynvml.nvmlDeviceGetComputeInstanceId, handle)}/access",
    )
    try:
        words = Path("/proc/driver/nvidia-caps/mig-minors").read_text().split()
    except OSError:
        return []
    minors = dict(zip(words[::2], words[1::2], strict=False))
    return [device for name in names for device in _device(f"/dev/nvidia-caps/nvidia-cap{minors.get(name)}")]


def _errors(events: Any) -> Errors:
    errors: Errors = {}
    with contextlib.suppress(pynvml.NVMLError):  # the timeout, when none is left
        for _ in range(_MOST_EVENTS):
            event = pynvml.nvmlEventSetWait_v2(events, 20)
            if event.eventType == _ECC or (event.eventType == _XID and event.eventData not in _PROGRAMS_XIDS):
                what = f"the error Xid {event.eventData}" if event.eventType == _XID else "an ECC error"
                errors.setdefault(pynvml.nvmlDeviceGetUUID(event.device), what)
    return errors


if __name__ == "__main__":
    main()
