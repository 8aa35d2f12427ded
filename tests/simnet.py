"""Real `Node`s, spools and a warehouse on a simulated network. Time is a number, never a sleep."""

import heapq
import itertools
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from random import Random

import numpy as np

from p2pgrid.model.nodes import Address
from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import CloudSettings, GossipSettings, GridSettings, ReplaySettings
from p2pgrid.model.times import END_OF_TIME_US, duration_us
from p2pgrid.protocol import messages
from p2pgrid.protocol.agenda import Dial, HangUp, Log, Report, Send, Work
from p2pgrid.protocol.events import Closed, DataTime, Done, Leave, Received, Sampled, Wake
from p2pgrid.protocol.identity import Identity
from p2pgrid.protocol.links import Contact
from p2pgrid.protocol.node import Node, Peer, Profile, Stores
from p2pgrid.protocol.results import report
from p2pgrid.spool.store import Spool
from p2pgrid.warehouse.writer import Warehouse

HOUR_US = duration_us("1h")
START_US = 480_000 * HOUR_US


def rows_of(values, start_us=START_US, step_us=1_000_000):
    values = np.array(values, float).reshape(-1, 2)
    times_us = start_us + step_us * np.arange(len(values))
    return Rows(times_us, {"no2": values[:, 0], "pm10": values[:, 1]})


def replay_of(*names, mobiles=()):
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    times = {"start": moment, "end": moment, "begins": moment, "duration_s": 0}
    return ReplaySettings(**times, nodes=list(names), mobiles=list(mobiles))


def grid_settings(replay=None, **clouds):
    clouds = {"features": ["no2", "pm10"], "window": "1h", "step": "row", "iens": 1, **clouds}
    return GridSettings(clouds=CloudSettings(**clouds), gossip=GossipSettings(), replay=replay)


class Host:
    """One machine. Its disk and keys outlive each run of its daemon."""

    def __init__(self, net, name, role, seeds, identity=None, settings=None, **profile):
        self.net, self.name, self.role, self.seeds = net, name, role, seeds
        entropy = net.rng.randbytes(64)
        self.identity = identity or Identity.issue(net.authority, name, name, role, entropy)
        self.address = Address(f"host{len(net.hosts)}", 7447)
        self.settings = settings or net.settings
        self.profile = {"has_sensors": role in ("static", "mobile"), **profile}
        self.spool = Spool(net.folder / f"{self.address.host}.db")
        self.warehouse = None
        self.revocations = []
        self.stream = net.rng.randbytes(8)
        self.accepts = role in ("static", "gateway")
        self.warehouse_delay_s = 0
        self.uplink_bytes_per_s = float("inf")
        self.clock_us = -END_OF_TIME_US
        self.node = None
        self.logs = []

    def start(self, advertised=None):
        net = self.net
        profile = Profile(
            self.identity,
            self.settings,
            [Contact(seed.address, seed.identity.certificate.link_key) for seed in self.seeds],
            advertised or (self.address if self.role in ("static", "gateway") else None),
            revocations=self.revocations,
            **self.profile,
        )
        warehouse = (self.warehouse or net.warehouse) if self.role == "gateway" else None
        stores = Stores(self.spool, warehouse, lambda kept: setattr(self, "revocations", kept))
        rng = Random(net.rng.random())
        is_operator = self.role == "operator"
        self.node = (
            Peer(profile, net.now, rng) if is_operator else Node(profile, stores, net.now, rng)
        )
        self.ends, self.lanes, self.alarm = {}, {}, None
        self.frozen, self.held = False, []
        position = self.spool.latest_rows(1).last_position
        self.handle(Sampled(self.spool.times_since(-END_OF_TIME_US), position))
        self.handle(DataTime(self.clock_us))
        return self

    def crash(self):
        self.node = None

    def leave(self):
        self.handle(Leave())
        self.crash()

    def thaw(self):
        self.frozen = False
        while self.held:
            self.later(self.net.now, self.held.pop(0))

    def sample(self, rows):
        self.spool.append(self.stream, rows)
        self.handle(Sampled(rows.times_us, rows.last_position))

    def set_clock(self, clock_us):
        self.clock_us = clock_us
        if self.node:
            self.handle(DataTime(clock_us))

    def state_of(self, other):
        member = self.node.members.by_name.get(other.name)
        return member.state.name.lower() if member else None

    def latest(self):
        return self.node.clouds.latest and report(self.node.clouds.latest)

    def later(self, at, call):
        """Runs `call` unless this run has ended by then, and waits out a freeze."""
        node = self.node

        def run():
            if self.node is node and self.frozen:
                self.held.append(call)
            elif self.node is node:
                call()

        self.net.at(at, run)

    def handle(self, event):
        for action in self.node.handle(self.net.now, event):
            self.perform(action)
        wake_at = self.node.wake_at
        if self.alarm is None or wake_at < self.alarm:
            self.alarm = wake_at
            self.later(wake_at, lambda: self.wake(wake_at))

    def wake(self, alarm):
        if alarm == self.alarm:
            self.alarm = None
            self.handle(Wake())

    def perform(self, action):
        net = self.net
        match action:
            case Dial(connection, address, link_key):
                for peer in net.hosts:
                    is_there = peer.address == address and peer.node and peer.accepts
                    if is_there and peer.identity.certificate.link_key == link_key:
                        route = net.rng.randbytes(5)
                        self.ends[connection] = [peer, peer.node, route, 0]
                        peer.ends[route] = [self, self.node, connection, 0]
            case Send(connection, payload) if connection in self.ends:
                self.transmit(connection, payload)
            case HangUp(int(connection)):
                self.ends.pop(connection, None)
            case Work(lane, job, _):
                done_at = max(net.now, self.lanes.get(lane, 0)) + net.rng.uniform(0.001, 0.02)
                done_at += self.warehouse_delay_s if lane == "warehouse" else 0
                self.lanes[lane] = done_at
                self.later(done_at, lambda: self.handle(Done(action, job())))
            case Report(request, _):
                self.later(net.now, lambda: self.handle(Done(action, self.name.encode() + request)))
            case Log(_, event, fields):
                self.logs.append((event, fields))

    def transmit(self, connection, payload):
        net, end = self.net, self.ends[connection]
        peer, peer_node, their_connection, busy_until = end
        net.sent.append((self, peer, payload))
        payload = net.alters(self, peer, payload)
        if (self, peer) in net.cut or net.rng.random() < net.loss or net.eats(self, peer, payload):
            return
        if peer.node is not peer_node or their_connection not in peer.ends:
            if net.reports_closed:
                self.later(net.now, lambda: self.handle(Closed(connection)))
            return
        key = self.identity.certificate.link_key
        event = Received(their_connection, key, self.address.host, payload)
        end[3] = max(busy_until, net.now + net.rng.uniform(0.005, 0.05))
        end[3] += len(payload) / self.uplink_bytes_per_s
        peer.later(end[3], lambda: peer.handle(event))
        if net.rng.random() < net.repeats:
            peer.later(end[3] + net.rng.uniform(0, 1), lambda: peer.handle(event))


