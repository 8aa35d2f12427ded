"""The simulator's network and hosts, with the hooks and short cuts that tests want."""

import itertools
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np

from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import AlertSettings, CloudSettings, GridSettings, ReplaySettings
from p2pgrid.model.times import END_OF_TIME_US, HOUR_US
from p2pgrid.protocol import messages
from p2pgrid.protocol.agenda import Report
from p2pgrid.protocol.events import Done, Leave
from p2pgrid.protocol.node import Peer
from p2pgrid.protocol.results import report
from p2pgrid.sim import host as machine
from p2pgrid.sim import network
from p2pgrid.warehouse.writer import Warehouse

NO_ALERTS = AlertSettings(enabled=False)
START_US = 480_000 * HOUR_US


def rows_of(values, start_us=START_US, step_us=1_000_000):
    values = np.array(values, float).reshape(-1, 2)
    times_us = start_us + step_us * np.arange(len(values))
    return Rows(times_us, {"no2": values[:, 0], "pm10": values[:, 1]})


def replay_of(*names, mobiles=()):
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    times = {"start": moment, "end": moment, "begins": moment, "duration_s": 0}
    return ReplaySettings(**times, nodes=list(names), mobiles=list(mobiles))


def grid_settings(replay=None, alerts=NO_ALERTS, **clouds):
    clouds = {"features": ["no2", "pm10"], "window": "1h", "step": "row", "iens": 1, **clouds}
    return GridSettings(clouds=CloudSettings(**clouds), alerts=alerts, replay=replay)


class Host(machine.Host):
    is_frozen = False

    def _resume(self, node, call, arguments):
        if self.is_frozen and self.node is node:
            self._held.append((call, arguments))
        else:
            super()._resume(node, call, arguments)

    def thaw(self):
        self.is_frozen, held, self._held = False, self._held, []
        for call, arguments in held:
            self.later(self.net.now, call, *arguments)

    def _new_node(self, profile, rng):
        self.is_frozen, self._held = False, []
        if self.role == "operator":
            return Peer(profile, self.net.now, rng)
        return super()._new_node(profile, rng)

    def perform(self, action):
        if isinstance(action, Report):
            self.later(self.net.now, self.handle, Done(action, self.name.encode() + action.request))
        else:
            super().perform(action)

    def leave(self):
        self.handle(Leave())
        self.crash()

    def state_of(self, other):
        member = self.node.members.by_name.get(other.name)
        return member.state.name.lower() if member else None

    def latest(self):
        return self.node.clouds.latest and report(self.node.clouds.latest)


class Logbook(network.Observer):
    def logged(self, host, log):
        host.logs.append(log[1:])


class Network(network.Network):
    def __init__(self, folder, seed, settings=None, loss=0.0, repeats=0.0):
        print(f"simulated network, seed {seed}")
        super().__init__(seed, network.Conditions(0.005, 0.045, loss, repeats), Logbook())
        self.settings = settings or grid_settings()
        self.folder, self.warehouse_path = folder, folder / "warehouse.db"
        self.warehouse = Warehouse(self.warehouse_path)
        self.hosts, self.sent, self.cut = [], [], set()
        self.reaches = lambda sender, receiver: (sender, receiver) not in self.cut
        self.reports_closed = True
        self.eats = lambda sender, receiver, payload: False
        self.alters = lambda sender, receiver, payload: payload

    def carry(self, sender, receiver, payload):
        self.sent.append((sender, receiver, payload))
        payload = super().carry(sender, receiver, self.alters(sender, receiver, payload))
        return None if payload is None or self.eats(sender, receiver, payload) else payload

    def host(self, name, role="static", seeds=None, identity=None, settings=None, **profile):
        warehouse = self.warehouse if role == "gateway" else None
        new = Host(self, name, role, settings or self.settings, warehouse, **profile)
        new.seeds = self.hosts[:1] if seeds is None else seeds
        new.identity, new.logs = identity or new.identity, []
        self.hosts.append(new)
        return new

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

    def run_until(self, condition, within_s=120):
        """Returns how long it took."""
        start = self.now
        while not condition():
            assert self.now - start < within_s, f"still not so after {within_s} simulated seconds"
            self.run(0.25)
        return self.now - start
