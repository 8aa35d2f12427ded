"""SWIM and Lifeguard, on the simulated network."""

from functools import partial

import pytest
from msgspec.structs import replace
from simnet import Network

from p2pgrid.model.nodes import Address
from p2pgrid.protocol import messages
from p2pgrid.protocol.identity import Identity, sign
from p2pgrid.protocol.messages import Gossip, PingRequest, Rumour, State


def ever_logged(net, event):
    return {fields["peer"] for host in net.hosts for name, fields in host.logs if name == event}


def everyone_sees(net, host, state):
    return all(other.state_of(host) == state for other in net.running if other is not host)


def test_a_node_joins_through_any_one_member(tmp_path, seed):
    net = Network(tmp_path, seed)
    for number in range(20):
        net.host(f"n{number}", seeds=net.hosts[-1:]).start()
    assert net.run_until(net.all_alive) < 10
    assert not ever_logged(net, "peer suspect")


def test_a_node_keeps_trying_a_seed_that_starts_later(tmp_path, seed):
    net = Network(tmp_path, seed)
    first, second = net.host("first"), net.host("second")
    second.start()
    net.run(600)
    first.start()
    assert net.run_until(net.all_alive) < 20


@pytest.mark.parametrize("reports_closed", [True, False])
def test_a_crashed_node_is_suspected_and_then_failed_everywhere(tmp_path, seed, reports_closed):
    net = Network(tmp_path, seed)
    net.reports_closed = reports_closed
    victim = net.grid(16)[5]
    net.run(5)
    victim.crash()
    assert net.run_until(lambda: everyone_sees(net, victim, "failed")) < 15
    assert ever_logged(net, "peer suspect") == ever_logged(net, "peer failed") == {victim.name}


@pytest.mark.parametrize("reports_closed", [True, False])
def test_all_of_fifty_see_a_crash_within_a_few_probes(tmp_path, reports_closed):
    net = Network(tmp_path, 1)
    net.conditions.delay_s, net.conditions.jitter_s, net.reports_closed = (
        0.001,
        0.002,
        reports_closed,
    )
    hosts, taken_s = net.grid(50), []
    net.run(10)
    for victim in hosts[5:10]:
        victim.crash()
        taken_s.append(net.run_until(partial(everyone_sees, net, victim, "failed")))
    assert sorted(taken_s)[2] <= 4
    assert ever_logged(net, "peer failed") == {victim.name for victim in hosts[5:10]}


def test_a_node_that_stops_cleanly_has_left_and_never_failed(tmp_path, seed):
    net = Network(tmp_path, seed)
    leaver = net.grid(16)[3]
    leaver.leave()
    assert net.run_until(lambda: everyone_sees(net, leaver, "left")) < 3
    net.run(60)
    assert everyone_sees(net, leaver, "left")
    assert not ever_logged(net, "peer failed")


def test_indirect_probes_vouch_for_a_node_behind_one_broken_link(tmp_path, seed):
    net = Network(tmp_path, seed)
    a, b, *_ = net.grid(5)
    net.run(5)
    net.cut = {(a, b), (b, a)}
    net.run(120)
    assert {asker for asker, _, _ in net.messages(PingRequest)} == {a, b}
    assert not ever_logged(net, "peer suspect")


def test_a_suspect_that_is_alive_refutes(tmp_path, seed):
    net = Network(tmp_path, seed)
    slow = net.grid(8)[2]
    slow.is_frozen = True
    net.run_until(lambda: ever_logged(net, "peer suspect"))
    slow.thaw()
    net.run(30)
    assert net.all_alive()
    assert slow.node.members.me.record.incarnation > 0
    assert slow.name not in ever_logged(net, "peer failed")


def test_a_node_that_hears_nothing_doubts_itself_and_recovers(tmp_path, seed):
    net = Network(tmp_path, seed)
    deaf, *others = net.grid(8)
    net.run(5)
    net.cut = {(other, deaf) for other in others}
    net.run_until(lambda: deaf.node.prober.self_doubt >= 3, within_s=10)
    net.cut = set()
    net.run_until(lambda: net.all_alive() and not deaf.node.prober.self_doubt)


def test_no_node_is_failed_at_five_percent_loss(tmp_path, seed):
    net = Network(tmp_path, seed, loss=0.05, repeats=0.02)
    net.grid(12)
    net.run(300)
    assert not ever_logged(net, "peer failed")


@pytest.mark.parametrize("down_s", [0, 60])
@pytest.mark.parametrize("index", [0, 4], ids=["the seed itself", "another"])
def test_a_restarted_node_rejoins(tmp_path, seed, down_s, index):
    net = Network(tmp_path, seed)
    host = net.grid(8)[index]
    host.crash()
    net.run(down_s)
    host.start()
    net.run_until(net.all_alive, within_s=45)
    net.run(40)
    for observer in net.hosts:
        live = [m for m in observer.node.members.by_run.values() if m.is_live]
        assert {m.run for m in live} == {h.node.members.me.run for h in net.hosts}


