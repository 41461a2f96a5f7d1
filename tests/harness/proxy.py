"""A TCP proxy to a loopback port that fails the way networks do."""

import contextlib
import socket
import threading

from harness.base import LOOPBACK, free_port


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self._outward, self._back = threading.Event(), threading.Event()
        self._sockets: set[socket.socket] = set()
        self._listener = socket.create_server((LOOPBACK, self.port))
        self.heal()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Goes silent, as a pulled cable does: nothing passes, not even a close, until `heal`."""
        self._outward.clear()
        self._back.clear()

    def hold_replies(self) -> None:
        """Lets requests through, and nothing back."""
        self._back.clear()

    def heal(self) -> None:
        self._outward.set()
        self._back.set()

    def reset(self) -> None:
        """Closes the present connections; what was held back is lost."""
        for end in list(self._sockets):
            _shut(end)

    def close(self) -> None:
        _shut(self._listener)
        self._listener.close()
        self.reset()
        self.heal()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets.add(near)
                threading.Thread(target=self._relay, args=[near], daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        self._outward.wait()
        target = (LOOPBACK, self.target_port)
        with near, contextlib.suppress(OSError), socket.create_connection(target) as far:
            self._sockets.add(far)
            back = threading.Thread(target=_pump, args=[far, near, self._back], daemon=True)
            back.start()
            _pump(near, far, self._outward)
            back.join()
            self._sockets.discard(far)
        self._sockets.discard(near)


def _pump(source: socket.socket, sink: socket.socket, open_: threading.Event) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            open_.wait()
            sink.sendall(data)
    open_.wait()
    _shut(sink)


def _shut(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
