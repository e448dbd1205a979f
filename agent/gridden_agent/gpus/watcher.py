"""Starts one probe after another, in a thread. NVML can hang, so the agent only ever reads the conclusions."""

import contextlib
import ctypes
import select
import subprocess
import sys
import threading
from pathlib import Path
from typing import TypeVar

import msgspec

from gridden_agent import procfs
from gridden_agent.gpus import inventory
from gridden_agent.gpus.inventory import Cards, Memory
from gridden_agent.gpus.readings import CardReading, Errors, Reading
from gridden_core import files
from gridden_core.orders import Drain

EVERY_S = 2.0
PATIENCE_S = 30.0  # without persistence mode, the driver takes seconds to wake each card
FIRST_LOOK_S = 8.0  # that an agent waits at its start
_MOST_STUCK = 4  # probes that even SIGKILL has not ended

T = TypeVar("T")


class Watcher:
    def __init__(self, state: Path | None = None, share: tuple[int, int] = (0, 1)) -> None:
        """Without an agent's state folder, nothing is remembered and nobody counts as an outsider."""
        self._state, self._share = state, share
        self.cards = Cards([], [], False, "no GPU is offered, because NVML has not answered yet")
        self.resting = (
            False  # the machine is drained and its cards are idle, or it has only just been resumed
        )
        self._draining = False
        self._saved = self._load()
        self._errors = dict(self._saved.errors)
        self._known = [CardReading(number, uuid) for number, uuid in enumerate(self._saved.uuids)]
        self._ours: set[int] = set()
        self._last_pids: set[int] | None = None
        self._stuck: list[subprocess.Popen[bytes]] = []
        self._woken, self._first_look = threading.Event(), threading.Event()
        if _has_library():
            threading.Thread(target=self._watch, daemon=True).start()
            self._first_look.wait(FIRST_LOOK_S)
        else:
            self.cards = self.cards._replace(note="")

    def obey(self, order: Drain) -> None:
        self._draining = order.draining
        if order.resumed:
            self._errors = {}
        if order.resumed or self.resting:
            self._woken.set()

    def _watch(self) -> None:
        """While a card is in use, a probe stays until the next has come: errors are told only to one that is there."""
        staying = None
        while True:
            self._woken.clear()
            probe, reading = self._ask()
            in_use = any(gpu.processes for card in reading.cards for gpu in card.gpus)
            for leaving in filter(None, (staying, None if in_use else probe)):
                self._errors = self._errors | self._dismiss(leaving)
            staying = probe if in_use else None
            self._conclude(reading)
            self.resting = self._draining and not in_use and bool(self._known)
            self._first_look.set()
            self._woken.wait(None if self.resting else EVERY_S)

    def _ask(self) -> tuple[subprocess.Popen[bytes] | None, Reading]:
        self._stuck = [probe for probe in self._stuck if probe.poll() is None]
        if len(self._stuck) >= _MOST_STUCK:
            return None, Reading(trouble="NVML hangs")
        command = [sys.executable, "-P", "-m", "gridden_agent.gpus.probe"]
        try:
            probe = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        except OSError as error:
            return None, Reading(trouble=f"NVML cannot be asked: {error.strerror}")
        return probe, _next_line(probe, Reading, PATIENCE_S) or Reading(trouble="NVML hangs, or crashes")

    def _dismiss(self, probe: subprocess.Popen[bytes]) -> Errors:
        assert probe.stdin and probe.stdout
        probe.stdin.close()
        errors = _next_line(probe, Errors, EVERY_S)
        probe.stdout.close()
        try:
            probe.wait(1)
        except subprocess.TimeoutExpired:
            probe.kill()
            self._stuck.append(probe)
        return errors or {}

    def _conclude(self, reading: Reading) -> None:
        self._known = inventory.in_order(reading, self._known)
        outsiders = self._outsiders(
            {it.pid for card in reading.cards for gpu in card.gpus for it in gpu.processes}
        )
        cards = inventory.conclude(self._known, self._errors, outsiders.__contains__, self._share)
        self.cards = cards._replace(note=reading.trouble and f"no GPU is offered, because {reading.trouble}")
        memory = Memory(self._saved.boot, [card.uuid for card in self._known], self._errors)
        if self._state and memory != self._saved:
            with contextlib.suppress(OSError):
                files.write_private(self._state / "gpus.json", msgspec.json.encode(memory))
                self._saved = memory

    def _outsiders(self, pids: set[int]) -> set[int]:
        """A process that is not in /proc may be a task's that has just ended, unless it was on a card before too."""
        if self._state is None:
            return set()
        runner, earlier = files.lock_holder(self._state / "runner.lock"), self._last_pids
        lineages = {pid: list(procfs.ancestors(pid)) for pid in pids}
        # A child of the runner itself has no launcher any more: it is stuck, and its task has been given up.
        self._ours = {
            pid for pid, its in lineages.items() if (runner in its[1:] if its else pid in self._ours)
        }
        self._last_pids = pids
        return {pid for pid in pids - self._ours if earlier is None or pid in earlier or lineages[pid]}

    def _load(self) -> Memory:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if self._state:
                memory = msgspec.json.decode((self._state / "gpus.json").read_bytes(), type=Memory)
                if memory.boot == procfs.boot_id():
                    return memory
        return Memory(procfs.boot_id())


def _has_library() -> bool:
    """It is let go of at once, so that the agent holds nothing of a driver that may be upgraded."""
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))
    return True


def _next_line(probe: subprocess.Popen[bytes], kind: type[T], timeout_s: float) -> T | None:
    assert probe.stdout
    with contextlib.suppress(msgspec.DecodeError):
        if select.select([probe.stdout], [], [], timeout_s)[0]:
            return msgspec.json.decode(probe.stdout.readline(), type=kind)
    return None
