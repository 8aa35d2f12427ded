"""Multi-hop delivery, revocation and operators, on the simulated network."""

import pytest
from msgspec.structs import replace
from simnet import Network, rows_of

from p2pgrid.protocol import messages
from p2pgrid.protocol.events import Enquire
from p2pgrid.protocol.identity import Revocation, Signed, sign
from p2pgrid.protocol.messages import Delivery, Inspect, Relayed, Sealed, Seek


def chain(net, length, ring=False):
    hosts = [net.host("gateway", "gateway")]
    for number in range(1, length):
        hosts.append(net.host(f"n{number}", seeds=hosts[-1:]))
    net.chain(hosts)
    if ring:
        net.cut -= {(hosts[0], hosts[-1]), (hosts[-1], hosts[0])}
    for host in hosts:
        host.start()
    net.run_until(net.all_alive)
    return hosts


def count_stored(net):
    return net.query("SELECT count(*), count(DISTINCT stream_id || ' ' || seq) FROM node_readings")[
        0
    ]


def route(host):
    relays = host.node.router.route_to(host.node.courier.gateway)
    return relays and [relay.name for relay in relays]


def accusations(net):
    return {
        (h.name, f["peer"]) for h in net.hosts for event, f in h.logs if event == "peer suspect"
    }


@pytest.mark.parametrize("loss", [0, 0.03])
def test_a_chain_delivers_everything_and_agrees_on_clouds(tmp_path, seed, loss):
    net = Network(tmp_path, seed, loss=loss, repeats=loss)
    hosts = chain(net, 8)
    for number, host in enumerate(hosts[1:]):
        host.sample(rows_of([[10 * number + n % 7, n % 5] for n in range(100)]))
    net.set_clocks()
    net.run_until(lambda: net.is_settled() and net.is_delivered(), 600)
    assert count_stored(net) == (700, 700)
    assert hosts[7].latest().points == 700
    assert all(len(set(m.trail)) == len(m.trail) for _, _, m in net.messages(Relayed))


def test_a_steady_chain_keeps_its_routes_and_accuses_nobody(tmp_path, seed):
    net = Network(tmp_path, seed)
    hosts = chain(net, 5)
    net.run(30)
    net.sent.clear()
    for _ in range(300):
        hosts[4].sample(rows_of([1, 1]))
        net.run(1)
    assert route(hosts[4]) == ["n3", "n2", "n1"]
    assert not net.messages(Seek)
    assert not accusations(net)


@pytest.mark.parametrize("reports_closed", [True, False])
def test_readings_find_a_new_route_when_a_relay_dies(tmp_path, seed, reports_closed):
    net = Network(tmp_path, seed)
    net.reports_closed = reports_closed
    hosts = chain(net, 7, ring=True)
    net.run(60)
    sender = hosts[3]
    sender.sample(rows_of([1, 1]))
    net.run_until(lambda: not sender.spool.backlog)
    before = route(sender)
    next(host for host in hosts if host.name == before[-1]).crash()
    sender.sample(rows_of([2, 2]))
    assert net.run_until(lambda: not sender.spool.backlog) < 15
    assert not set(route(sender)) & set(before)
    assert count_stored(net) == (2, 2)


def test_nodes_cut_off_with_a_dead_relay_are_noticed_and_return_with_it(tmp_path, seed):
    net = Network(tmp_path, seed)
    hosts = chain(net, 6)
    net.run(900)
    hosts[2].crash()
    net.run_until(lambda: all(hosts[0].state_of(host) == "failed" for host in hosts[2:]))
    hosts[5].sample(rows_of([1, 1]))
    hosts[2].start()
    net.run_until(lambda: net.all_alive() and not hosts[5].spool.backlog)


def test_behind_nat_nobody_is_accused(tmp_path, seed):
    net = Network(tmp_path, seed)
    net.host("gateway", "gateway").start()
    for number in range(8):
        host = net.host(f"n{number}")
        host.accepts = False
        host.start().sample(rows_of([1, 1]))
    net.run(300)
    assert net.all_alive()
    assert count_stored(net) == (8, 8)
    assert not accusations(net)


