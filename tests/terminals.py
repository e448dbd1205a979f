"""A real terminal with a command on it, for tests that type."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios

from tests.harness import GRIDDEN


class Screen:
    def __init__(self, cluster, *arguments, rows=30, columns=100):
        self.fd, self._theirs = os.openpty()
        self._unread = b""
        self.resize(rows, columns)
        self._modes = termios.tcgetattr(self._theirs)
        self.process = subprocess.Popen(
            [*GRIDDEN, *map(str, arguments)],
            env=cluster.env | {"TERM": "xterm", "PS1": "ready> "},
            cwd=cluster.home,
            preexec_fn=lambda: os.login_tty(self._theirs),
        )
        cluster.processes[self.process.pid] = self.process

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, pattern):
        """Reads up to its first match, and returns that."""
        while not (found := re.search(pattern.encode(), self._unread)):
            self._read_more(pattern)
        self._unread = self._unread[found.end() :]
        return found

    def read(self, size):
        while len(self._unread) < size:
            self._read_more(f"{size} bytes")
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def _read_more(self, wanted):
        assert select.select([self.fd], [], [], 45)[0], f"no {wanted!r} in {self._unread[-2000:]!r}"
        self._unread += os.read(self.fd, 1 << 16)

    def exit_code(self):
        """It must leave the terminal as it found it."""
        code = self.process.wait(45)
        assert termios.tcgetattr(self._theirs) == self._modes
        self.hang_up()
        return code

    def hang_up(self):
        os.close(self.fd)
        os.close(self._theirs)
