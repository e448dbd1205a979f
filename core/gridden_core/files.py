"""Files that are private, whole or absent, and folders that one process owns."""

import fcntl
import os
import stat
import tomllib
from pathlib import Path
from typing import Any, BinaryIO

from gridden_core import limits
from gridden_core.errors import BadInput, GriddenError

_NETWORKED = (
    "9p afs beegfs ceph ceph-fuse cifs daos davfs gcsfuse gfs2 glusterfs gpfs juicefs lustre mfs nfs nfs4 ocfs2 "
    "panfs pvfs2 quobyte rclone s3fs smb3 sshfs wekafs"
).split()


def read_bytes(path: str | Path, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise BadInput(f"{path} is over the limit of {limit // limits.MIB} MiB")
    return data


def decode(data: bytes, source: str | Path) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(read_bytes(path, limits.MIB), path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def create_private(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def write_private(path: Path, data: bytes) -> None:
    """Replace the file in one step that survives a power cut."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with create_private(draft) as file:
            file.write(data)
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, path: Path) -> None:
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(path: Path) -> BinaryIO | None:
    """Held until the file is closed or the process ends."""
    file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)  # noqa: SIM115
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        file.close()
        return None
    return file


def lock_holder(path: Path) -> int | None:
    """The process that holds the lock now, as the kernel knows it. Never call it on one's own lock."""
    import struct

    layout = "hhqqi"  # struct flock: type, whence, start, length, pid
    try:
        with open(path, "rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(layout, fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, *_, pid = struct.unpack(layout, answer)
    return None if kind == fcntl.F_UNLCK else int(pid)


def require_local(folder: Path, remedy: str) -> None:
    """SQLite's log needs locks and shared memory, which a network file system does not get right."""
    import psutil

    real = folder.resolve()
    above = [it for it in psutil.disk_partitions(all=True) if real.is_relative_to(it.mountpoint)]
    kind = max(reversed(above), key=lambda it: len(it.mountpoint)).fstype if above else ""
    if kind.removeprefix("fuse.") in _NETWORKED:
        raise BadInput(
            f"{folder} is on a network file system ({kind}), where the master's state could be damaged; "
            f"{remedy} on a local disk"
        )


def claim(folder: Path, daemon: str) -> BinaryIO:
    """Make the state folder, private, and lock it for this daemon."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if folder.stat().st_mode & stat.S_ISVTX and any(folder.iterdir()):  # like /tmp, not a fresh tmpfs
            raise BadInput(f"{folder} is everybody's; give a --state folder inside it")
        folder.chmod(0o700)
        lock = try_lock(folder / f"{daemon}.lock")
    except OSError as error:
        raise BadInput(f"cannot use the state folder {folder}: {error.strerror}") from None
    if lock is None:
        raise GriddenError(f"another {daemon} is using {folder}; stop it, or give another --state")
    return lock