def test_a_node_that_was_cut_off_hears_of_one_that_came_and_died_meanwhile(tmp_path, seed):
    net = Network(tmp_path, seed)
    away, *others = net.grid(5)
    brief = net.host("brief", seeds=others[:1])
    net.partition([away])
    brief.start()
    net.run(10)
    brief.crash()
    net.run(60)
    net.cut = set()
    net.run_until(lambda: away.state_of(brief) == "failed")


def test_old_runs_are_forgotten(tmp_path):
    net = Network(tmp_path, 0)
    observer, host = net.grid(2)
    for _ in range(5):
        host.crash()
        host.start()
        net.run(20)
    net.run(1300)
    assert len(observer.node.members.by_run) == len(host.node.members.by_run) == 2


def test_a_partition_heals_without_harm_to_either_side(tmp_path, seed):
    net = Network(tmp_path, seed)
    hosts = net.grid(12)
    left, right = hosts[:5], hosts[5:]
    net.partition(left)
    net.run_until(
        lambda: all(a.state_of(b) == b.state_of(a) == "failed" for a in left for b in right)
    )
    net.run(100)
    for host in hosts:
        host.logs.clear()
    net.cut = set()
    assert net.run_until(net.all_alive) < 45
    assert not ever_logged(net, "peer failed")


def test_links_stay_few_and_are_reshuffled(tmp_path):
    net = Network(tmp_path, 0)
    hosts = net.grid(30)
    net.run(30)
    before = [{m.name for m in host.node.links.neighbours} for host in hosts]
    net.run(300)
    after = [{m.name for m in host.node.links.neighbours} for host in hosts]
    assert min(map(len, after)) >= 4
    assert sum(map(len, after)) <= 30 * 9
    assert all(old != new for old, new in zip(before, after, strict=True))
    assert not ever_logged(net, "peer suspect")


def test_a_node_on_all_interfaces_learns_its_address_from_a_peer(tmp_path):
    net = Network(tmp_path, 0)
    (first,) = net.grid(1)
    second = net.host("second").start(advertised=Address("0.0.0.0", 7447))
    net.run(5)
    assert first.node.members.by_name["second"].address == second.address


def test_a_node_whose_address_changes_publishes_the_new_one(tmp_path, seed):
    net = Network(tmp_path, seed)
    net.reports_closed = False
    others = net.grid(6)
    mover = net.host("mover").start(advertised=Address("0.0.0.0", 7447))
    net.run(20)
    mover.address, mover.ends = Address("elsewhere", 7447), {}
    net.by_address[mover.address] = mover
    net.run_until(
        lambda: all(h.node.members.by_name["mover"].address == mover.address for h in others)
    )
    net.run_until(net.all_alive)


def test_a_node_of_another_grid_is_turned_away_and_learns_nothing(tmp_path):
    net = Network(tmp_path, 0)
    (member,) = net.grid(1)
    foreign = Identity.issue(bytes(32), "stranger", "stranger", "static", bytes(range(64)))
    stranger = net.host("stranger", identity=foreign).start()
    net.run(20)
    assert member.state_of(stranger) is None
    assert member.node.links.dropped["unenrolled"] > 0
    assert not [payload for sender, _, payload in net.sent if sender is member]


def test_a_copied_certificate_is_no_use_without_its_link_key(tmp_path):
    net = Network(tmp_path, 0)
    member, honest = net.grid(2)
    hello = messages.encode(messages.Hello(honest.node.members.me.signed_record, "host0"))
    member.node.links.receive(b"route", bytes(32), "elsewhere", hello)
    assert member.node.links.dropped == {"unenrolled": 1}


def test_a_member_cannot_speak_for_another(tmp_path):
    net = Network(tmp_path, 0)
    listener, liar, victim = net.grid(3)
    record = replace(victim.node.members.me.record, incarnation=9, left=True)
    forged = Rumour(record.run, 9, State.LEFT, (), sign(record, liar.identity.signing_secret))
    liar.node.links.send(liar.node.members.by_name[listener.name], Gossip([forged]))
    net.run(5)
    assert listener.node.links.dropped == {"malformed": 1}
    assert listener.state_of(victim) == "alive"


def test_the_same_seed_gives_the_same_run(tmp_path):
    def traffic(folder):
        folder.mkdir()
        net = Network(folder, 7, loss=0.1)
        net.grid(6)[2].crash()
        net.run(30)
        return [(a.name, b.name, payload) for a, b, payload in net.sent]

    assert traffic(tmp_path / "a") == traffic(tmp_path / "b")
