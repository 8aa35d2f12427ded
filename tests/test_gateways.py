"""Several gateways, on the simulated network."""

from collections import Counter

import numpy as np
import pytest
from simnet import Network, rows_of

from p2pgrid.protocol import gateways as directory
from p2pgrid.protocol import messages
from p2pgrid.warehouse.writer import Warehouse


class Streams:
    def __init__(self, net, count, capacities):
        self.net = net
        self.gateways = [
            net.host(f"g{n}", "gateway", capacity=c).start() for n, c in enumerate(capacities)
        ]
        self.rates = {
            net.host(f"n{n}").start(): net.rng.choice([1, 1, 2, 5, 12]) for n in range(count)
        }
        net.run_until(net.all_alive)

    def run(self, seconds):
        for _ in range(seconds):
            for host, rate in self.rates.items():
                host.sample(rows_of(np.ones((rate, 2))))
            self.net.run(1)

    def loads(self):
        loads = Counter()
        for host, rate in self.rates.items():
            loads[host.node.courier.gateway.name] += rate
        return loads

    def worst_share(self):
        loads, running = self.loads(), [g for g in self.gateways if g.node]
        per_capacity = loads.total() / sum(g.profile["capacity"] for g in running)
        return max(loads[g.name] / g.profile["capacity"] / per_capacity for g in running)

    def moves(self):
        return sum(event.startswith("moving") for host in self.rates for event, _ in host.logs)


@pytest.mark.parametrize("capacities", [(1, 1, 1), (1, 1, 3)])
def test_streams_are_shared_by_volume_and_capacity_and_then_stay(tmp_path, seed, capacities):
    streams = Streams(Network(tmp_path, seed), 24, capacities)
    streams.run(45)
    assert streams.worst_share() <= 1.15
    moves = streams.moves()
    streams.run(40)
    assert streams.moves() == moves < 24


@pytest.mark.parametrize("reports_closed", [True, False])
def test_streams_leave_a_dead_gateway_and_come_back_to_a_new_one(tmp_path, seed, reports_closed):
    net = Network(tmp_path, seed)
    net.reports_closed = reports_closed
    streams = Streams(net, 20, (1, 1, 1))
    streams.run(20)
    streams.gateways[1].crash()
    streams.run(5)
    assert "g1" not in streams.loads()
    streams.gateways[1].start()
    streams.run(50)
    assert streams.worst_share() <= 1.15
    net.run_until(net.is_delivered)
    assert net.query("SELECT count(*) FROM readings") == [(75 * sum(streams.rates.values()),)]


def test_a_hot_gateway_pushes_back_and_sheds_streams(tmp_path, seed):
    net = Network(tmp_path, seed)
    streams = Streams(net, 20, (1, 1))
    streams.run(20)
    before, _ = streams.loads()["g0"], net.sent.clear()
    streams.gateways[0].warehouse_delay_s = 1.5
    streams.run(60)
    assert streams.loads()["g0"] < 0.6 * before
    waits = {g.name: receipt.wait_s for g, _, receipt in net.messages(messages.Receipt)}
    assert waits["g0"] >= 1.5 > waits["g1"]


def test_streams_leave_a_gateway_whose_warehouse_hangs(tmp_path, seed):
    streams = Streams(Network(tmp_path, seed), 8, (1, 1))
    streams.run(10)
    streams.gateways[0].warehouse_delay_s = 1000
    streams.run(7)
    assert list(streams.loads()) == ["g1"]


def test_a_gateway_with_another_warehouse_never_splits_the_readings(tmp_path, seed):
    net = Network(tmp_path, seed)
    first = net.host("first", "gateway")
    stray = net.host("stray", "gateway")
    stray.warehouse = Warehouse(tmp_path / "other.db")
    stray.start()
    hosts = [net.host(f"n{n}", seeds=[stray, first]).start() for n in range(6)]

    def sample_and_wait():
        for host in hosts:
            host.sample(rows_of([1, 1]))
        net.run(60)

    sample_and_wait()  # Nobody has heard of the older warehouse yet.
    first.start()
    sample_and_wait()
    first.crash()
    sample_and_wait()
    assert all(host.spool.backlog == 1 for host in hosts)
    assert all([g.name for g in directory.astray(h.node.members)] == ["stray"] for h in hosts)
    first.start()
    net.run_until(lambda: not any(host.spool.backlog for host in hosts))
    assert net.query("SELECT count(*) FROM readings") == [(18,)]


def test_live_deliveries_share_commits(tmp_path, monkeypatch):
    streams, sizes, store = Streams(Network(tmp_path, 1), 0, [1]), [], Warehouse.store
    nodes = [streams.net.host(f"n{n}").start() for n in range(20)]
    streams.net.run(5)
    monkeypatch.setattr(Warehouse, "store", lambda w, c: sizes.append(len(c)) or store(w, c))
    for node in nodes:
        node.sample(rows_of(np.ones((1, 2))))
        streams.net.run(0.01)
    streams.net.run(2)
    assert sum(sizes) == 20
    assert len(sizes) <= 4


def test_live_readings_overtake_a_backlog(tmp_path):
    net = Network(tmp_path, 0)
    gateway, host = net.host("gateway", "gateway"), net.host("n").start()
    host.sample(rows_of(np.zeros((200_000, 2))))
    gateway.warehouse_delay_s = 0.3
    gateway.start()
    net.run_until(lambda: host.spool.backlog < 200_000)
    host.sample(rows_of([7, 7]))
    assert net.run_until(lambda: net.query("SELECT 1 FROM readings WHERE no2 = 7")) <= 2
    assert host.spool.backlog > 100_000


def test_a_gateway_that_restarts_without_its_database_still_names_the_grids_warehouse(tmp_path):
    net = Network(tmp_path, 0)
    first, stray = net.host("first", "gateway").start(), net.host("stray", "gateway")
    stray.warehouse = Warehouse(tmp_path / "other.db")
    net.run(5)
    first.warehouse_delay_s = 1000
    hosts = [first.start(), stray.start(), net.host("n").start()]
    hosts[2].sample(rows_of([1, 1]))
    net.run(60)
    assert hosts[2].spool.backlog == 1
    assert stray.warehouse.ledger("n") == {}


def test_streams_stay_put_when_the_shared_warehouse_is_slow_for_all(tmp_path, seed):
    net = Network(tmp_path, seed)
    streams = Streams(net, 6, (1, 1))
    for gateway in streams.gateways:
        gateway.warehouse_delay_s = 4
    streams.run(60)
    net.sent.clear()
    streams.run(90)
    assert len({(sender, gateway) for sender, gateway, _ in net.messages(messages.Delivery)}) == 6
    assert not net.messages(messages.Audit)
    assert all(host.spool.backlog <= 25 * rate for host, rate in streams.rates.items())
