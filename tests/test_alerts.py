"""Alerts on the simulated network, from synthetic readings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from simnet import HOUR_US, START_US, Network, grid_settings, replay_of, rows_of

from p2pgrid.model.nodes import Position
from p2pgrid.model.settings import AlertSettings
from p2pgrid.model.times import END_OF_TIME_US, MINUTE_US
from p2pgrid.protocol import board, messages
from p2pgrid.protocol.episodes import episodes
from p2pgrid.protocol.events import Checked, Mute, Verdict
from p2pgrid.protocol.spells import Course, Spell
from p2pgrid.spool.store import Spool


class City(Network):
    """A gateway, and static nodes 500 m apart along a street."""

    def __init__(self, folder, seed, size=6, is_metered=False, **conditions):
        self.is_metered = is_metered
        alerts = AlertSettings(silent_s=20, fault_s=5)
        super().__init__(folder, seed, grid_settings(alerts=alerts), **conditions)
        self.calls, self.is_online, self.faults, self.minute = [], lambda host: True, {}, 0
        self.gateway = self.add("hub", "gateway")
        self.nodes = [self.add(f"n{n}", position=Position(51.5 + n / 222, 0)) for n in range(size)]
        self.run_until(self.all_alive)

    def add(self, name, role="static", **profile):
        host = self.host(name, role, is_metered=self.is_metered, **profile)
        host.call_webhook = lambda alert: (
            self.calls.append(alert) if self.is_online(host) else "no route"
        )
        return host.start()

    def play(self, minutes, **high):
        """NO2 is 20, but for the nodes named."""
        for _ in range(minutes // 5):
            start_us, self.minute = START_US + self.minute * MINUTE_US, self.minute + 5
            for host in self.running:
                if host.role != "gateway":
                    host.sample(rows_of([[high.get(host.name, 20), 5]] * 5, start_us, MINUTE_US))
                host.set_clock(start_us + 5 * MINUTE_US)
            self.wait(5)

    def wait(self, seconds):
        for _ in range(seconds):
            for host in self.running:
                now_us = START_US + round(self.now * 1e6)
                host.handle(Checked(now_us, self.faults.get(host.name, {})))
            self.run(1)

    def alerts(self):
        fixed = [host.node.alerts.board for host in self.running if host.is_fixed]
        self.run_until(lambda: len({known.digest for known in fixed}) == 1)
        return [episode.alert() for episode in fixed[0].episodes]


def test_a_smog_is_one_alert_that_is_told_once_and_stored(tmp_path, seed):
    city = City(tmp_path, seed, loss=0.1, repeats=0.1)
    city.play(10)
    city.play(40, **{f"n{n}": 450 for n in range(5)})
    (alert,) = city.alerts()
    assert (alert.scope, alert.nodes) == ("widespread", ["n0", "n1", "n2", "n3", "n4"])
    assert (alert.start, alert.end, alert.peaks) == ("2024-10-04T00:10:00Z", None, {"no2": 450})
    city.play(90)
    (ended,) = city.alerts()
    city.wait(60)
    assert [call.kind for call in city.calls] == ["pollution"]
    assert city.query("SELECT alert, until, scope FROM alerts") == [
        (ended.id, ended.end, "widespread")
    ]
    assert ended.end


def test_a_glitch_raises_nothing_and_a_calm_grid_says_nothing(tmp_path, seed):
    city = City(tmp_path, seed)
    city.play(20)
    assert city.messages(messages.AlertMessage) == []
    city.play(5, n2=2000)
    city.play(20)
    assert city.alerts() == []
    assert len({to for _, to, _ in city.messages(messages.Doubt)}) == 4


def test_fires_at_both_ends_of_town_are_two_local_alerts(tmp_path):
    city = City(tmp_path, 0, size=10)
    city.play(45, n0=900, n9=900)
    assert sorted((a.scope, *a.nodes) for a in city.alerts()) == [("local", "n0"), ("local", "n9")]


def test_with_the_gateway_down_the_one_node_online_tells_and_the_gateway_catches_up(tmp_path, seed):
    city = City(tmp_path, seed)
    city.gateway.crash()
    city.is_online = lambda host: host.name == "n2"
    city.play(40, n4=450, n5=450)
    city.wait(200)
    assert sorted((call.kind, *call.nodes) for call in city.calls) == [
        ("pollution", "n4", "n5"),
        ("silence", "hub"),
    ]
    city.gateway.start()
    city.wait(30)
    stored = city.query("SELECT kind, nodes, until IS NULL FROM alerts ORDER BY kind")
    assert stored == [("pollution", "n4 n5", 1), ("silence", "hub", 0)]


def test_a_webhook_that_was_down_is_told_once_also_after_restarts(tmp_path, seed):
    city = City(tmp_path, seed, size=3, loss=0.05)
    city.is_online = lambda host: False
    city.play(30, n0=450, n1=450)
    city.wait(120)
    assert city.gateway.node.alerts.herald.problem == "no route"
    city.is_online = lambda host: True
    city.wait(120)
    for host in city.hosts:
        host.crash()
    for host in city.hosts:
        host.start()
    city.play(30, n0=450, n1=450)
    city.wait(120)
    assert len(city.calls) == len(city.alerts()) == 1


def learned(host):
    return host.node.alerts.watch._detectors[host.name, "no2"].state.lessons


def test_a_verdict_from_anywhere_teaches_the_head_once_and_survives_a_restart(tmp_path):
    city = City(tmp_path, 0, size=2)
    city.play(20, n0=330, n1=330)
    (alert,) = city.alerts()
    head, before = city.nodes[0], repr(learned(city.nodes[0]))
    city.gateway.handle(Verdict(alert.id, False))
    city.wait(5)
    after = repr(learned(head))
    head.crash()
    head.start()
    city.nodes[1].handle(Verdict(alert.id, False))
    city.wait(5)
    assert before != after == repr(learned(head))
    assert city.query("SELECT verdict FROM alerts") == [("dismissed",)]


def test_the_gateway_confirms_a_widespread_episode_in_hindsight(tmp_path):
    city = City(tmp_path, 0, size=3)
    city.play(15, n0=330, n1=330, n2=330)
    before = repr(learned(city.nodes[0]))
    city.play(60)
    assert {spell.hindsight for spell in city.nodes[0].node.alerts.board.spells.values()} == {
        (1, True)
    }
    assert repr(learned(city.nodes[0])) != before


def test_a_bus_is_watched_by_its_host_and_can_be_muted_when_parked(tmp_path, seed):
    city = City(tmp_path, seed, size=1)
    bus = city.add("bus", "mobile")
    city.faults["bus"] = {("sensor", "pms"): "pms: no data"}
    city.wait(20)
    city.faults.clear()
    for _ in range(9):
        city.play(5, bus=900)
        city.wait(15)
    assert sorted((a.kind, *a.nodes) for a in city.alerts()) == [
        ("pollution", "bus"),
        ("sensor", "bus"),
    ]
    city.nodes[0].handle(Mute("bus", 150_000_000))
    bus.leave()
    city.wait(100)
    assert len(city.alerts()) == 2
    city.wait(60)
    assert [a.nodes for a in city.alerts() if a.kind == "silence" and not a.end] == [["bus"]]


def test_a_power_cut_is_one_alert_and_a_passing_fault_is_none(tmp_path, seed):
    city = City(tmp_path, seed)
    city.faults["n0"] = {("disk", ""): "1 MiB is free"}
    city.wait(3)
    city.faults.clear()
    for host in city.nodes[3:]:
        host.crash()
    city.wait(90)
    (alert,) = city.alerts()
    assert (alert.kind, alert.scope, alert.end) == ("silence", "widespread", None)
    for host in city.nodes[3:]:
        host.start()
    city.wait(30)
    assert city.alerts()[0].end
    assert len(city.calls) == 1


def told(city):
    city.wait(60)
    return [(call.kind, *call.nodes) for call in city.calls]


def test_a_drifting_sensor_hides_no_later_smog(tmp_path):
    city = City(tmp_path, 0, size=4)
    city.play(240, n0=280)
    city.play(10, n0=900, n1=900, n2=900, n3=900)
    assert told(city) == [("pollution", "n0"), ("pollution", "n1", "n2", "n3")]


def test_a_dismissed_episode_that_becomes_a_breach_is_told_again(tmp_path):
    city = City(tmp_path, 0, size=2)
    city.play(10, n0=330, n1=330)
    city.gateway.handle(Verdict(city.alerts()[0].id, False))
    city.play(50, n0=900, n1=900)
    assert len(told(city)) == 2
    assert [(a.verdict, a.breach) for a in city.alerts()] == [("dismissed", False), (None, True)]


def test_a_node_that_is_cut_off_blames_no_other(tmp_path, seed):
    city = City(tmp_path, seed, size=3)
    city.is_online = lambda host: (host, city.gateway) not in city.cut
    city.partition(city.nodes[2:])
    city.wait(70)
    city.cut.clear()
    assert told(city) == [("silence", "n2")]
    assert [(a.nodes, bool(a.end)) for a in city.alerts()] == [(["n2"], True)]


def test_a_node_that_never_returns_from_a_power_cut_is_missed_and_its_faults_end(tmp_path):
    city = City(tmp_path, 0, size=2)
    city.faults["n1"] = {("sensor", "pms"): "a name that is not UTF-8: \udce9"}
    city.wait(20)
    for host in city.hosts:
        host.crash()
    for host in city.hosts[:-1]:
        host.start()
    assert told(city) == [("sensor", "n1"), ("silence", "n1")]
    assert [a.kind for a in city.alerts() if not a.end] == ["silence"]


def test_an_episode_dated_by_a_wrong_clock_ends_and_hides_nothing(tmp_path):
    city = City(tmp_path, 0, size=2)
    city.minute = 60 * 24 * 30
    city.play(15, n0=450, n1=450)
    city.minute = 0
    city.play(20, n0=450, n1=450)
    assert len(told(city)) == 2
    assert [bool(alert.end) for alert in city.alerts()] == [False, True]


def test_metered_nodes_tell_once(tmp_path, seed):
    city = City(tmp_path, seed, size=4, is_metered=True)
    city.play(30, n2=450, n3=450)
    city.wait(200)
    assert [call.kind for call in city.calls] == ["pollution"]


def test_a_thin_link_carries_means_and_event_windows_once_each(tmp_path, seed):
    city = City(tmp_path, seed, size=1, loss=0.05)
    thin = city.host("thin")
    thin.spool = Spool(None, is_thin=True)
    thin.start().set_clock(START_US)
    city.wait(5)
    city.play(25)
    thin.crash()
    thin.spool._digests_from_us = END_OF_TIME_US
    thin.start()
    city.wait(5)
    city.play(5, thin=500, n0=500)
    city.play(30)
    city.run_until(city.is_delivered)
    sql = "SELECT count(*), count(no2_aggregate), count(no2_flag) FROM readings WHERE station = "
    # Twelve windows, and the event's five readings.
    assert city.query(sql + "'thin'") == [(17, 12, 5)]
    means = city.query("SELECT mean, capture FROM hourly WHERE quantity = 'no2' ORDER BY station")
    assert means == [(60, 1), (60, 1)]
    assert len(thin.spool.rows_between(START_US, START_US + HOUR_US)) == 60


def test_full_boards_forget_the_same_spells(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "MAX_SPELLS", 10)
    city = City(tmp_path, 0, size=2)
    for hour in range(30):
        host, time_us = city.nodes[hour % 2], START_US + 5 * hour * HOUR_US
        host.node.alerts.board.pin(Spell("disk", "n0", "", time_us, "n0", Course(time_us, True)))
    city.wait(10)
    assert len(city.alerts()) == 10


def replayed(folder, **pm10):
    """Each node has a reading a window, and starts once those before it have had their time."""
    net = Network(folder, 0, grid_settings(replay_of(*pm10), AlertSettings(), window="52w"))
    for name, values in pm10.items():
        host = net.host(name).start()
        host.sample(rows_of([[20, value] for value in values], START_US, 5 * MINUTE_US))
        host.set_clock(END_OF_TIME_US)
        net.run(5)
    net.run_until(lambda: all(host.node.alerts.is_idle for host in net.hosts))
    return net, [episode.nodes for episode in host.node.alerts.board.episodes]


def test_a_witness_that_is_far_ahead_still_tells_what_it_saw(tmp_path):
    _, alerts = replayed(tmp_path, calm=[10] * 2100, smoky=[100] * 7 + [10] * 10)
    assert alerts == []


def test_a_replay_is_not_judged_before_the_neighbours_are_known(tmp_path):
    puff = [10, 70, 70, *[10] * 5]
    assert replayed(tmp_path, early=puff, late=puff)[1] == [["early", "late"]]


def test_a_backlog_takes_one_question_for_hundreds_of_windows(tmp_path):
    haze = [35] * 1100 + [70] + [10] * 5
    net, alerts = replayed(tmp_path, a=haze, b=haze)
    assert alerts == [["a", "b"]]
    assert len(net.messages(messages.Doubt)) == 2 * 3


def test_a_replay_forgets_no_spell(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "MAX_SPELLS", 10)
    puffs = [70, *[10] * 30] * 8
    assert replayed(tmp_path, a=puffs, b=puffs)[1] == [["a", "b"]] * 8


SPELL = Spell("pollution", "a", "no2", 0, "a", Course(0))
COPIES = st.builds(
    replace,
    st.just(SPELL),
    course=st.builds(Course, st.integers(0, 2), st.booleans(), st.booleans()),
    turn=st.tuples(st.integers(0, 2), st.sampled_from("ab")),
    revision=st.integers(0, 2),
    is_told=st.booleans(),
    verdict=st.tuples(st.integers(0, 2), st.booleans()),
    beside=st.sampled_from([(), ("b",)]),
)


@given(COPIES, COPIES, COPIES)
def test_copies_merge_the_same_in_any_order(a, b, c):
    assert a.merged(b).merged(c) == c.merged(a).merged(b).merged(a)


@pytest.mark.parametrize(("lull_minutes", "count"), [(59, 1), (61, 2)])
def test_a_short_lull_does_not_split_an_episode(lull_minutes, count):
    again = replace(SPELL, start_us=lull_minutes * MINUTE_US)
    assert len(episodes([again, SPELL.ended(0)])) == count
