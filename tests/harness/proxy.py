"""A TCP proxy to a loopback port that fails, and is slow, the way networks are."""

import contextlib
import socket
import threading
import time
from collections import deque

from harness.base import LOOPBACK, free_port

_READ_BYTES = 1 << 18
# What may wait in front of a narrow link. Loopback's own buffer would hide megabytes.
_QUEUED_BYTES = 64 << 10
# Ethernet's. The kernel sizes a sender's buffer by it, and loopback's is 45 times as large.
_SEGMENT_BYTES = 1448
# What one connection may have under way, as TCP's window bounds it.
_WINDOW_BYTES = 4 << 20
# A narrow link carries one connection's bytes for this long, and then another's.
_TURN_SECONDS = 0.005


class Direction:
    """One way through a proxy, which all of its connections share."""

    def __init__(self) -> None:
        self.open = threading.Event()
        self.delay = 0.0
        self.bandwidth: float | None = None
        self.carried_bytes = 0
        self._busy_until = 0.0
        self._lock = threading.Lock()

    @property
    def turn_bytes(self) -> int:
        bandwidth = self.bandwidth
        return max(_SEGMENT_BYTES, int(bandwidth * _TURN_SECONDS)) if bandwidth else _READ_BYTES

    def carry(self, length: int) -> None:
        """Returns when the last of so many bytes has left."""
        with self._lock:
            self.carried_bytes += length
            if not (bandwidth := self.bandwidth):
                return
            # One turn of credit makes up for a thread that wakes late.
            start = max(self._busy_until, time.monotonic() - _TURN_SECONDS)
            self._busy_until = done = start + length / bandwidth
        _sleep_until(done)


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.outward, self.back = Direction(), Direction()
        self._sockets: set[socket.socket] = set()
        self._listener = socket.create_server((LOOPBACK, self.port))
        self.heal()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def carried_bytes(self) -> int:
        """Both ways, since it was made."""
        return self.outward.carried_bytes + self.back.carried_bytes

    def shape(self, delay: float = 0, bandwidth: float | None = None) -> None:
        """Sets the seconds that a byte takes one way, and the bytes a second that pass each way.

        It acts at once, but a connection made before any bandwidth was set keeps the large send
        buffer that loopback gave its ends.
        """
        for direction in (self.outward, self.back):
            direction.delay, direction.bandwidth = delay, bandwidth
        if bandwidth:
            for end in [self._listener, *self._sockets.copy()]:
                _narrow(end)

    def cut(self) -> None:
        """Goes silent, as a pulled cable does: nothing passes, not even a close, until `heal`."""
        self.outward.open.clear()
        self.back.open.clear()

    def hold_replies(self) -> None:
        """Lets requests through, and nothing back."""
        self.back.open.clear()

    def heal(self) -> None:
        self.outward.open.set()
        self.back.open.set()

    def reset(self) -> None:
        """Closes the present connections; what was held back is lost."""
        for end in list(self._sockets):
            _shut(end)

    def close(self) -> None:
        _shut(self._listener)
        self._listener.close()
        self.reset()
        self.heal()

    def overhear(self, source: socket.socket, sink: socket.socket, data: bytes) -> None:
        """For a subclass that records what passes."""

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets.add(near)
                threading.Thread(target=self._relay, args=[near], daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        self.outward.open.wait()
        # TCP's handshake takes a round trip.
        time.sleep(self.outward.delay + self.back.delay)
        with near, contextlib.suppress(OSError), socket.socket() as far:
            if self.back.bandwidth:
                _narrow(far)
            far.connect((LOOPBACK, self.target_port))
            self._sockets.add(far)
            back = threading.Thread(target=self._pump, args=[far, near, self.back], daemon=True)
            back.start()
            self._pump(near, far, self.outward)
            back.join()
            self._sockets.discard(far)
        self._sockets.discard(near)

    def _pump(self, source: socket.socket, sink: socket.socket, direction: Direction) -> None:
        line = _Line(sink, direction)
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(direction.turn_bytes):
                direction.open.wait()
                direction.carry(len(data))
                self.overhear(source, sink, data)
                line.send(data)
        line.drain()
        direction.open.wait()
        _shut(sink)


class _Line:
    """One connection's bytes on their way. It needs a thread only once there is a delay."""

    def __init__(self, sink: socket.socket, direction: Direction) -> None:
        self._sink, self._direction = sink, direction
        self._under_way: deque[tuple[float, bytes]] = deque()
        self._bytes = 0
        self._broken = False
        self._changed = threading.Condition()
        self._courier: threading.Thread | None = None

    def send(self, data: bytes) -> None:
        if not self._courier and not self._direction.delay:
            self._sink.sendall(data)
        elif self._broken:
            raise BrokenPipeError
        else:
            self._put(data)

    def drain(self) -> None:
        """Waits for as long as a close that follows the data would take."""
        if self._courier or self._direction.delay:
            self._put(b"").join()

    def _put(self, data: bytes) -> threading.Thread:
        if not self._courier:
            self._courier = threading.Thread(target=self._deliver, daemon=True)
            self._courier.start()
        with self._changed:
            self._changed.wait_for(lambda: self._bytes < _WINDOW_BYTES)
            self._under_way.append((time.monotonic() + self._direction.delay, data))
            self._bytes += len(data)
            self._changed.notify()
        return self._courier

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._under_way)
                due, data = self._under_way.popleft()
                self._bytes -= len(data)
                self._changed.notify()
            _sleep_until(due)
            if not data:
                return
            self._direction.open.wait()
            try:
                self._sink.sendall(data)
            except OSError:
                self._broken = True


def _sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


def _narrow(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _QUEUED_BYTES)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)


def _shut(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
