"""The device filter of cgroup v2, which is a small BPF program."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from pathlib import Path

from gridden_agent.channel import Device

_BPF_CALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}.get(os.uname().machine)
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_LOAD_WORD, _AND, _MOVE, _SKIP_UNLESS_EQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
_ANSWER, _QUESTION, _TYPE, _MAJOR, _MINOR = range(5)  # registers
_CHARACTER_DEVICE = 2

_libc = ctypes.CDLL(None, use_errno=True)


def deny(cgroup: Path, devices: Iterable[Device]) -> None:
    """Nothing in the cgroup can open these character devices. The filters of its ancestors hold as well."""
    program = _program(devices)
    code, licence = ctypes.create_string_buffer(b"".join(program)), ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    loaded = _bpf(_PROG_LOAD, struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(program), *addresses))
    try:
        folder = os.open(cgroup, os.O_RDONLY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("IIII", folder, loaded, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
        finally:
            os.close(folder)
    finally:
        os.close(loaded)


def _program(devices: Iterable[Device]) -> list[bytes]:
    """The question has three words: the access and the type, the major, the minor. The answer 1 allows it."""
    refusals = [
        instruction
        for major, minor in devices
        for instruction in (
            _instruction(_SKIP_UNLESS_EQUAL, _MAJOR, offset=3, value=major),
            _instruction(_SKIP_UNLESS_EQUAL, _MINOR, offset=2, value=minor),
            _instruction(_MOVE, _ANSWER, value=0),
            _instruction(_EXIT),
        )
    ]
    return [
        _instruction(_LOAD_WORD, _TYPE, _QUESTION, offset=0),
        _instruction(_LOAD_WORD, _MAJOR, _QUESTION, offset=4),
        _instruction(_LOAD_WORD, _MINOR, _QUESTION, offset=8),
        _instruction(_AND, _TYPE, value=0xFFFF),
        _instruction(_SKIP_UNLESS_EQUAL, _TYPE, offset=len(refusals), value=_CHARACTER_DEVICE),
        *refusals,
        _instruction(_MOVE, _ANSWER, value=1),
        _instruction(_EXIT),
    ]


def _instruction(code: int, register: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | register, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    if _BPF_CALL is None:
        raise OSError(errno.ENOSYS, "the number of the bpf call is not known for this processor")
    buffer = ctypes.create_string_buffer(attributes, len(attributes))
    if (result := int(_libc.syscall(_BPF_CALL, command, buffer, len(attributes)))) < 0:
        raise OSError(ctypes.get_errno(), f"bpf: {os.strerror(ctypes.get_errno())}")
    return result
