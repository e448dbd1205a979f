"""Credentials: where the master is, how to know it, and the holder's own key."""

import re
from pathlib import Path

import msgspec

from gridden_core import files
from gridden_core.errors import BadInput
from gridden_core.wire import split_address


class Credentials(msgspec.Struct):
    name: str
    role: str
    masters: list[str]
    master_key: str
    public_key: str
    secret_key: str

    def __repr__(self) -> str:
        return f"Credentials({self.role} {self.name})"

    def save(self, path: Path) -> None:
        files.write_private(path, msgspec.toml.encode(self))


def is_key(text: str) -> bool:
    """Z85, of 32 bytes."""
    return bool(re.fullmatch(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}", text))


def new_pair() -> tuple[str, str]:
    import zmq

    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def load(path: str | Path) -> Credentials:
    remedy = "an admin makes credentials with `gridden key add`"
    try:
        credentials = msgspec.convert(files.read_toml(path), Credentials)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path} does not hold credentials: {error}; {remedy}") from None
    if not all(map(is_key, (credentials.master_key, credentials.public_key, credentials.secret_key))):
        raise BadInput(f"a key in {path} is damaged; {remedy}")
    if not [split_address(address) for address in credentials.masters]:
        raise BadInput(f"{path} lists no address under `masters`")
    return credentials


def runner_address(token: str) -> str:
    """The local address at which the runner with this token takes the keys of its tasks."""
    return f"\0gridden-keys-{token[:64]}"