class Network:
    def __init__(self, folder, seed, settings=None, loss=0.0, repeats=0.0):
        print(f"simulated network, seed {seed}")
        self.folder, self.rng, self.loss, self.repeats = folder, Random(seed), loss, repeats
        self.settings = settings or grid_settings()
        self.authority = self.rng.randbytes(32)
        self.warehouse_path = folder / "warehouse.db"
        self.warehouse = Warehouse(self.warehouse_path)
        self.now, self.hosts, self.sent, self.cut = 0.0, [], [], set()
        # False is a machine that lost power: nothing tells its peers that their links are gone.
        self.reports_closed = True
        self.eats = lambda sender, receiver, payload: False
        self.alters = lambda sender, receiver, payload: payload
        self._events, self._order = [], itertools.count()

    def host(self, name, role="static", seeds=None, **options):
        seeds = self.hosts[:1] if seeds is None else seeds
        self.hosts.append(Host(self, name, role, seeds, **options))
        return self.hosts[-1]

    def chain(self, hosts):
        """Only neighbours in the list can talk."""
        near = {*itertools.pairwise(hosts), *itertools.pairwise(hosts[::-1])}
        self.cut |= set(itertools.product(hosts, hosts)) - near

    def query(self, sql):
        with closing(sqlite3.connect(self.warehouse_path)) as db:
            return db.execute(sql).fetchall()

    def grid(self, size):
        """Static nodes that have all met."""
        hosts = [self.host(f"n{len(self.hosts)}").start() for _ in range(size)]
        self.run_until(self.all_alive)
        return hosts

    @property
    def running(self):
        return [host for host in self.hosts if host.node]

    def all_alive(self):
        return all(a.state_of(b) == "alive" for a in self.running for b in self.running)

    def is_settled(self):
        latest = {host.node.clouds.latest and host.node.clouds.latest.rank for host in self.running}
        is_idle = all(host.node.clouds.is_idle for host in self.running)
        return is_idle and None not in latest and len(latest) == 1

    def is_delivered(self):
        return all(host.node.courier.is_idle and not host.spool.backlog for host in self.running)

    def set_clocks(self, clock_us=END_OF_TIME_US):
        for host in self.hosts:
            host.set_clock(clock_us)

    def partition(self, side):
        others = [host for host in self.hosts if host not in side]
        self.cut |= {*itertools.product(side, others), *itertools.product(others, side)}

    def messages(self, kind):
        decoded = ((a, b, messages.decode(payload)) for a, b, payload in self.sent)
        return [(a, b, message) for a, b, message in decoded if isinstance(message, kind)]

    def at(self, time, call):
        heapq.heappush(self._events, (max(time, self.now), next(self._order), call))

    def run(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, call = heapq.heappop(self._events)
            call()
        self.now = end

    def run_until(self, condition, within_s=120):
        """Returns how long it took."""
        start = self.now
        while not condition():
            assert self.now - start < within_s, f"still not so after {within_s} simulated seconds"
            self.run(0.25)
        return self.now - start
