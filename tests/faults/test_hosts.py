"""Hosts that are set up otherwise: their names, and their file systems."""

import subprocess

import pytest

from gridden_core import keys
from tests.harness import GRIDDEN, needs


def after(setup):
    """A command prefix: in a mount namespace of its own, after this."""
    return ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh"]


@pytest.mark.parametrize(
    ("numbers", "listen", "leader"),
    [
        ("::1", "head:0", "[::1]:"),
        ("::1 127.0.0.1", "head:0", "127.0.0.1:"),
        ("::1 127.0.0.1", "127.0.0.1:0", "127.0.0.1:"),
        ("127.0.0.1 ::1", "[::1]:0", "[::1]:"),
    ],
)
def test_a_masters_name_may_have_either_kind_of_address_or_both(bare, tmp_path, numbers, listen, leader):
    needs("unshare", "mount", root=True)
    (tmp_path / "hosts").write_text("".join(f"{number} head\n" for number in numbers.split()))
    with_name = after(f"mount --bind {tmp_path}/hosts /etc/hosts")
    bare.start_master("--listen", listen, prefix=with_name)
    credentials = keys.load(bare.credentials)
    credentials.masters = ["head:" + credentials.masters[0].rpartition(":")[2]]
    credentials.save(tmp_path / "by-name.toml")

    def gridden(*arguments):
        command = [*with_name, *GRIDDEN, "--credentials", tmp_path / "by-name.toml", *arguments]
        return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL, timeout=60)

    gridden("key", "add", "node1", "--role", "agent", "--out", tmp_path / "node1.toml")
    bare.add_agent("node1", "--master", *credentials.masters, prefix=with_name, wait=False)
    assert gridden("run", "--ports", "1", "--", "printenv", "GRIDDEN_LEADER").startswith(leader)


@pytest.mark.parametrize("command", [["up"], ["master", "--state", "remote/state"]])
def test_a_masters_state_on_a_network_file_system_is_refused(bare, tmp_path, command):
    needs("unshare", "bindfs", root=True)
    for name in ("remote", "exported"):
        (tmp_path / name).mkdir()
    mounted = [
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        *after("bindfs -o subtype=sshfs exported remote"),
    ]
    env = bare.env | {"GRIDDEN_HOME": str(tmp_path / "remote" / "home")}
    done = subprocess.run(
        [*mounted, *GRIDDEN, *command], cwd=tmp_path, env=env, capture_output=True, timeout=60
    )
    assert (done.returncode, b"network file system (fuse.sshfs)" in done.stderr) == (2, True)
    assert not list((tmp_path / "exported").iterdir())
