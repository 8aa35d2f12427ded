"""A ZeroMQ socket under trio.

The descriptor of a socket is edge-triggered, and a send can swallow the edge that a waiting reader
needs. So a socket has one reader, which sleeps only while EVENTS shows nothing to read, and every
send looks at EVENTS again and wakes it.
"""

import trio
import zmq

_POLLIN = int(zmq.POLLIN)
_NOBLOCK = int(zmq.NOBLOCK)
_SNDMORE = int(zmq.SNDMORE)


class TrioSocket:
    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self.raw = socket
        self._descriptor: int = socket.fileno()
        self._asleep = trio.CancelScope()

    def _has_input(self) -> bool:
        return bool(int(self.raw.get(zmq.EVENTS)) & _POLLIN)

    async def receive(self) -> list[zmq.Frame]:
        await trio.lowlevel.checkpoint()
        while not self._has_input():
            with trio.CancelScope() as self._asleep:
                await trio.lowlevel.wait_readable(self._descriptor)
        frames = [self.raw.recv(_NOBLOCK, copy=False)]
        while frames[-1].more:
            frames.append(self.raw.recv(_NOBLOCK, copy=False))
        return frames

    def send(self, *frames: bytes) -> bool:
        """Never waits. False means that the peer is gone, or has stopped reading."""
        try:
            for frame in frames[:-1]:
                self.raw.send(frame, _NOBLOCK | _SNDMORE)
            self.raw.send(frames[-1], _NOBLOCK)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        finally:
            if self._has_input():
                self._asleep.cancel()
        return True

    def close(self) -> None:
        trio.lowlevel.notify_closing(self._descriptor)
        self.raw.close()