def test_a_relay_can_neither_alter_nor_forge_what_it_carries(tmp_path):
    net = Network(tmp_path, 0)
    gateway, relay, origin = chain(net, 3)
    net.run(10)

    def tamper(sender, receiver, payload):
        message = messages.decode(payload)
        if sender is not relay or receiver is not gateway or not isinstance(message, Relayed):
            return payload
        batch = messages.Batch(origin.stream, 0, 1, rows_of([666, 0]).pack())
        lie = Sealed(message.target, messages.encode(Delivery(1, [batch], [], [])))
        forged = sign(lie, relay.identity.signing_secret)
        sealed = net.rng.choice([forged, Signed(forged.body, message.sealed.signature)])
        return messages.encode(replace(message, sealed=sealed))

    net.alters = tamper
    origin.sample(rows_of([1, 1]))
    net.run(60)
    assert gateway.node.links.dropped["malformed"] >= 4
    assert (count_stored(net), origin.spool.backlog) == ((0, 0), 1)
    net.alters = lambda sender, receiver, payload: payload
    net.run_until(net.is_delivered)
    assert net.query("SELECT station, no2 FROM readings") == [("n2", 1)]


def test_a_relay_cannot_forge_a_receipt(tmp_path):
    net = Network(tmp_path, 0)
    gateway, relay, origin = chain(net, 3)
    net.run(10)
    net.eats = lambda a, b, payload: b is gateway and isinstance(messages.decode(payload), Relayed)
    origin.sample(rows_of([1, 1]))
    net.run(2)
    runs = [host.node.members.me.run for host in (gateway, relay, origin)]
    for number in range(5):
        receipt = messages.Receipt(
            number, [], [None], gateway.node.members.me.record.load.warehouse
        )
        sealed = sign(Sealed(runs[2], messages.encode(receipt)), relay.identity.signing_secret)
        for message in (receipt, Relayed(runs[2], runs[:2], [], sealed)):
            relay.node.links.send(relay.node.members.by_name["n2"], message)
    net.run(2)
    assert (origin.spool.backlog, origin.node.links.dropped["malformed"]) == (1, 5)


def enquire(net, asker, name):
    replies = []
    asker.handle(Enquire(name, b"?", replies.append))
    net.run_until(lambda: replies, 30)
    return replies[0]


def test_an_operator_reaches_any_node_and_nobody_else_may_ask(tmp_path, seed):
    net = Network(tmp_path, seed)
    hosts = chain(net, 5)
    operator = net.host("laptop", "operator")
    net.cut |= {pair for host in hosts[1:] for pair in ((host, operator), (operator, host))}
    operator.start()
    net.run_until(net.all_alive)
    assert enquire(net, operator, "n4") == b"n4?"
    assert enquire(net, operator, "nobody") is None
    assert enquire(net, hosts[1], "n2") is None
    assert hosts[2].node.links.dropped["malformed"] == len(net.messages(Inspect)) > 0
    operator.node.router.send(operator.node.members.by_name["gateway"], Delivery(0, [], [], []))
    net.run(1)
    assert hosts[0].node.links.dropped["malformed"] == 1


def test_a_revoked_node_is_shut_out_everywhere_and_across_restarts(tmp_path, seed):
    net = Network(tmp_path, seed)
    net.host("gateway", "gateway").start()
    thief, asleep, *_ = net.grid(6)
    asleep.crash()
    revocation = sign(Revocation(thief.name, thief.identity.certificate.link_key), net.authority)
    operator = net.host("laptop", "operator")
    operator.revocations = [revocation]
    operator.start()
    net.run(3)
    operator.leave()
    honest = [host for host in net.hosts if host not in (thief, operator)]
    assert all(host.revocations == [revocation] for host in honest if host is not asleep)
    for host in honest:
        host.start()
    thief.revocations = []
    thief.start().sample(rows_of([666, 0]))
    net.run(90)
    assert all(host.state_of(thief) in (None, "failed") for host in honest)
    assert all(a.state_of(b) == "alive" for a in honest for b in honest)
    assert asleep.revocations == [revocation]
    assert count_stored(net) == (0, 0)


def test_only_the_authority_can_revoke(tmp_path):
    net = Network(tmp_path, 0)
    listener, liar, victim = net.grid(3)
    key = victim.identity.certificate.link_key
    forged = sign(Revocation(victim.name, key), liar.identity.signing_secret)
    liar.node.links.send(liar.node.members.by_name[listener.name], messages.Revocations([forged]))
    net.run(5)
    assert listener.node.links.dropped == {"malformed": 1}
    assert net.all_alive()
