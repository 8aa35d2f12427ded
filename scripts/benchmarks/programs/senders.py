"""senders.py GRID GATEWAY STREAMS SECONDS

Thousands of daemons would not fit beside the gateway, so this stands in for them. Each stream is a
node with its own certificate and CURVE connection. It answers probes, and delivers as a courier
does: one request at a time, `delivery_interval_s` after its oldest waiting reading.
"""

import heapq
import os
import select
import sys
import time
from pathlib import Path

import numpy as np
import zmq

from p2pgrid.agent import enrolment, keys
from p2pgrid.model.rows import Rows
from p2pgrid.net.transport import connect
from p2pgrid.protocol import messages as wire
from p2pgrid.protocol.identity import Identity, sign
from p2pgrid.protocol.results import Basis
from p2pgrid.scenario import east_london

SETTINGS = enrolment.DEFAULT_SETTINGS
GATHER_S = SETTINGS.gossip.delivery_interval_s


class Sender:
    def __init__(self, authority, name, basis):
        self._identity = identity = Identity.issue(authority, name, name, "static", os.urandom(64))
        record = wire.Record(
            identity.signed_certificate, os.urandom(8), 0, False, None, None, basis, True
        )
        self._record = sign(record, identity.signing_secret)
        self.rumour = wire.Rumour(record.run, 0, wire.State.ALIVE, (), self._record)
        self.is_greeted, self.first_at, self.stored, self.sent = False, 0.0, 0, 0

    def dial(self, context, gateway):
        self.socket = context.socket(zmq.DEALER)
        connect(self.socket, self._identity, gateway.address, gateway.certificate.link_key)
        self.send(wire.Hello(self._record, gateway.address.host))

    def send(self, message):
        self.socket.send(wire.encode(message))

    def receipts(self):
        while self.socket.get(zmq.EVENTS) & zmq.POLLIN:
            match message := wire.decode(self.socket.recv()):
                case wire.Hello():
                    self.is_greeted = True
                case wire.Ping():
                    self.send(wire.Ack(message.probe, None))
                case wire.Receipt():
                    yield message


class Crowd:
    def __init__(self, grid, gateway, count):
        authority, basis = keys.read_authority(grid), Basis.of(SETTINGS).digest
        self._senders = [Sender(authority, f"s{number}", basis) for number in range(count)]
        self._poller, self._by_descriptor = select.epoll(), {}
        self._due, self._lag_s, self._seconds = [], 0, 0
        self._rows = east_london.bus_readings(0, 1)
        context = zmq.Context()
        context.set(zmq.MAX_SOCKETS, count + 10)
        for number, sender in enumerate(self._senders):
            sender.dial(context, gateway)
            self._by_descriptor[sender.socket.fd] = sender
            self._poller.register(sender.socket.fd, select.EPOLLIN)
            self._hear(sender)
            while number % 50 in (0, 49) and not sender.is_greeted:
                self._listen(0.1)
            # A crowded gateway admits only those that it has heard of, as it would have by gossip.
            for start in range(1, count if number == 0 else 0, 500):
                sender.send(wire.Gossip([s.rumour for s in self._senders[start : start + 500]]))
        while not all(sender.is_greeted for sender in self._senders):
            self._listen(0.1)

    def _listen(self, seconds):
        for descriptor, _ in self._poller.poll(seconds):
            self._hear(self._by_descriptor[descriptor])

    def _hear(self, sender):
        for receipt in sender.receipts():
            assert receipt.refusals == [None], receipt.refusals
            now = time.time()
            if (lag_s := now - sender.first_at - sender.stored) > self._lag_s:
                self._lag_s = lag_s
                print("lag", lag_s, flush=True)
            sender.stored = sender.sent
            self._plan(sender, now + receipt.wait_s)

    def _plan(self, sender, not_before):
        if sender.stored < self._seconds:
            due = max(not_before, sender.first_at + sender.stored + GATHER_S)
            heapq.heappush(self._due, (due, id(sender), sender))

    def _deliver(self, sender):
        first, end = sender.stored, min(int(time.time() - sender.first_at) + 1, self._seconds)
        times_us = int(sender.first_at * 1e6) + np.arange(first, end) * 10**6
        packed = Rows(times_us, self._rows[first:end].columns).pack()
        sender.send(
            wire.Delivery(first, [wire.Batch(b"readings", first, end, packed)], [], [], end)
        )
        sender.sent = end
        self._hear(sender)  # A send can swallow the descriptor's wake-up.

    def play(self, seconds):
        self._seconds, started = seconds, time.time()
        for number, sender in enumerate(self._senders):
            # A delivery takes two readings, so the nodes are spread over two seconds.
            sender.first_at = started + (1 + GATHER_S) * number / len(self._senders)
            self._plan(sender, 0)
        while self._due or any(sender.stored < seconds for sender in self._senders):
            time.sleep(0.005)
            self._listen(0)
            while self._due and self._due[0][0] <= time.time():
                self._deliver(heapq.heappop(self._due)[2])


if __name__ == "__main__":
    grid, gateway, streams, seconds = sys.argv[1:]
    crowd = Crowd(Path(grid), enrolment.read_node(Path(gateway)), int(streams))
    print("ready", flush=True)
    crowd.play(int(seconds))
    print("done", flush=True)
    time.sleep(60)
