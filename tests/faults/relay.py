"""A TCP relay on loopback that can reset its connections and swallow either direction."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, cluster):
        host, port = cluster.client.status().addresses[0].split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.swallow = set()  # of "up" (to the master) and "down"
        self.swallowed = 0
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        sockets, self._sockets = self._sockets, []
        for sock in sockets:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(self._target)
                except ConnectionError:  # the master is being restarted
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far, "up"), (far, near, "down")):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, direction):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if direction in self.swallow:
                    self.swallowed += 1
                else:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
